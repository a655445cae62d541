"""A graph that was made in MXNet, as a net like any other."""

from __future__ import annotations

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np

from netlink.coders.images import ImageEncoder
from netlink.data.shapes import Shape, is_varying, spell
from netlink.errors import OptionError, ShapeError, suggest
from netlink.graph import Node, Value
from netlink.nets.imported.batch_axis import Place
from netlink.nets.imported.fitting import Fit, fit
from netlink.nets.imported.input_shapes import inferred_inputs
from netlink.nets.imported.operators import names
from netlink.nets.imported.splice import splice
from netlink.nets.imported.symbol import SymbolGraph
from netlink.nets.net import Net, misfit
from netlink.nets.printing import ROWS_AT_A_GLANCE, Row, laid_out
from netlink.nets.tracing import ArraySpec, Scope, Tensor
from netlink.records import brief

# Pixels that pass through these keep their range.
_KEEP_RANGE = names(
    "Crop Dropout Flatten Pad Pooling Reshape SwapAxis UpSampling _contrib_BilinearResize2D reverse slice slice_axis "
    "tile transpose"
)
_SHOWN = names("num_hidden num_filter kernel stride act_type pool_type global_pool mode state_size scalar")


class ImportedNet(Net):
    """What `netlink.load` makes of an MXNet model. Its nodes and arrays keep their names.

    Left out, `input` is what the first layers tell, such as (3, None, None) for colour images of any size.
    """

    symbol: SymbolGraph

    def __post_init__(self) -> None:
        for name, array in self.values.items():
            if (needed := self.symbol.array_shapes.get(name)) != np.shape(array):
                raise ShapeError(f"The array {name!r} has shape {np.shape(array)}, but the graph needs {needed}.")
        inferred, given = self._inferred, self.input
        if given is None or isinstance(given, Mapping):
            ports = {variable: port for port, variable in self.symbol.inputs.items()}
            given = {**inferred, **{ports.get(key, key): each for key, each in (given or {}).items()}}
        # An inferred shape is not checked at once, which would start an engine.
        is_inferred = isinstance(given, Mapping) and given == inferred and not self.output
        self.settle(input=None if is_inferred else given)
        super().__post_init__()
        if is_inferred:
            self.settle(input=given)

    @property
    def input_ports(self) -> tuple[str, ...]:
        return tuple(self.symbol.inputs)

    @property
    def output_ports(self) -> tuple[str, ...]:
        return tuple(self.symbol.graph.outputs)

    @property
    def node_names(self) -> list[str]:
        """Where the net can be cut, in the order in which the nodes run."""
        return list(self.symbol.operators)

    def __call__(self, inputs: Any, property: Any = None, **options: Any) -> Any:
        shape = self._inferred.get("Input", ())
        # A net that begins by flattening takes images as readily as vectors.
        if len(shape) == 1 and isinstance(inputs, np.ndarray) and inputs.ndim > 1 and inputs.shape[1:] != shape:
            is_batch = prod(inputs.shape[1:]) == shape[0]
            if self.input == self._inferred and (is_batch or inputs.size == shape[0]):
                return self._for_shape(inputs.shape[is_batch:])(inputs, property, **options)
        return super().__call__(inputs, property, **options)

    def take(self, first: Any, last: Any = None) -> ImportedNet:
        """The part up to a node, or from one node to another, with both ends. `last` may be a list of nodes.

        A node is given by name ("fc1", or MXNet's "fc1_output") or by position in `node_names`; -1 is the end.
        """
        first, last = (None, first) if last is None else (first, last)
        symbol = self.symbol
        keys = last if isinstance(last, list) and last else [last]
        heads = list(symbol.heads) if keys == [-1] else [symbol.find(key) for key in keys]
        for head in heads:
            if head.node not in symbol.data_nodes and keys != [-1]:
                raise OptionError(f"The node {symbol.name_of(head)!r} does not depend on the net's input.")
        part, cuts = symbol.cut(None if first is None else symbol.find(first), heads)
        known = self._declared_fit()
        for value in cuts.values():
            if known and (known.places.get(value, Place()).axis or known.sizes[value][0] != 1):
                raise OptionError(
                    f"The net cannot be cut after {symbol.name_of(value)!r}: its batch axis is not first."
                )
        inputs = {name: self.input[port] for port, name in symbol.inputs.items() if port in self.input}
        for name, value in cuts.items():
            # Cut before its first node, it keeps its encoder.
            inputs[name] = inputs.get(symbol.nodes[value.node].name, known and known.example_shape(value))
        outputs = {symbol.graph.outputs[port]: declared for port, declared in self.output.items()}
        return ImportedNet(
            part,
            input={port: inputs[name] for port, name in part.inputs.items() if inputs.get(name) is not None},
            output={port: outputs.get(head) for port, head in zip(part.graph.outputs, heads, strict=True)},
            values={name: array for name, array in self.values.items() if name in part.array_shapes},
            share=self.share,
        )

    def arrays_at(self, key: Any) -> list[str]:
        """The arrays meant by an array's name, a node, or a slice of nodes, whose stop is left out."""
        symbol = self.symbol
        if isinstance(key, str) and key in symbol.array_shapes:
            return [key]
        positions = list(symbol.operators.values())
        if isinstance(key, (slice, range)):
            start, stop = (
                positions.index(symbol.find(e).node) if isinstance(e, str) else e for e in (key.start, key.stop)
            )
            positions = positions[start : stop : key.step]
        else:
            positions = [symbol.find(key).node]
        if found := list(dict.fromkeys(name for position in positions for name in symbol.arrays_of(position))):
            return found
        raise OptionError(f"The net has no arrays at {brief(key)}. {suggest(key, symbol.array_shapes)}")

    def admit(self, scope: Scope, inputs: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        # An inferred shape is only a guess at what the graph takes; the engine decides.
        return inputs if self.input == self._inferred else super().admit(scope, inputs)

    def apply(self, scope: Scope, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        label = scope.label(self)
        for tensor in inputs.values():
            _check_scale(scope, tensor.value)
            if tensor.shape and is_varying(tensor.shape):
                advice = (
                    'It would read a batch\'s padding. Write None for "Varying": each call may have its own length.'
                )
                raise misfit(label, [tensor], "examples of one shape", advice)
        arrays = {name: scope.array(name, spec, self.values.get(name)) for name, spec in self._specs().items()}
        if any(tensor.shape is None for tensor in inputs.values()):
            scope.trace.pending.append(f"The shape of the input to {label} is not known. Give the net an `input=`.")
            return {port: Tensor(scope.op("pending"), None, source=label) for port in self.output_ports}
        found = fit(self.symbol, {port: tensor.sizes for port, tensor in inputs.items()})
        variables = {**arrays, **{name: inputs[port].value for port, name in self.symbol.inputs.items()}}
        return {port: tensor._replace(source=label) for port, tensor in splice(scope, found, variables).items()}

    def __repr__(self) -> str:
        return self._table(ROWS_AT_A_GLANCE)

    def __str__(self) -> str:
        return self._table(None)

    @property
    def _inferred(self) -> dict[str, Shape]:
        cache = vars(self.symbol)
        if "inferred" not in cache:
            cache["inferred"] = inferred_inputs(self.symbol)
        return cache["inferred"]

    def _for_shape(self, shape: Shape) -> ImportedNet:
        kept = vars(self).get("_reshaped")
        if kept is None or kept.input["Input"] != shape:
            kept = vars(self)["_reshaped"] = self.changed(input=shape)
        return kept

    def _declared_fit(self) -> Fit | None:
        shapes = {port: shape for port, shape in self.input_shapes.items() if shape is not None and None not in shape}
        is_declared = len(shapes) == len(self.input_ports) and self.input != self._inferred
        return fit(self.symbol, shapes) if is_declared else None

    def _table(self, most_rows: int | None) -> str:
        """Nodes have shapes only where an input was given, since those come from an engine."""
        symbol, known = self.symbol, self._declared_fit()

        def shape(value: Value) -> str:
            return spell(known.example_shape(value) if known else None)

        rows = [Row(port, str(self.encoder(port) or ""), spell(s)) for port, s in self.input_shapes.items()]
        previous = list(symbol.inputs.values())
        for name, position in symbol.operators.items():
            node = symbol.nodes[position]
            options = ", ".join(f"{key}={text}" for key, text in sorted(node.attrs.items()) if key in _SHOWN)
            count = sum(prod(symbol.array_shapes.get(symbol.nodes[v.node].name, (0,))) for v in node.inputs)
            sources = [symbol.name_of(v) for v in node.inputs if symbol.nodes[v.node].name not in symbol.array_shapes]
            what, wiring = f"{node.op}({options})" if options else node.op, ", ".join(sources) * (sources != previous)
            rows.append(Row(name, what, shape(Value(position)), f"{count:,}" if count else "", wiring))
            previous = [name]
        rows += [Row(port, str(self.decoder(port) or ""), shape(v)) for port, v in symbol.graph.outputs.items()]
        total, count = sum(map(prod, symbol.array_shapes.values())), len(symbol.array_shapes)
        return laid_out(f"ImportedNet ({total:,} numbers in {count:,} array{'s' * (count != 1)})", rows, most_rows)

    def _specs(self) -> dict[str, ArraySpec]:
        symbol, specs = self.symbol, {}
        for node in symbol.nodes:
            for slot, value in enumerate(node.inputs):
                if (shape := symbol.array_shapes.get(name := symbol.nodes[value.node].name)) is not None:
                    specs[name] = _spec(node, slot, shape)
        return {name: specs.get(name, ArraySpec(shape)) for name, shape in symbol.array_shapes.items()}


def _spec(reader: Node, slot: int, shape: tuple[int, ...]) -> ArraySpec:
    """How an array starts when it is initialized afresh."""
    if reader.op.endswith("Norm"):
        return ArraySpec(shape, fill=float(slot in (1, 4)))
    if reader.op == "LeakyReLU":
        return ArraySpec(shape, fill=0.25)
    if reader.op == "RNN":
        return ArraySpec(shape, fan_in=reader.get("state_size"), gain=1 / 3)
    return ArraySpec(shape, fan_in=prod(shape[1:]) if len(shape) > 1 else None)


def _check_scale(scope: Scope, value: Value) -> None:
    encoded = scope.trace.encoded
    while value not in encoded and scope.node(value).op in _KEEP_RANGE:
        value = scope.node(value).inputs[0]
    if isinstance(encoder := encoded.get(value), ImageEncoder) and encoder.scale is None:
        raise OptionError(
            "An image encoder that feeds an imported net needs scale=, since MXNet's files do not say what range of "
            "pixels a model takes, and the wrong one gives nonsense. Write NetEncoder.image(…, scale=255) for 0 to "
            "255, as most face models take, or scale=1 for 0 to 1, with the model's own mean= and std=."
        )
