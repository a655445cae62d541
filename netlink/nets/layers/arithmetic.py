"""Layers that add up or reduce arrays."""

from __future__ import annotations

from functools import reduce
from math import inf
from typing import Any

from netlink.data.shapes import Shape
from netlink.graph import Value
from netlink.nets.layer import Arrays, Layer, Misfit, engine_axis
from netlink.nets.tracing import Scope, Tensor
from netlink.records import one_of, whole

_REDUCTIONS = {"Mean": "mean", "Total": "sum", "Max": "max", "Min": "min", "Times": "prod"}


class TotalLayer(Layer):
    """Add inputs of one shape."""

    takes_many = True

    def output_shape(self, *shapes: Shape) -> Shape:
        if len(set(shapes)) > 1:
            raise Misfit("arrays of the same shape")
        return shapes[0]

    def lower(self, scope: Scope, arrays: Arrays, *inputs: Tensor) -> Value:
        return reduce(lambda total, x: scope.op("elemwise_add", total, x), (x.value for x in inputs))


class AggregationLayer(Layer):
    """Reduce `axes` by "Mean", "Total", "Max", "Min" or "Times". By default, all but the first axis: global pooling.

    >>> AggregationLayer("Mean").output_shape((64, 8, 8))
    (64,)
    """

    function: Any = "Mean"
    axes: Any = None

    def __post_init__(self) -> None:
        self.settle(function=one_of("An AggregationLayer's function", self.function, _REDUCTIONS))
        if self.axes is not None:
            axes = self.axes if isinstance(self.axes, (tuple, list)) else (self.axes,)
            self.settle(axes=tuple(whole("An axis", axis, -inf) for axis in axes))
        super().__post_init__()

    def output_shape(self, *shapes: Shape) -> Shape:
        axes = self._engine_axes(shapes[0])
        return tuple(size for axis, size in enumerate(shapes[0], 1) if axis not in axes)

    def lower(self, scope: Scope, arrays: Arrays, *inputs: Tensor) -> Value:
        return scope.op(_REDUCTIONS[self.function], inputs[0].value, axis=self._engine_axes(inputs[0].sizes))

    def _engine_axes(self, shape: Shape) -> list[int]:
        axes = range(1, len(shape)) if self.axes is None else self.axes
        if not axes:
            raise Misfit("an array with an axis to reduce", "For a vector, give axes=0.")
        return sorted({engine_axis(axis, shape) for axis in axes})
