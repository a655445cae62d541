"""Nets that apply other nets to sequences."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY
from typing import TYPE_CHECKING, Any

from netlink.data.shapes import is_varying
from netlink.errors import OptionError
from netlink.nets.net import Net, misfit
from netlink.nets.operations.arithmetic import binary
from netlink.nets.operations.arrays import catenate
from netlink.nets.operations.sequences import aligned, as_rows, from_rows, reverse
from netlink.nets.tracing import Scope, Tensor
from netlink.records import one_of

if TYPE_CHECKING:
    from typing_extensions import Self


class NetMapOperator(Net):
    """Apply one net to each element of a sequence, or of several of one length. It has that net's ports.

    >>> NetMapOperator(10, input=("Varying", 4)).output_shapes
    {'Output': ('Varying', 10)}
    """

    net: Any

    def __post_init__(self) -> None:
        self.settle(net=_as_net(self.net, "A NetMapOperator's net"))
        if not self.net.input_ports:
            raise OptionError("A NetMapOperator's net needs an input.")
        super().__post_init__()

    @property
    def input_ports(self) -> tuple[str, ...]:
        return self.net.input_ports

    @property
    def output_ports(self) -> tuple[str, ...]:
        return self.net.output_ports

    @property
    def children(self) -> Mapping[str, Net]:
        return {"net": self.net}

    def with_children(self, children: Mapping[str, Net]) -> Self:
        return self.changed(**children)

    def apply(self, scope: Scope, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        tensors, trace = list(inputs.values()), scope.trace
        lengths = {x.shape[:1] for x in tensors if x.shape is not None}
        if () in lengths or len(lengths) > 1:
            known = [x for x in tensors if x.shape is not None]
            raise misfit(scope.who, known, "a sequence" if len(tensors) == 1 else "sequences of one length")
        tensors = aligned(scope, tensors)
        inner, rows = as_rows(scope, tensors)
        trace.maps.add(scope.path)
        before = trace.numbers
        outputs = inner.run(self.net, dict(zip(inputs, rows, strict=True)), "net")
        if tensors[0].shape and not is_varying(tensors[0].shape):
            trace.numbers += (trace.numbers - before) * (tensors[0].shape[0] - 1)
        return {port: from_rows(scope, each, tensors[0]) for port, each in outputs.items()}


class NetBidirectionalOperator(Net):
    """Run one net along a sequence and another against it, and `merge` their elements: "Catenate", "Total" or "Mean".

    By default the `backward` net is a copy of the `forward` one, with arrays of its own.
    """

    forward: Any
    backward: Any = None
    _: KW_ONLY
    merge: str = "Catenate"

    def __post_init__(self) -> None:
        forward = _as_net(self.forward, "The forward net")
        backward = forward if self.backward is None else _as_net(self.backward, "The backward net")
        if any(len(ports) != 1 for net in (forward, backward) for ports in (net.input_ports, net.output_ports)):
            raise OptionError("The nets of a NetBidirectionalOperator must have one input and one output.")
        self.settle(
            forward=forward, backward=backward, merge=one_of("merge", self.merge, ["Catenate", "Total", "Mean"])
        )
        super().__post_init__()

    @property
    def children(self) -> Mapping[str, Net]:
        return {"forward": self.forward, "backward": self.backward}

    def with_children(self, children: Mapping[str, Net]) -> Self:
        return self.changed(**children)

    def apply(self, scope: Scope, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        (x,) = inputs.values()
        if x.shape == ():
            raise misfit(scope.who, [x], "a sequence")
        results: list[Tensor] = []
        for name, net in self.children.items():
            given = reverse(scope, x) if name == "backward" and x.shape else x
            results.extend(scope.run(net, {net.input_ports[0]: given}, name).values())
        if x.shape is None or any(y.shape is None for y in results):
            scope.trace.pending.append(
                f"The shape of the input to {scope.subject} is not known. Give the net an `input=`."
            )
            return {"Output": Tensor(scope.op("pending"), None, source=scope.who)}
        shapes = {y.sizes[:-1] if self.merge == "Catenate" else y.sizes for y in results}
        if len(shapes) > 1 or any(len(y.sizes) < 2 or y.sizes[0] != x.shape[0] for y in results):
            raise misfit(scope.who, results, "from each of its nets, a like vector for each element of the input")
        ahead, back = aligned(scope, [x, *results])[1:]
        if self.merge == "Catenate":
            merged = catenate(scope, [ahead, reverse(scope, back)], -1)
        else:
            merged = binary(scope, "add", ahead, reverse(scope, back))
        merged = binary(scope, "multiply", merged, 0.5) if self.merge == "Mean" else merged
        return {"Output": merged._replace(source=scope.who)}


def _as_net(given: Any, what: str) -> Net:
    from netlink.nets.containers import as_net  # which imports the layers

    return as_net(given, what)
