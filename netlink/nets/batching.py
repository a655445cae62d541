"""Which examples are evaluated together."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from netlink.data.columns import round_up
from netlink.data.dataset import Dataset
from netlink.data.shapes import fixed_size
from netlink.engine import Target
from netlink.engine.cores import thread_count
from netlink.graph import Array
from netlink.nets.tracing import Trace
from netlink.records import whole

_NUMBERS_PER_BATCH = 4 << 20  # of all activations together, which then stay in the processor's cache
_ACTIVATIONS_PER_WEIGHT = 6  # each batch reads all the weights, so a net with many needs larger batches
_SMALL, _MEDIUM, _LARGEST = 8, 64, 4096
_BYTES_PER_CROSSING = 8 << 20  # of the inputs and outputs of batches that go to the worker together
_BATCHES_PER_CROSSING = 1024


class Batch(NamedTuple):
    positions: Array
    wanted: int  # the positions after these repeat one, to reach one of a few sizes
    size: int  # how many the engine takes at once


def batches(
    dataset: Dataset, trace: Trace, target: Target, batch_size: int | None, *, joined: bool = False
) -> Iterator[Batch]:
    """With `joined`, whole batches of one shape come several at a time."""
    lengths, total = dataset.lengths, len(dataset)
    order = np.arange(total) if lengths is None else np.argsort(-lengths, kind="stable")
    given = 1 if trace.one_at_a_time else None if batch_size is None else whole("batch_size", batch_size)
    start = 0
    while start < total:
        size = count = given or _automatic_size(trace, target, 1 if lengths is None else int(lengths[order[start]]))
        if joined and lengths is None and total - start >= 2 * size:
            results = sum(fixed_size(tensor.sizes) for tensor in trace.outputs[()].values())
            most = _BYTES_PER_CROSSING // (dataset.example_bytes + 4 * results + order.itemsize)
            count *= max(1, min(min(most, total - start) // size, _BATCHES_PER_CROSSING))
        positions = order[start : start + count]
        count = len(positions)
        spare = max(0, min(round_up(count), size) - count)
        yield Batch(np.append(positions, [positions[-1]] * spare) if spare else positions, count, size)
        start += count


def _automatic_size(trace: Trace, target: Target, steps: int) -> int:
    numbers = max(1, trace.numbers * steps)
    size = min(_NUMBERS_PER_BATCH // numbers, _LARGEST)
    if size < _MEDIUM:
        least = _SMALL if target.gpu else min(_SMALL, 2 * thread_count())
        size = max(size, least, min(_ACTIVATIONS_PER_WEIGHT * trace.array_numbers // numbers, _MEDIUM))
    return 1 << (size.bit_length() - 1)
