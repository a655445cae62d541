"""Calling a net: encode, evaluate in batches, decode."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from netlink.coders.coder import first
from netlink.data.columns import Column, round_up
from netlink.data.dataset import Dataset, lengths_name
from netlink.data.forms import check_lengths, check_ports
from netlink.data.numbers import check_indices, numeric_column, rank_of
from netlink.data.shapes import Shape, describe
from netlink.devices import Placement, place
from netlink.engine import Precision, Program
from netlink.errors import DataError, OptionError, ShapeError, suggest
from netlink.graph import Array
from netlink.nets.tracing import Trace
from netlink.records import brief, one_of, whole

if TYPE_CHECKING:
    from netlink.nets.net import Net

PRECISIONS: tuple[Precision, ...] = ("Real32", "Real64", "Mixed")

_NUMBERS_PER_BATCH = 4 << 20  # of all activations together
_BATCH_SIZES = (8, 4096)
_KEPT_PROGRAMS = 32
_OPTIONS = ("target_device", "engine", "fallback", "working_precision", "batch_size")

Outputs = dict[str, Any]
"""By output: an array with a row for each example, or a list of arrays where their lengths vary."""


class Compiled(NamedTuple):
    program: Program
    trace: Trace


class Evaluation:
    """Keeps what repeated calls of one net can share."""

    def __init__(self, net: Net) -> None:
        self._net = net
        self._shapes = net.input_shapes
        self._compiled: dict[object, Compiled] = {}

    def call(
        self,
        inputs: Any,
        property: Any = None,
        *,
        target_device: Any = "CPU",
        engine: str | None = None,
        fallback: bool | None = None,
        working_precision: str | None = None,
        batch_size: int | None = None,
        **unknown: object,
    ) -> Any:
        for name in unknown:
            raise OptionError(f"Calling a net has no option {name!r}. {suggest(name, _OPTIONS)}")
        net = self._net
        if property is not None and not any(map(net.decoder, net.output_ports)):
            raise OptionError(f"The net has no decoder, so its result has no property {brief(property)}.")
        dataset, is_batch = self.encode(inputs)
        compiled = self.compile({port: c.shape for port, c in dataset.columns.items()}, working_precision)
        outputs = run(compiled, dataset, place(target_device, engine, fallback), batch_size)
        results = {port: self._decode(port, outputs[port], property, is_batch) for port in net.output_ports}
        return results if len(results) > 1 else results[net.output_ports[0]]

    def encode(self, inputs: Any) -> tuple[Dataset, bool]:
        """Return the inputs as a dataset, and whether they were a batch."""
        ports = self._net.input_ports
        if len(ports) == 1 and not (isinstance(inputs, Mapping) and list(inputs) == [ports[0]]):
            inputs = {ports[0]: inputs}
        elif not isinstance(inputs, Mapping):
            raise DataError(f"The net has the input ports {', '.join(ports)}, so it takes a dict of them.")
        else:
            check_ports(inputs, ports, "input")
        batches = {self._is_batch(port, inputs[port]) for port in ports}
        if len(batches) > 1:
            raise ShapeError("Some ports were given one example and others a batch. Give all the same number.")
        is_batch = batches.pop()
        if is_batch:
            check_lengths(inputs, "input")
        columns = {port: input_column(self._net, port, inputs[port] if is_batch else [inputs[port]]) for port in ports}
        return Dataset(columns), is_batch

    def compile(self, shapes: Mapping[str, Shape], precision: str | None = None) -> Compiled:
        """The program for data of these shapes. By default, a net trained in Real64 is evaluated in it."""
        key = (precision, *shapes.values())
        if (compiled := self._compiled.get(key)) is None:
            trace = self._net.traced if shapes == self._shapes else self._net.trace(shapes)
            compiled = Compiled(program_of(self._net, trace, precision), trace)
            if len(self._compiled) >= _KEPT_PROGRAMS:
                self._compiled.clear()
            self._compiled[key] = compiled
        return compiled

    def _is_batch(self, port: str, value: Any) -> bool:
        if encoder := self._net.encoder(port):
            return encoder.is_batch(value)
        shape = self._shapes[port]
        if shape is None:
            return False
        rank = rank_of(value)
        if rank not in (len(shape), len(shape) + 1) and not (isinstance(value, list) and not value):
            got = f"an array of shape {value.shape}" if hasattr(value, "shape") else brief(value)
            raise ShapeError(
                f"The data for {port_name(port)} does not fit the net.\n"
                f"  needs: {describe(shape)}, or a batch of those\n  got:   {got}"
            )
        return rank != len(shape)

    def _decode(self, port: str, outputs: Any, property: Any, is_batch: bool) -> Any:
        decoder = self._net.decoder(port)
        if decoder is None:
            return outputs if is_batch else np.asarray(outputs[0])
        if isinstance(outputs, list):
            decoded = [decoder.decode(sequence[None], property)[0] for sequence in outputs]
        else:
            decoded = decoder.decode(outputs, property)
        return decoded if is_batch else first(decoded)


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
        precision = "Real64" if arrays and all(array.dtype == np.float64 for array in arrays.values()) else "Real32"
    return Program(graph, arrays, one_of("working_precision", precision, PRECISIONS))


def check_dataset(trace: Trace, dataset: Dataset) -> None:
    """Check what the layers ask of the data beyond its shape."""
    for name, count in trace.index_limits.items():
        if name in dataset.columns:
            what = "the target" if name.endswith(":target") else port_name(name)
            check_indices(dataset.columns[name], count, what)


def run(compiled: Compiled, dataset: Dataset, placement: Placement, batch_size: int | None = None) -> Outputs:
    """Evaluate every example of a dataset."""
    program, trace = compiled
    check_dataset(trace, dataset)
    names = list(program.graph.outputs)
    varying = {name for name in names if lengths_name(name) in names}
    results: Outputs = {name: [None] * len(dataset) for name in varying}
    for positions, count in _batches(dataset, trace.numbers, batch_size):
        feed = dataset.feed(positions, program.dtype)
        outputs = dict(zip(names, placement.evaluate(program, feed), strict=True))
        if len(positions) == len(dataset) == count and not varying and dataset.lengths is None:
            return outputs
        for name, output in outputs.items():
            if name in varying:
                for position, row, length in zip(positions[:count], output, outputs[lengths_name(name)], strict=False):
                    results[name][position] = row[: int(length)].copy()
            else:
                if name not in results:
                    results[name] = np.empty((len(dataset), *output.shape[1:]), output.dtype)
                results[name][positions[:count]] = output[:count]
    return results


def _batches(dataset: Dataset, numbers: int, batch_size: int | None) -> Iterator[tuple[Array, int]]:
    """Each batch's positions, and how many of them count: the rest repeat one, to reach one of a few sizes."""
    lengths = dataset.lengths
    order = np.arange(len(dataset)) if lengths is None else np.argsort(-lengths, kind="stable")
    start = 0
    while start < len(order):
        if batch_size is None:
            steps = 1 if lengths is None else int(lengths[order[start]])
            affordable = min(max(_NUMBERS_PER_BATCH // max(1, numbers * steps), _BATCH_SIZES[0]), _BATCH_SIZES[1])
            size = 1 << (affordable.bit_length() - 1)
        else:
            size = whole("batch_size", batch_size)
        positions = order[start : start + size]
        count = len(positions)
        spare = min(round_up(count), size) - count
        yield (np.pad(positions, (0, spare), "edge") if spare else positions), count
        start += count
