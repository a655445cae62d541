"""Layers that rearrange or join arrays."""

from __future__ import annotations

from math import inf, prod
from typing import Any

from netlink.data.shapes import Shape, spell
from netlink.errors import OptionError
from netlink.graph import Value
from netlink.nets.layer import Arrays, Layer, Misfit, engine_axis
from netlink.nets.tracing import Scope, Tensor
from netlink.records import brief, whole


class FlattenLayer(Layer):
    """Make a vector of all the numbers."""

    def output_shape(self, *shapes: Shape) -> Shape:
        return (prod(shapes[0]),)

    def lower(self, scope: Scope, arrays: Arrays, *inputs: Tensor) -> Value:
        return scope.op("Flatten", inputs[0].value)


class ReshapeLayer(Layer):
    """Give the same numbers another shape, in which one size may be -1 for "the rest".

    >>> ReshapeLayer((2, -1)).output_shape((12,))
    (2, 6)
    """

    shape: Any

    def __post_init__(self) -> None:
        given = self.shape if isinstance(self.shape, (tuple, list)) else (self.shape,)
        shape = tuple(whole("Each size of a ReshapeLayer", size, -1) for size in given)
        if 0 in shape or shape.count(-1) > 1:
            raise OptionError(f"A ReshapeLayer takes sizes from 1 and at most one -1, but they are {brief(shape)}.")
        self.settle(shape=shape)
        super().__post_init__()

    def shape_alone(self) -> Shape | None:
        return None if -1 in self.shape else self.shape

    def output_shape(self, *shapes: Shape) -> Shape:
        known, count = abs(prod(self.shape)), prod(shapes[0])
        shape = tuple(count // known if size == -1 else size for size in self.shape)
        if prod(shape) != count:
            raise Misfit(f"{'a multiple of ' * (-1 in self.shape)}{known} numbers, to make {spell(self.shape)}")
        return shape

    def lower(self, scope: Scope, arrays: Arrays, *inputs: Tensor) -> Value:
        return scope.op("Reshape", inputs[0].value, shape=(-1, *self.output_shape(inputs[0].sizes)))


class CatenateLayer(Layer):
    """Join the inputs along `axis`, in the order of the graph's edges."""

    axis: int = 0

    takes_many = True

    def __post_init__(self) -> None:
        self.settle(axis=whole("axis", self.axis, -inf))
        super().__post_init__()

    def output_shape(self, *shapes: Shape) -> Shape:
        axis = engine_axis(self.axis, shapes[0]) - 1
        if len({(len(shape), *shape[:axis], *shape[axis + 1 :]) for shape in shapes}) > 1:
            raise Misfit(f"arrays that differ only along axis {self.axis}")
        return (*shapes[0][:axis], sum(shape[axis] for shape in shapes), *shapes[0][axis + 1 :])

    def lower(self, scope: Scope, arrays: Arrays, *inputs: Tensor) -> Value:
        axis = engine_axis(self.axis, inputs[0].sizes)
        return scope.op("Concat", *(x.value for x in inputs), dim=axis, num_args=len(inputs))
