"""Calling a net: encode, evaluate, decode."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from netlink.coders.coder import Decoder, first
from netlink.data.dataset import Dataset
from netlink.data.forms import by_port, check_lengths, check_ports
from netlink.data.numbers import numeric_column, rank_of
from netlink.data.shapes import VARYING, Shape, describe, fits, is_varying
from netlink.devices import Placement, place
from netlink.engine import reserve
from netlink.errors import DataError, OptionError, ShapeError, suggest
from netlink.nets.evaluation import Compiled, Outputs, input_column, port_name, program_of, run
from netlink.records import brief, whole

if TYPE_CHECKING:
    from netlink.nets.net import Net

_KEPT_PROGRAMS = 32
_TRIAL_LENGTH = 16  # of a made-up sequence
_OPTIONS = ("target_device", "engine", "fallback", "working_precision", "batch_size")


class Settings(NamedTuple):
    placement: Placement
    precision: str | None
    batch_size: int | None


def settings(
    target_device: Any = "CPU",
    engine: str | None = None,
    fallback: bool | None = None,
    working_precision: str | None = None,
    batch_size: int | None = None,
    **unknown: object,
) -> Settings:
    """Check the options of a call."""
    for name in unknown:
        raise OptionError(f"Calling a net has no option {name!r}. {suggest(name, _OPTIONS)}")
    size = None if batch_size is None else whole("batch_size", batch_size)
    return Settings(place(target_device, engine, fallback), working_precision, size)


class Evaluation:
    """Keeps what repeated calls of one net can share. Any number of threads may use it at once."""

    def __init__(self, net: Net) -> None:
        self._net = net
        self._shapes = net.input_shapes
        self._ports = net.input_ports
        self._encoders = {port: net.encoder(port) for port in self._ports}
        self._decoders = {port: net.decoder(port) for port in net.output_ports}
        self._compiled: dict[object, Compiled] = {}
        self._beginnings: dict[str, Net] = {}

    def call(self, inputs: Any, property: Any, options: Mapping[str, Any]) -> Any:
        decoders = self._decoders
        if isinstance(property, str) and property in decoders:
            decoders, property = {property: decoders[property]}, None
        elif property is not None and not any(decoders.values()):
            raise OptionError(f"The net has no decoder, so its result has no property {brief(property)}.")
        placement, precision, batch_size = settings(**options) if options else (place(), None, None)
        columns, is_batch = self._by_port(inputs)
        if is_batch and self._is_empty(columns):
            outputs = self._no_outputs(precision)
        else:
            dataset = self._dataset(columns, is_batch)
            outputs = run(self.compile_for(dataset, precision), dataset, placement, batch_size)
        if len(decoders) == 1:
            ((port, decoder),) = decoders.items()
            return _decoded(decoder, outputs[port], property, is_batch)
        # A property goes to the decoders that have it. If none has, the first says so.
        asked = [port for port, decoder in decoders.items() if decoder and decoder.has(property)] or decoders
        return {p: _decoded(d, outputs[p], property if p in asked else None, is_batch) for p, d in decoders.items()}

    def prepare(self, example: Any, options: Mapping[str, Any]) -> None:
        placement, precision, batch_size = settings(**options)
        if example is not None:
            self.call(example, None, options)
            dataset, _ = self.encode(example)
        else:
            dataset = self._made_up()
        compiled = self.compile_for(dataset, precision)
        for count in dict.fromkeys((1, batch_size or 1)):
            run(compiled, Dataset(dataset.columns, np.zeros(count, int)), placement, batch_size)
        reserve(placement.target)

    def activation(self, inputs: Any, key: Any, options: Mapping[str, Any]) -> Any:
        if isinstance(key, list):
            return {each: self.activation(inputs, each, options) for each in key}
        if (part := self._beginnings.get(repr(key))) is None:
            part = self._net.take(key)
            for port in filter(part.decoder, part.output_ports):
                part = part.replace(port, None)
            _keep(self._beginnings, repr(key), part)
        if 0 < len(part.input_ports) < len(self._ports):
            given = self._as_mapping(inputs)
            inputs = {port: given[port] for port in given if port in part.input_ports or port not in self._ports}
        return part(inputs, **options)

    def encode(self, inputs: Any) -> tuple[Dataset, bool]:
        """Return the inputs as a dataset, and whether they were a batch."""
        columns, is_batch = self._by_port(inputs)
        return self._dataset(columns, is_batch), is_batch

    def compile(self, shapes: Mapping[str, Shape], precision: str | None = None) -> Compiled:
        """The program for data of these shapes. By default, a net trained in Real64 is evaluated in it."""
        key = (str(precision), *shapes.values())
        if (compiled := self._compiled.get(key)) is None:
            trace = self._net.traced if shapes == self._shapes else self._net.trace(shapes)
            compiled = _keep(self._compiled, key, Compiled(program_of(self._net, trace, precision), trace))
        return compiled

    def compile_for(self, dataset: Dataset, precision: str | None) -> Compiled:
        return self.compile({port: column.shape for port, column in dataset.columns.items()}, precision)

    def _by_port(self, inputs: Any) -> tuple[Mapping[str, Any], bool]:
        ports = self._ports
        if len(ports) == 1 and not self._names_port(inputs):
            return {ports[0]: inputs}, self._is_batch(ports[0], inputs)
        if not ports:
            raise OptionError("The net has no input, so it cannot be called. Its numbers are in `arrays`.")
        inputs = self._as_mapping(inputs)
        check_ports(inputs, ports, "input")
        batches = {port: self._is_batch(port, inputs[port]) for port in ports}
        if len(set(batches.values())) > 1:
            single, batch = (next(port for port in ports if batches[port] == kind) for kind in (False, True))
            raise ShapeError(
                f"The port {single!r} was given one example, and {batch!r} a batch. Give all the same number."
            )
        return inputs, batches[ports[0]]

    def _names_port(self, inputs: Any) -> bool:
        """For a net of one port. An encoder may take a dict as its example: a row of a table."""
        if isinstance(inputs, np.ndarray) or not isinstance(inputs, Mapping):
            return False
        return tuple(inputs) == self._ports or self._encoders[self._ports[0]] is None

    def _as_mapping(self, inputs: Any) -> Mapping[str, Any]:
        if isinstance(inputs, Mapping):
            return inputs
        if hasattr(inputs, "to_numpy") and hasattr(inputs, "items"):  # a data frame, or one of its rows
            return dict(inputs.items())
        if isinstance(inputs, list) and inputs and isinstance(inputs[0], Mapping):
            return by_port(inputs, self._ports, (), "input")
        if isinstance(inputs, tuple) and len(inputs) == len(self._ports):
            return dict(zip(self._ports, inputs, strict=True))
        raise DataError(f"The net has the input ports {', '.join(self._ports)}, so it takes a dict of them.")

    def _is_batch(self, port: str, value: Any) -> bool:
        if (encoder := self._encoders[port]) is not None:
            return encoder.is_batch(value)
        shape = self._shapes[port]
        if shape is None:
            return False
        rank = value.ndim if type(value) is np.ndarray and not value.dtype.hasobject else rank_of(value)
        if rank not in (len(shape), len(shape) + 1) and not (isinstance(value, list) and not value):
            raise _unfit(port, shape, value)
        return rank != len(shape) or (isinstance(value, list) and not value and not is_varying(shape))

    def _dataset(self, columns: Mapping[str, Any], is_batch: bool) -> Dataset:
        if is_batch:
            check_lengths(columns, "input")
        encoded = {}
        for port, encoder in self._encoders.items():
            values = columns[port]
            if not is_batch:
                values = values[None] if encoder is None and type(values) is np.ndarray else [values]
            encoded[port] = input_column(self._net, port, values)
        return Dataset(encoded)

    def _is_empty(self, columns: Mapping[str, Any]) -> bool:
        for port, values in columns.items():
            sizes = values.shape if hasattr(values, "shape") else (len(values),) if hasattr(values, "__len__") else ()
            if sizes[:1] != (0,):
                return False
            shape = self._shapes[port]
            if sizes[1:] and shape is not None and self._encoders[port] is None and not fits(shape, sizes[1:]):
                raise _unfit(port, shape, values)
        return True

    def _no_outputs(self, precision: str | None) -> Outputs:
        program, trace = self.compile_for(self._made_up(), precision)
        shapes = {port: tensor.sizes for port, tensor in trace.outputs[()].items()}
        return {port: [] if is_varying(s) else np.empty((0, *s), program.dtype) for port, s in shapes.items()}

    def _made_up(self) -> Dataset:
        """One example of zeros."""
        columns = {}
        for port, shape in self._shapes.items():
            if shape is None or None in shape:
                raise ShapeError(
                    f"The shape of {port_name(port)} is not known. Give the net an `input=`, or pass an example."
                )
            zeros = np.zeros([_TRIAL_LENGTH if size == VARYING else size for size in (1, *shape)], np.float32)
            columns[port] = numeric_column(zeros, port_name(port), shape)
        return Dataset(columns)


def _keep(kept: dict[Any, Any], key: object, value: Any) -> Any:
    """Of two threads that make a value at once, both use the first's, so that the worker binds it once."""
    if len(kept) >= _KEPT_PROGRAMS:
        kept.clear()
    return kept.setdefault(key, value)


def _unfit(port: str, shape: Shape, value: Any) -> ShapeError:
    got = f"an array of shape {value.shape}" if hasattr(value, "shape") else brief(value)
    hint = "\nText, classes and images need an encoder: give the net an `input=`." if isinstance(value, str) else ""
    return ShapeError(
        f"The data for {port_name(port)} does not fit the net.\n"
        f"  needs: {describe(shape)}, or a batch of those\n  got:   {got}{hint}"
    )


def _decoded(decoder: Decoder | None, outputs: Any, property: Any, is_batch: bool) -> Any:
    if decoder is None:
        return outputs if is_batch else np.asarray(outputs[0])
    if isinstance(outputs, list):
        decoded = [decoder.decode(sequence[None], property)[0] for sequence in outputs]
    else:
        decoded = decoder.decode(outputs, property)
    return decoded if is_batch else first(decoded)
