"""Keeps a worker's speed from collapsing when other programs want the same cores.

Idle OpenMP threads spin for milliseconds. That is fastest on free cores, but on shared ones each spins away the turn of
the thread that it waits for, and a step takes 30 times as long. GNU OpenMP reads its spin count only once, but it
hardly spins while it has more threads than processors. So a crowded worker keeps a spare team of sleeping threads. The
number of threads that compute, and with it every result, stays the same.
"""

from __future__ import annotations

import ctypes
import os
import re
import threading
import time
from pathlib import Path

_SECONDS_BETWEEN_LOOKS = 0.05
_CROWDED, _FREE = 0.5, 0.2  # time spent waiting for a core, over time spent running


class Crowding:
    def __init__(self) -> None:
        self._looked = time.monotonic()
        self._times = _running_and_waiting()
        self._dismiss: threading.Event | None = None

    def adjust(self) -> None:
        """Call between pieces of work, in the thread that does them."""
        if time.monotonic() - self._looked < _SECONDS_BETWEEN_LOOKS:
            return
        self._looked, before, self._times = time.monotonic(), self._times, _running_and_waiting()
        running, waiting = (now - then for now, then in zip(self._times, before, strict=True))
        if self._dismiss is None and waiting > _CROWDED * running:
            self._dismiss = threading.Event()
            threading.Thread(target=_keep_spare_team, args=(self._dismiss,), daemon=True).start()
        elif self._dismiss is not None and waiting < _FREE * running:
            self._dismiss.set()
            self._dismiss = None


def _running_and_waiting() -> tuple[int, ...]:
    """Nanoseconds on a core and in the queue for one, where the system tells."""
    try:
        return tuple(map(int, Path("/proc/thread-self/schedstat").read_text().split()[:2]))
    except OSError:
        return 0, 0


def _keep_spare_team(dismiss: threading.Event) -> None:
    """A team lasts as long as the thread that started it."""
    nothing = ctypes.cast(ctypes.CDLL(None).getpid, ctypes.c_void_p)
    for path in set(re.findall(rb"/.*/libgomp[^/\s]*$", Path("/proc/self/maps").read_bytes(), re.MULTILINE)):
        ctypes.CDLL(os.fsdecode(path)).GOMP_parallel(nothing, None, len(os.sched_getaffinity(0)) + 1, 0)
    dismiss.wait()
