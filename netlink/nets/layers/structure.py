"""Layers that rearrange, extend or join arrays."""

from __future__ import annotations

from dataclasses import KW_ONLY
from math import inf, prod
from typing import Any

import numpy as np

from netlink.data.shapes import VARYING, Shape, is_varying
from netlink.errors import OptionError
from netlink.graph import Value
from netlink.nets.layer import Arrays, Layer, Misfit, Operation, as_axes, engine_axis
from netlink.nets.operations.arrays import catenate, padded, repeated, reshape, transpose
from netlink.nets.operations.parts import part, spelled
from netlink.nets.tracing import Scope, Tensor
from netlink.records import brief, one_of, real, whole

_EXTENSIONS: dict[str, Any] = {"Fixed": "edge", "Reflected": "reflect", "Periodic": "wrap"}


class FlattenLayer(Layer):
    """Make a vector of all the numbers."""

    def output_shape(self, *shapes: Shape) -> Shape:
        return (prod(shapes[0]),)

    def lower(self, scope: Scope, arrays: Arrays, *inputs: Tensor) -> Value:
        return scope.op("Flatten", inputs[0].value)


class ReshapeLayer(Operation):
    """Give the same numbers another shape, in which one size may be -1 for "the rest", and the first "Varying".

    >>> ReshapeLayer((2, -1)).output_shape((12,))
    (2, 6)
    """

    shape: Any

    def __post_init__(self) -> None:
        given = tuple(self.shape) if isinstance(self.shape, (tuple, list)) else (self.shape,)
        kept = int(is_varying(given))
        shape = (*given[:kept], *(whole("Each size of a ReshapeLayer", size, -1) for size in given[kept:]))
        if 0 in shape or shape.count(-1) > 1:
            raise OptionError(f"A ReshapeLayer takes sizes from 1 and at most one -1, but they are {brief(shape)}.")
        self.settle(shape=shape)
        super().__post_init__()

    def shape_alone(self) -> Shape | None:
        return None if -1 in self.shape or is_varying(self.shape) else self.shape

    def lower(self, scope: Scope, arrays: Arrays, *inputs: Tensor) -> Tensor:
        return reshape(scope, inputs[0], self.shape)


class TransposeLayer(Operation):
    """Reorder the axes as `np.transpose(x, axes)` does. By default, exchange the first two."""

    axes: Any = None

    def __post_init__(self) -> None:
        if self.axes is not None:
            self.settle(axes=as_axes("An axis", self.axes))
        super().__post_init__()

    def lower(self, scope: Scope, arrays: Arrays, *inputs: Tensor) -> Tensor:
        return transpose(scope, inputs[0], self.axes or (1, 0, *range(2, len(inputs[0].sizes))))


class PartLayer(Operation):
    """Take `x[index]`. The index is a position, a slice, a list, a tuple of those such as `np.s_[:, 0]`, or its text.

    >>> PartLayer(np.s_[1:, 0]).output_shape((5, 3))
    (4,)
    """

    index: Any

    def __post_init__(self) -> None:
        self.settle(index=spelled(self.index))
        super().__post_init__()

    def lower(self, scope: Scope, arrays: Arrays, *inputs: Tensor) -> Tensor:
        return part(scope, inputs[0], self.index)


class ReplicateLayer(Operation):
    """Make `count` copies along a new axis, which is the result's `axis`. A shape as the count makes several axes."""

    count: Any
    axis: int = 0

    def __post_init__(self) -> None:
        several = isinstance(self.count, (tuple, list))
        count = tuple(whole("Each count", each) for each in self.count) if several else whole("count", self.count)
        self.settle(count=count, axis=whole("axis", self.axis, -inf))
        super().__post_init__()

    def lower(self, scope: Scope, arrays: Arrays, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        first = engine_axis(self.axis, (*x.sizes, 1)) - 1
        for axis, count in enumerate(self.count if isinstance(self.count, tuple) else (self.count,), first):
            x = repeated(scope, x, axis, count)
        return x


class PaddingLayer(Operation):
    """Extend each axis by its (before, after) in `padding`; a number stands for both ends.

    `value` is a number, or "Fixed" to repeat the edge, "Reflected" to mirror around it, or "Periodic".

    >>> PaddingLayer([0, (1, 2)]).output_shape((3, 5))
    (3, 8)
    """

    padding: Any
    _: KW_ONLY
    value: Any = 0.0

    def __post_init__(self) -> None:
        if not isinstance(self.padding, (tuple, list)):
            raise OptionError(f"A PaddingLayer takes a list with an entry for each axis, not {brief(self.padding)}.")
        named = isinstance(self.value, str)
        value = one_of("value", self.value, _EXTENSIONS) if named else real("value", self.value)
        self.settle(padding=tuple(map(both_ends, self.padding)), value=value)
        super().__post_init__()

    def lower(self, scope: Scope, arrays: Arrays, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        if len(x.sizes) != len(self.padding):
            raise Misfit(f"an array of {len(self.padding)} axes, one for each entry of its padding")
        for axis, (before, after) in enumerate(self.padding):
            if not isinstance(self.value, str):
                x = padded(scope, x, axis, before, after, self.value)
            elif before or after:
                if x.sizes[axis] == VARYING:
                    raise Misfit("an axis of fixed size", "Pad a sequence of varying length with a number.")
                sources = np.pad(np.arange(x.sizes[axis], dtype=float), (before, after), _EXTENSIONS[self.value])
                value = scope.op("take", x.value, scope.graph.constant(sources), axis=axis + 1)
                x = x._replace(value=value, shape=(*x.sizes[:axis], len(sources), *x.sizes[axis + 1 :]))
        return x


class CatenateLayer(Operation):
    """Join the inputs along `axis`, in the order of the graph's edges."""

    axis: int = 0

    takes_many = True

    def __post_init__(self) -> None:
        self.settle(axis=whole("axis", self.axis, -inf))
        super().__post_init__()

    def lower(self, scope: Scope, arrays: Arrays, *inputs: Tensor) -> Tensor:
        return catenate(scope, inputs, self.axis)


def both_ends(padding: Any) -> tuple[int, int]:
    ends = padding if isinstance(padding, (tuple, list)) else (padding, padding)
    if len(ends) != 2:
        raise OptionError(f"The padding of an axis is a number or (before, after), but it is {brief(padding)}.")
    return whole("padding", ends[0], 0), whole("padding", ends[1], 0)
