"""Which examples are evaluated together."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from netlink.data.columns import round_up
from netlink.data.dataset import Dataset
from netlink.data.shapes import fixed_size
from netlink.engine import Feed, Target
from netlink.engine.cores import thread_count
from netlink.graph import Array
from netlink.nets.tracing import Trace
from netlink.records import whole

_NUMBERS_PER_BATCH = 4 << 20  # of all activations together, which then stay in the processor's cache
_ACTIVATIONS_PER_WEIGHT = 6  # each batch reads all the weights, so a net with many needs larger batches
_LEAST_NUMBERS_PER_BATCH = 1 << 18  # with fewer, calling the engine takes as long as its arithmetic
_SMALL, _MEDIUM, _LARGE = 8, 64, 4096
_BYTES_PER_CROSSING = 8 << 20  # of the inputs and outputs of batches that go to the worker together
_BATCHES_PER_CROSSING = 1024
_BYTES_PER_POSITION = 8


class Batch(NamedTuple):
    positions: Array | slice
    wanted: int  # how many those are
    spare: int  # copies of the last example, to reach one of a few sizes
    size: int  # how many the engine takes at once

    def feed(self, dataset: Dataset, dtype: DTypeLike) -> Feed:
        feed = dataset.feed(self.positions, dtype)
        if self.spare:
            return {name: np.concatenate([rows, rows[-1:].repeat(self.spare, 0)]) for name, rows in feed.items()}
        return feed


def batches(
    dataset: Dataset, trace: Trace, target: Target, batch_size: int | None, *, joined: bool = False
) -> Iterator[Batch]:
    """With `joined`, whole batches of one shape come several at a time."""
    lengths, total = dataset.lengths, len(dataset)
    order = None if lengths is None else np.argsort(-lengths, kind="stable")
    given = 1 if trace.one_at_a_time else None if batch_size is None else whole("batch_size", batch_size)
    start = 0
    while start < total:
        steps = 1 if lengths is None or order is None else int(lengths[order[start]])
        size = count = given or _automatic_size(trace, target, steps)
        if joined and lengths is None and total - start >= 2 * size:
            results = sum(fixed_size(tensor.sizes) for tensor in trace.outputs[()].values())
            most = _BYTES_PER_CROSSING // (dataset.example_bytes + 4 * results + _BYTES_PER_POSITION)
            count *= max(1, min(min(most, total - start) // size, _BATCHES_PER_CROSSING))
        count = min(count, total - start)
        stretch, spare = slice(start, start + count), max(0, min(round_up(count), size) - count)
        yield Batch(stretch if order is None else order[stretch], count, spare, size)
        start += count


def _automatic_size(trace: Trace, target: Target, steps: int) -> int:
    numbers = max(1, trace.numbers * steps)
    size = min(_NUMBERS_PER_BATCH // numbers, max(_LARGE, _LEAST_NUMBERS_PER_BATCH // numbers))
    if size < _MEDIUM:
        least = _SMALL if target.gpu else min(_SMALL, 2 * thread_count())
        size = max(size, least, min(_ACTIVATIONS_PER_WEIGHT * trace.array_numbers // numbers, _MEDIUM))
    return 1 << (size.bit_length() - 1)
