"""Evaluating a dataset, in batches."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from netlink.data.columns import ArrayColumn, Column
from netlink.data.dataset import Dataset, lengths_name
from netlink.data.numbers import check_indices, numeric_column
from netlink.data.shapes import Shape
from netlink.devices import Placement
from netlink.engine import Block, Feed, Precision, Program
from netlink.errors import OptionError
from netlink.graph import Array
from netlink.nets.batching import Batch, batches
from netlink.nets.tracing import Trace
from netlink.records import one_of

if TYPE_CHECKING:
    from netlink.nets.net import Net

PRECISIONS: tuple[Precision, ...] = ("Real32", "Real64", "Mixed")

_SECONDS_WORTH_A_THREAD = 0.0005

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
        return _evaluated(program, dataset.feed(slice(1), program.dtype), placement, 1)
    plan = list(batches(dataset, trace, placement.target, batch_size, joined=True))
    if len(plan) == 1 and isinstance(plan[0].positions, slice):
        outputs = _evaluated(program, plan[0].feed(dataset, program.dtype), placement, plan[0].size)
        return {name: rows[: len(dataset)] for name, rows in outputs.items()} if plan[0].spare else outputs
    results: Outputs = {}
    for (positions, count, _, size), feed in zip(plan, _feeds(dataset, plan, program.dtype), strict=True):
        for name, rows in _evaluated(program, feed, placement, size).items():
            if isinstance(rows, list):
                kept = results.get(name) or results.setdefault(name, [None] * len(dataset))
                for position, row in zip(np.r_[positions], rows, strict=False):
                    kept[position] = row
            else:
                if name not in results:
                    results[name] = np.empty((len(dataset), *rows.shape[1:]), rows.dtype)
                results[name][positions] = rows[:count]
    return results


def _evaluated(program: Program, feed: Feed, placement: Placement, size: int) -> Outputs:
    """Evaluate in batches of `size`, and cut the sequences to their lengths."""
    count = len(next(iter(feed.values())))
    if count > size:
        arrays = placement.evaluate_block(program, Block(feed, range(0, count + 1, size)))
    else:
        arrays = placement.evaluate(program, feed)
    outputs: Outputs = dict(zip(program.graph.outputs, arrays, strict=True))
    for name, rows in outputs.items() if len(outputs) > 1 else ():
        if (lengths := outputs.get(lengths_name(name))) is not None:
            outputs[name] = [row[: int(length)].copy() for row, length in zip(rows, lengths, strict=True)]
    return outputs


def _feeds(dataset: Dataset, plan: list[Batch], dtype: DTypeLike) -> Iterator[Feed]:
    """Make each feed while the engine works on the one before, unless they are quicker made than handed over."""
    started = time.perf_counter()
    feed = plan[0].feed(dataset, dtype)
    is_slow = time.perf_counter() - started > _SECONDS_WORTH_A_THREAD
    with ExitStack() as stack:
        thread = None
        for batch in plan[1:]:
            take: Callable[[], Feed] = partial(batch.feed, dataset, dtype)
            if is_slow:
                # Executors refuse work once the main thread has ended, though other threads may go on serving.
                with suppress(RuntimeError):
                    from concurrent.futures import ThreadPoolExecutor

                    thread = thread or stack.enter_context(ThreadPoolExecutor(1, "netlink batches"))
                    take = thread.submit(take).result
            yield feed
            feed = take()
    yield feed
