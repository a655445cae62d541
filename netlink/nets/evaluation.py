"""Evaluating a dataset, in batches."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from netlink.data.columns import ArrayColumn, Column, round_up
from netlink.data.dataset import Dataset, lengths_name
from netlink.data.numbers import check_indices, numeric_column
from netlink.data.shapes import Shape
from netlink.devices import Placement
from netlink.engine import Feed, Precision, Program
from netlink.errors import OptionError
from netlink.graph import Array
from netlink.nets.tracing import Trace
from netlink.records import one_of, whole

if TYPE_CHECKING:
    from netlink.nets.net import Net

PRECISIONS: tuple[Precision, ...] = ("Real32", "Real64", "Mixed")

_NUMBERS_PER_BATCH = 4 << 20  # of all activations together
_BATCH_SIZES = (8, 4096)
_FIRST = np.arange(1)

Batch = tuple[Array, int]

Outputs = dict[str, Any]
"""By output: an array with a row for each example, or a list of arrays where their lengths vary."""


class Compiled(NamedTuple):
    program: Program
    trace: Trace


def port_name(port: str) -> str:
    return "the input" if port == "Input" else f"the port {port!r}"


def input_column(net: Net, port: str, values: Any) -> Column:
    """Check and encode a batch for one of a net's input ports."""
    if encoder := net.encoder(port):
        return encoder.column(values, port_name(port))
    declared = net.input.get(port)
    return (
        ArrayColumn(values) if _is_plainly_fit(values, declared) else numeric_column(values, port_name(port), declared)
    )


def _is_plainly_fit(values: Any, shape: Shape | None) -> bool:
    """A server's usual request, for which the full check would take a tenth of the call. NaN fails the comparison."""
    is_usual = type(values) is np.ndarray and values.dtype.char in "fd" and 0 < values.size <= 4096
    return is_usual and values.shape[1:] == shape and values.ndim > 1 and float(np.vdot(values, values)) < 1e30


def program_of(net: Net, trace: Trace, precision: str | None = None) -> Program:
    graph, arrays = trace.graph(trace.outputs[()]), net.arrays
    for name in trace.arrays:
        if name not in arrays:
            raise OptionError(f'The net is not initialized: it has no array "{name}". Use NetTrain or NetInitialize.')
    if precision is None:
        precision = "Real64" if is_real64(arrays) else "Real32"
    return Program(graph, arrays, one_of("working_precision", precision, PRECISIONS))


def is_real64(arrays: Mapping[str, Array]) -> bool:
    return bool(arrays) and all(array.dtype == np.float64 for array in arrays.values())


def check_dataset(trace: Trace, dataset: Dataset) -> None:
    """Check what the layers ask of the data beyond its shape."""
    for name, count in trace.index_limits.items():
        if name in dataset.columns:
            what = "the target" if name.endswith(":target") else port_name(name)
            check_indices(dataset.columns[name], count, what)
    trace.check(dataset)


def run(compiled: Compiled, dataset: Dataset, placement: Placement, batch_size: int | None = None) -> Outputs:
    """Evaluate every example of a dataset."""
    program, trace = compiled
    check_dataset(trace, dataset)
    if len(dataset) == 1:
        return _evaluated(program, dataset.feed(_FIRST, program.dtype), placement)
    plan = list(batches(dataset, trace, batch_size))
    results: Outputs = {}
    for (positions, count), feed in zip(plan, _feeds(dataset, plan, program.dtype), strict=True):
        for name, rows in _evaluated(program, feed, placement).items():
            if isinstance(rows, list):
                kept = results.get(name) or results.setdefault(name, [None] * len(dataset))
                for position, row in zip(positions[:count], rows, strict=False):
                    kept[position] = row
            else:
                if name not in results:
                    results[name] = np.empty((len(dataset), *rows.shape[1:]), rows.dtype)
                results[name][positions[:count]] = rows[:count]
    return results


def _evaluated(program: Program, feed: Feed, placement: Placement) -> Outputs:
    """One batch, with its sequences cut to their lengths."""
    outputs: Outputs = dict(zip(program.graph.outputs, placement.evaluate(program, feed), strict=True))
    for name, rows in outputs.items() if len(outputs) > 1 else ():
        if (lengths := outputs.get(lengths_name(name))) is not None:
            outputs[name] = [row[: int(length)].copy() for row, length in zip(rows, lengths, strict=True)]
    return outputs


def batches(dataset: Dataset, trace: Trace, batch_size: int | None) -> Iterator[Batch]:
    """Each batch's positions, and how many of them count: the rest repeat one, to reach one of a few sizes."""
    lengths = dataset.lengths
    order = np.arange(len(dataset)) if lengths is None else np.argsort(-lengths, kind="stable")
    start = 0
    while start < len(order):
        if trace.one_at_a_time:
            size = 1
        elif batch_size is None:
            steps = 1 if lengths is None else int(lengths[order[start]])
            affordable = min(max(_NUMBERS_PER_BATCH // max(1, trace.numbers * steps), _BATCH_SIZES[0]), _BATCH_SIZES[1])
            size = 1 << (affordable.bit_length() - 1)
        else:
            size = whole("batch_size", batch_size)
        positions = order[start : start + size]
        count = len(positions)
        spare = min(round_up(count), size) - count
        yield (np.append(positions, [positions[-1]] * spare) if spare else positions), count
        start += count


def _feeds(dataset: Dataset, plan: list[Batch], dtype: DTypeLike) -> Iterator[Feed]:
    """Make each feed while the engine works on the one before."""
    feed: Feed = dataset.feed(plan[0][0], dtype)
    with ExitStack() as stack:
        thread = None
        for positions, _ in plan[1:]:
            take: Callable[[], Feed] = partial(dataset.feed, positions, dtype)
            # Executors refuse work once the main thread has ended, though other threads may go on serving.
            with suppress(RuntimeError):
                from concurrent.futures import ThreadPoolExecutor

                thread = thread or stack.enter_context(ThreadPoolExecutor(1, "netlink batches"))
                take = thread.submit(take).result
            yield feed
            feed = take()
    yield feed
