"""One walk through a net finds its shapes and its arrays, and lowers it to a graph. It needs no engine."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from netlink.coders.coder import Encoder
from netlink.data.dataset import Dataset, lengths_name
from netlink.data.shapes import Shape, fixed_size, is_varying
from netlink.errors import ShapeError
from netlink.graph import Array, Graph, GraphBuilder, Node, Value
from netlink.nets.requirements import Requirement

if TYPE_CHECKING:
    from netlink.nets.net import Net

Path = tuple[str, ...]


class Tensor(NamedTuple):
    """A batch as it flows through the graph. Axis 0 of `value` is the batch, which `shape` leaves out."""

    value: Value
    shape: Shape | None  # None until the net's input is known
    lengths: Value | None = None  # with a VARYING shape, whose padding holds any finite numbers and gets no gradient
    source: str = "the input"  # who made it, for error messages

    @property
    def sizes(self) -> Shape:
        """The shape, where it must be known."""
        assert self.shape is not None
        return self.shape


class ArraySpec(NamedTuple):
    """An array that a layer needs. It starts random if it has a `fan_in`, else at `fill`."""

    shape: tuple[int, ...]
    fan_in: int | None = None
    fill: float = 0.0
    gain: float = 2.0  # Kaiming's variance is gain / fan_in


@dataclass
class Trace:
    """What a walk has found."""

    training: bool = False
    builder: GraphBuilder = field(default_factory=GraphBuilder)
    arrays: dict[str, ArraySpec] = field(default_factory=dict)
    inputs: dict[Path, Mapping[str, Tensor]] = field(default_factory=dict)
    outputs: dict[Path, Mapping[str, Tensor]] = field(default_factory=dict)
    index_limits: dict[str, int] = field(default_factory=dict)  # input variables that must hold 0 to n - 1
    requirements: list[Requirement] = field(default_factory=list)
    encoded: dict[Value, Encoder] = field(default_factory=dict)  # inputs as they leave their encoders
    unsized: dict[Value, Path] = field(default_factory=dict)  # outputs of layers that wait for a size
    maps: set[Path] = field(default_factory=set)  # the NetMapOperators
    pending: list[str] = field(default_factory=list)  # layers that could not be lowered, for lack of a shape
    numbers: int = 0  # roughly, in all activations of one example (or of one step of its sequences)
    batch: Value | None = None  # some value whose first axis is the batch
    need_batch_mates: set[str] = field(default_factory=set)  # moving means to which an example adds just one number
    one_at_a_time: bool = False  # some part would mix the examples of a batch

    @property
    def array_numbers(self) -> int:
        return sum(prod(spec.shape) for spec in self.arrays.values())

    def port(self, name: str, shape: Shape | None, encoder: Encoder | None = None) -> Tensor:
        """Add an input variable, which is fed from a column."""
        graph = self.builder
        value = graph.variable(name)
        self.batch = self.batch or value
        if encoder is not None and encoder.scaling is not None:
            for op, amount, neutral in zip(("mul", "plus"), encoder.scaling, (1, 0), strict=True):
                if (amount == neutral).all():
                    continue
                if amount.size == 1:
                    value = graph.op(f"_{op}_scalar", value, scalar=amount.item())
                else:
                    value = graph.op(f"broadcast_{op}".replace("plus", "add"), value, graph.constant(amount[None]))
        if encoder is not None:
            self.encoded[value] = encoder
        shape = None if shape is None or None in shape else shape
        self.numbers += fixed_size(shape or ())
        lengths = graph.variable(lengths_name(name)) if shape and is_varying(shape) else None
        return Tensor(value, shape, lengths, "the input" if name == "Input" else f'the input "{name}"')

    def graph(self, outputs: Mapping[str, Tensor]) -> Graph:
        """The graph of `outputs`, and after them of the lengths of those that vary."""
        if self.pending:
            raise ShapeError(self.pending[0])
        values = {name: tensor.value for name, tensor in outputs.items()}
        lengths = {lengths_name(name): t.lengths for name, t in outputs.items() if t.lengths is not None}
        return self.builder.build({**values, **lengths})

    def check(self, dataset: Dataset) -> None:
        """Raise a DataError for the first example that misses one of the `requirements`."""
        for requirement in self.requirements:
            requirement.check(self.builder.nodes, dataset)

    def logits(self, tensor: Tensor) -> tuple[str, Value] | None:
        """If `tensor` comes from a sigmoid, or a softmax over its last axis: which of them, and what went in."""
        node = self.builder.nodes[tensor.value.node]
        if node.op == "reshape_like":  # the end of a NetMapOperator
            found = self.logits(Tensor(node.inputs[0], tensor.shape and tensor.shape[1:]))
            return found and (found[0], self.builder.add(node._replace(inputs=(found[1], node.inputs[1]))))
        last_axes = (-1, len(tensor.shape or ()))
        if node.op == "softmax" and node.get("axis", -1) in last_axes and not node.get("temperature"):
            return "softmax", node.inputs[0]
        if node.op == "sigmoid" or node.get("act_type") == "sigmoid":
            return "sigmoid", node.inputs[0]
        return None

    def element_shape(self, path: Path, shape: Shape) -> Shape:
        """What the layer at `path` makes of an output of this shape: each NetMapOperator around it adds an axis."""
        return shape[sum(path[:end] in self.maps for end in range(len(path))) :]

    def awaiting_size(self, tensor: Tensor) -> Path | None:
        """The path of the `LinearLayer()` whose size would settle the shape of `tensor`."""
        value = tensor.value
        while value not in self.unsized and self.builder.nodes[value.node].inputs:
            value = self.builder.nodes[value.node].inputs[0]
        return self.unsized.get(value) if tensor.shape is None else None


@dataclass(frozen=True)
class Scope:
    """A net's place in a walk."""

    trace: Trace
    path: Path = ()
    prefix: str = ""  # of the names of its arrays
    who: str = ""  # how messages name it
    batch: Value | None = None  # in a NetMapOperator, whose batch has a row for each element: some value of that batch
    present: Value | None = None  # there, if some rows are padding: 0 for those, and 1 for the others

    @property
    def graph(self) -> GraphBuilder:
        return self.trace.builder

    @property
    def subject(self) -> str:
        return self.who if self.who.startswith("the ") else f"layer {self.who}"

    def op(self, op: str, /, *inputs: Value, **attrs: Any) -> Value:
        """Apply an MXNet operator. Axis 0 is the batch."""
        return self.graph.op(op, *inputs, name="/".join((*self.path, f":{op}")), **attrs)

    def node(self, value: Value) -> Node:
        return self.graph.nodes[value.node]

    def run(self, net: Net, inputs: Mapping[str, Tensor], name: str | None = None) -> dict[str, Tensor]:
        """Apply a net here, or as the part of this one that is called `name`."""
        path, prefix = (self.path, self.prefix) if name is None else ((*self.path, name), f"{self.prefix}{name}/")
        scope = replace(self, path=path, prefix=net.array_prefix(prefix))
        scope = replace(scope, who=scope.label(net))
        self.trace.inputs[path] = inputs = net.admit(scope, inputs)
        self.trace.outputs[path] = outputs = net.apply(scope, inputs)
        net.check_outputs(scope, outputs)
        return outputs

    def label(self, net: Net) -> str:
        """How messages name a net: "hidden" (LinearLayer)."""
        kind = type(net).__name__
        if not self.path or self.path[-1].startswith(":"):  # the whole net, or its loss
            return f"the {kind}"
        path = "/".join(self.path)
        return f"{path} ({kind})" if path.isdecimal() else f'"{path}" ({kind})'

    def array(self, name: str, spec: ArraySpec, value: Array | None = None) -> Value:
        """The variable for one of this layer's arrays, whose present `value` must fit."""
        name = self.prefix + name
        known = self.trace.arrays.setdefault(name, spec).shape if value is None else np.shape(value)
        if known != spec.shape:
            raise ShapeError(
                f'The array "{name}" has shape {known}, but its layer needs {spec.shape} for the input that it gets. '
                "Give the layer the input that it was made for, or use a new layer."
            )
        self.trace.arrays[name] = spec
        return self.graph.variable(name)

    def require(self, *values: Value, holds: Callable[..., Any], fault: Callable[..., str]) -> None:
        """Have the data checked before it reaches an engine. `fault` continues a sentence about this layer."""
        self.trace.requirements.append(Requirement(values, holds, lambda *each: f"{self.subject} {fault(*each)}"))
