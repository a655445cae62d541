"""Layers that normalize."""

from __future__ import annotations

from dataclasses import KW_ONLY
from math import inf

from netlink.data.shapes import Shape, is_varying
from netlink.graph import Value
from netlink.nets.layer import Arrays, Layer, Misfit, engine_axis
from netlink.nets.tracing import ArraySpec, Scope, Tensor
from netlink.records import real, whole


class BatchNormalizationLayer(Layer):
    """Standardize each channel (axis 0) over the batch in training, and by moving statistics in evaluation."""

    _: KW_ONLY
    momentum: float = 0.9
    epsilon: float = 0.001

    def __post_init__(self) -> None:
        self.settle(
            momentum=real("momentum", self.momentum, 0, 1), epsilon=real("epsilon", self.epsilon, positive=True)
        )
        super().__post_init__()

    def output_shape(self, *shapes: Shape) -> Shape:
        if not 1 <= len(shapes[0]) <= 4:
            raise Misfit("a vector, or channels with up to three more axes")
        return shapes[0]

    def array_specs(self, *shapes: Shape) -> dict[str, ArraySpec]:
        zeros, ones = ArraySpec(shapes[0][:1]), ArraySpec(shapes[0][:1], fill=1)
        return {"scaling": ones, "biases": zeros, "moving_mean": zeros, "moving_variance": ones}

    def lower(self, scope: Scope, arrays: Arrays, *inputs: Tensor) -> Value:
        options = {"eps": self.epsilon, "momentum": self.momentum, "fix_gamma": False}
        return scope.op("BatchNorm", inputs[0].value, *arrays.values(), **options)


class SoftmaxLayer(Layer):
    """Turn the numbers along `axis` into probabilities."""

    axis: int = -1

    keeps_shape = takes_varying = True

    def __post_init__(self) -> None:
        self.settle(axis=whole("axis", self.axis, -inf))
        super().__post_init__()

    def output_shape(self, *shapes: Shape) -> Shape:
        if engine_axis(self.axis, shapes[0]) == 1 and is_varying(shapes[0]):
            raise Misfit("an axis of fixed size")
        return shapes[0]

    def lower(self, scope: Scope, arrays: Arrays, *inputs: Tensor) -> Value:
        return scope.op("softmax", inputs[0].value, axis=self.axis + (self.axis >= 0))
