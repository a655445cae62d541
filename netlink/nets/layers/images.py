"""Layers that resample images, whose channels come first."""

from __future__ import annotations

from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from netlink.data.shapes import Shape, spell
from netlink.errors import OptionError
from netlink.graph import Array, Value
from netlink.nets.layer import Arrays, Layer, Misfit
from netlink.nets.operations.sequences import corner
from netlink.nets.tracing import Scope, Tensor
from netlink.records import brief, one_of, real, whole


class ResizeLayer(Layer):
    """Resample the axes after the channels to `size`, or by the factor `scale`; "Linear" or "Nearest".

    >>> ResizeLayer(scale=2).output_shape((3, 8, 8)), ResizeLayer((5, 6)).output_shape((3, 8, 8))
    ((3, 16, 16), (3, 5, 6))
    """

    size: Any = None
    _: KW_ONLY
    scale: float | None = None
    resampling: str = "Linear"

    def __post_init__(self) -> None:
        if (self.size is None) == (self.scale is None):
            raise OptionError("A ResizeLayer takes either a size, such as (32, 32), or a scale, such as scale=2.")
        if self.size is None:
            self.settle(scale=real("scale", self.scale, positive=True))
        else:
            sizes = self.size if isinstance(self.size, (tuple, list)) else (self.size,)
            self.settle(size=tuple(whole("Each size of a ResizeLayer", size) for size in sizes))
        self.settle(resampling=one_of("resampling", self.resampling, ["Linear", "Nearest"]))
        super().__post_init__()

    def output_shape(self, *shapes: Shape) -> Shape:
        sizes = self.size or [max(1, round(size * self.scale)) for size in shapes[0][1:]]
        if not 1 <= len(sizes) <= 3 or len(shapes[0]) != len(sizes) + 1:
            raise Misfit(f"channels and then {len(self.size) if self.size else '1 to 3'} more axes")
        return (shapes[0][0], *sizes)

    def lower(self, scope: Scope, arrays: Arrays, *inputs: Tensor) -> Value:
        """Each axis in turn comes last and meets a matrix: that is fast, and exact in every precision."""
        value, shape = inputs[0].value, inputs[0].sizes
        rank = len(shape)
        for old, new in reversed(list(zip(shape[1:], self.output_shape(shape)[1:], strict=True))):
            if old != new:
                matrix = scope.graph.constant(self._matrix(old, new))
                value = scope.op("FullyConnected", value, matrix, num_hidden=new, no_bias=True, flatten=False)
            if rank > 2:
                value = scope.op("transpose", value, axes=(0, 1, rank, *range(2, rank)))
        return value

    def _matrix(self, old: int, new: int) -> Array:
        """Pixels are squares whose outer edges meet, as in Pillow."""
        if self.resampling == "Nearest":
            return np.eye(old)[(2 * np.arange(new) + 1) * old // (2 * new)]
        centres = np.clip((np.arange(new) + 0.5) * old / new - 0.5, 0, old - 1)
        return np.maximum(1 - abs(centres[:, None] - np.arange(old)), 0)


class ImageAugmentationLayer(Layer):
    """In training, crop each image to `size` (height, width) at a random place; in evaluation, crop the middle.

    `reflection_probabilities` are those of turning a training image upside down, and of mirroring left and right.
    """

    size: Any = None
    _: KW_ONLY
    reflection_probabilities: Any = (0.0, 0.0)

    def __post_init__(self) -> None:
        if self.size is not None:
            self.settle(size=tuple(whole("Each size", size) for size in _pair("size", self.size)))
        chances = _pair("reflection_probabilities", self.reflection_probabilities)
        if not all(0 <= real("A probability", chance) <= 1 for chance in chances):
            raise OptionError(f"reflection_probabilities must be from 0 to 1, but they are {brief(chances)}.")
        self.settle(reflection_probabilities=tuple(map(float, chances)))
        super().__post_init__()

    def output_shape(self, *shapes: Shape) -> Shape:
        (shape,) = shapes
        if len(shape) != 3:
            raise Misfit("channels x height x width")
        if self.size and (self.size[0] > shape[1] or self.size[1] > shape[2]):
            raise Misfit(f"an image of at least {spell(self.size)}", "Put a PaddingLayer before it to shift images.")
        return (shape[0], *(self.size or shape[1:]))

    def lower(self, scope: Scope, arrays: Arrays, *inputs: Tensor) -> Value:
        value, (channels, height, width) = inputs[0].value, inputs[0].sizes
        _, rows, columns = self.output_shape(inputs[0].sizes)
        if not scope.trace.training:
            top, left = (height - rows) // 2, (width - columns) // 2
            return scope.op("slice", value, begin=(0, 0, top, left), end=(None, None, top + rows, left + columns))
        # No operator crops each example at its own place, but a product with a matrix of zeros and ones does.
        zeros = scope.op("Reshape", corner(scope, value, 4), shape=(-1, 1, 1))
        vertical, horizontal = self.reflection_probabilities
        for old, new, chance, across in ((width, columns, horizontal, height), (height, rows, vertical, columns)):
            if old != new or chance:
                lines = scope.op("Reshape", value, shape=(0, -1, old))
                picked = scope.op("batch_dot", lines, _selection(scope, zeros, old, new, chance))
                value = scope.op("Reshape", picked, shape=(0, channels, across, new))
            value = scope.op("transpose", value, axes=(0, 1, 3, 2))
        return value


def _selection(scope: Scope, zeros: Value, old: int, new: int, chance: float) -> Value:
    """For each example, the old x new matrix that picks a random run, reversed with probability `chance`."""
    start = scope.op("floor", scope.op("_mul_scalar", scope.op("_random_uniform_like", zeros), scalar=old - new + 1))
    reverses = scope.op("_lesser_scalar", scope.op("_random_uniform_like", zeros), scalar=chance)
    steps = np.arange(new, dtype=float)
    turned = scope.op("broadcast_mul", reverses, scope.graph.constant(new - 1 - 2 * steps))
    offsets = scope.graph.constant(np.arange(old)[:, None] - steps)
    return scope.op("broadcast_equal", scope.op("broadcast_add", turned, start), offsets)


def _pair(name: str, given: Any) -> tuple[Any, Any]:
    if not isinstance(given, (tuple, list)) or len(given) != 2:
        raise OptionError(f"{name} must be a pair, for the height and then the width, but it is {brief(given)}.")
    return given[0], given[1]
