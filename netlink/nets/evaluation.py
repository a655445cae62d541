"""Evaluating a dataset, in batches."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from netlink.data.columns import Column, round_up
from netlink.data.dataset import Dataset, lengths_name
from netlink.data.numbers import check_indices, numeric_column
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
_ONE_EXAMPLE = [(np.arange(1), 1)]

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
    return numeric_column(values, port_name(port), net.input.get(port))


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
    names, total = program.graph.outputs, len(dataset)
    plan = _ONE_EXAMPLE if total == 1 else list(batches(dataset, trace, batch_size))
    results: Outputs = {}
    for (positions, count), feed in zip(plan, _feeds(dataset, plan, program.dtype), strict=True):
        outputs = dict(zip(names, placement.evaluate(program, feed), strict=True))
        for name, output in outputs.items():
            if (lengths := outputs.get(lengths_name(name))) is not None:
                rows = results.setdefault(name, [None] * total)
                for position, row, length in zip(positions[:count], output, lengths, strict=False):
                    rows[position] = row[: int(length)].copy()
            elif total == 1:
                results[name] = output
            else:
                if name not in results:
                    results[name] = np.empty((total, *output.shape[1:]), output.dtype)
                results[name][positions[:count]] = output[:count]
    return results


def batches(dataset: Dataset, trace: Trace, batch_size: int | None) -> Iterator[Batch]:
    """Each batch's positions, and how many of them count: the rest repeat one, to reach one of a few sizes."""
    lengths = dataset.lengths
    order = np.arange(len(dataset)) if lengths is None else np.argsort(-lengths, kind="stable")
    start = 0
    while start < len(order):
        if getattr(trace, "one_at_a_time", False):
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


def _feeds(dataset: Dataset, plan: list[Batch], dtype: DTypeLike) -> Iterable[Feed]:
    if len(plan) == 1:
        return (dataset.feed(plan[0][0], dtype),)
    return _ahead(partial(dataset.feed, positions, dtype) for positions, _ in plan)


def _ahead(makers: Iterator[Callable[[], Feed]]) -> Iterator[Feed]:
    """Make each feed while the engine works on the one before."""
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1, "netlink batches") as thread:
        feed = next(makers)()
        for make in makers:
            try:
                take = thread.submit(make).result
            except RuntimeError:  # no thread starts once the main one has ended, though others may go on serving
                take = make  # type: ignore[assignment]
            yield feed
            feed = take()
        yield feed
