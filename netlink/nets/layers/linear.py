"""Linear maps, and arrays on their own."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY
from math import prod
from typing import Any

import numpy as np

from netlink.data.shapes import Shape, as_shape
from netlink.errors import OptionError
from netlink.graph import Value
from netlink.nets.layer import Arrays, Layer
from netlink.nets.operations.arrays import common, per_example
from netlink.nets.tracing import ArraySpec, Scope, Tensor
from netlink.records import brief


class LinearLayer(Layer):
    """Map an array of any shape to a vector of `size` numbers, or to an array if `size` is a shape.

    With no size, it takes the one that the net's decoder or the training targets need. Weights are (out, in).

    >>> LinearLayer(10).output_shape((28, 28))
    (10,)
    """

    size: Any = None
    _: KW_ONLY
    biases: Any = True

    extra_options = ("weights", "biases")

    def __post_init__(self) -> None:
        if self.size is None and np.ndim(self.values.get("weights", 0)) == 2:
            self.settle(size=len(self.values["weights"]))
        if self.size is not None:
            shape = as_shape("a LinearLayer's size", self.size)
            if not all(isinstance(size, int) for size in shape):
                raise OptionError(f"A LinearLayer's size must be fixed, but it is {brief(self.size)}.")
            self.settle(size=shape[0] if len(shape) == 1 else shape)
        self.settle(biases=bool(self.biases))
        super().__post_init__()

    def shape_alone(self) -> Shape | None:
        return (self.size,) if isinstance(self.size, int) else self.size

    def output_shape(self, *shapes: Shape) -> Shape:
        return self.shape_alone() or ()

    def array_specs(self, *shapes: Shape) -> dict[str, ArraySpec]:
        return weights_and_biases((prod(self.output_shape()), prod(shapes[0])), self.biases)

    def lower(self, scope: Scope, arrays: Arrays, *inputs: Tensor) -> Value:
        shape, x = self.output_shape(), inputs[0].value
        if not inputs[0].shape:
            x = scope.op("Reshape", x, shape=(-1, 1))
        y = scope.op("FullyConnected", x, *arrays.values(), num_hidden=prod(shape), no_bias=not self.biases)
        return y if len(shape) == 1 else scope.op("Reshape", y, shape=(-1, *shape))

    def apply(self, scope: Scope, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        if self.size is not None:
            return super().apply(scope, inputs)
        label, value = scope.who, scope.op("pending")
        scope.trace.pending.append(f"Layer {label} has no size. Give it one, or make it the last and train the net.")
        scope.trace.unsized[value] = scope.path
        return {"Output": Tensor(value, None, source=label)}


class NetArrayLayer(Layer):
    """A trained array of this `shape`, with no input. It starts at zero, or as `array=`."""

    shape: Any

    extra_options = ("array",)

    def __post_init__(self) -> None:
        shape = as_shape("a NetArrayLayer's shape", self.shape)
        if not all(isinstance(size, int) for size in shape):
            raise OptionError(f"A NetArrayLayer's shape must be fixed, but it is {brief(self.shape)}.")
        self.settle(shape=shape)
        super().__post_init__()

    @property
    def input_ports(self) -> tuple[str, ...]:
        return ()

    def output_shape(self, *shapes: Shape) -> Shape:
        return self.shape

    def array_specs(self, *shapes: Shape) -> dict[str, ArraySpec]:
        return {"array": ArraySpec(self.shape or (1,))}  # engines have no arrays without axes

    def lower(self, scope: Scope, arrays: Arrays, *inputs: Tensor) -> Value:
        return per_example(scope, common(scope, arrays["array"], self.shape)).value


def weights_and_biases(shape: tuple[int, ...], biases: bool) -> dict[str, ArraySpec]:
    """The arrays of a layer whose weights have an output for each row."""
    weights = {"weights": ArraySpec(shape, fan_in=prod(shape[1:]))}
    return {**weights, "biases": ArraySpec(shape[:1])} if biases else weights
