"""Layers that add up, multiply or reduce arrays."""

from __future__ import annotations

from functools import reduce
from typing import Any

from netlink.data.shapes import Shape
from netlink.nets.layer import Arrays, Misfit, Operation, as_axes
from netlink.nets.operations.arithmetic import binary, dot, reduced
from netlink.nets.tracing import Scope, Tensor
from netlink.records import one_of

_REDUCTIONS = {"Mean": "mean", "Total": "sum", "Max": "max", "Min": "min", "Times": "prod"}


class TotalLayer(Operation):
    """Add inputs of one shape."""

    takes_many = True

    def lower(self, scope: Scope, arrays: Arrays, *inputs: Tensor) -> Tensor:
        if len({x.shape for x in inputs}) > 1:
            raise Misfit("arrays of the same shape")
        return reduce(lambda total, x: binary(scope, "add", total, x), inputs)


class DotLayer(Operation):
    """Multiply the inputs in order, summing over the last axis of one and the first of the next.

    >>> DotLayer().output_shape((5, 3), (3,))
    (5,)
    """

    takes_many = True

    @property
    def input_ports(self) -> tuple[str, ...]:
        return ("Input1", "Input2")

    def lower(self, scope: Scope, arrays: Arrays, *inputs: Tensor) -> Tensor:
        return reduce(lambda product, x: dot(scope, product, x), inputs)


class SummationLayer(Operation):
    """Add up all the numbers."""

    def shape_alone(self) -> Shape:
        return ()

    def lower(self, scope: Scope, arrays: Arrays, *inputs: Tensor) -> Tensor:
        return reduced(scope, "sum", inputs[0])


class AggregationLayer(Operation):
    """Reduce `axes` by "Mean", "Total", "Max", "Min" or "Times". By default, all but the first axis: global pooling.

    >>> AggregationLayer("Mean").output_shape((64, 8, 8)), AggregationLayer("Max", 0).output_shape(("Varying", 8))
    ((64,), (8,))
    """

    function: Any = "Mean"
    axes: Any = None

    def __post_init__(self) -> None:
        name = getattr(self.function, "__name__", None)  # such as np.mean, or max
        known = {reduction: word for word, reduction in _REDUCTIONS.items()}.get(str(name), self.function)
        self.settle(function=one_of("An AggregationLayer's function", known, _REDUCTIONS))
        if self.axes is not None:
            self.settle(axes=as_axes("An axis", self.axes))
        super().__post_init__()

    def lower(self, scope: Scope, arrays: Arrays, *inputs: Tensor) -> Tensor:
        axes = range(1, len(inputs[0].sizes)) if self.axes is None else self.axes
        if not axes:
            raise Misfit("an array with an axis to reduce", "For a vector, give axes=0.")
        return reduced(scope, _REDUCTIONS[self.function], inputs[0], axes)
