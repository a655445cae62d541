"""Timing that needs only the standard library, so that a peer's interpreter can share it."""

import time


def call_times(function, seconds):
    """The time of each call, for at least so many seconds."""
    times, end = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        function()
        times.append(time.perf_counter() - start)
    return times
