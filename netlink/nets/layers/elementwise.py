"""Layers that work number by number."""

from __future__ import annotations

from typing import Any

from netlink.data.shapes import Shape
from netlink.graph import Value
from netlink.nets.layer import Arrays, Layer
from netlink.nets.tracing import Scope, Tensor
from netlink.records import one_of, real

_ACTIVATIONS = {"Ramp": "relu", "ReLU": "relu", "Tanh": "tanh", "LogisticSigmoid": "sigmoid", "Sigmoid": "sigmoid"}


class ElementwiseLayer(Layer):
    """Apply a function to each number."""

    function: Any

    keeps_shape = takes_varying = True

    def __post_init__(self) -> None:
        self.settle(function=one_of("An ElementwiseLayer's function", self.function, _ACTIVATIONS))
        super().__post_init__()

    def output_shape(self, *shapes: Shape) -> Shape:
        return shapes[0]

    def lower(self, scope: Scope, arrays: Arrays, *inputs: Tensor) -> Value:
        return scope.op("Activation", inputs[0].value, act_type=_ACTIVATIONS[self.function])


class DropoutLayer(Layer):
    """In training, set each number to 0 with this `probability`, and scale the others to keep the mean."""

    probability: float = 0.5

    keeps_shape = takes_varying = True

    def __post_init__(self) -> None:
        self.settle(probability=real("A DropoutLayer's probability", self.probability, 0, 1))
        super().__post_init__()

    def output_shape(self, *shapes: Shape) -> Shape:
        return shapes[0]

    def lower(self, scope: Scope, arrays: Arrays, *inputs: Tensor) -> Value:
        x = inputs[0].value
        return scope.op("Dropout", x, p=self.probability) if scope.trace.training and self.probability else x


Ramp = ElementwiseLayer("Ramp")
Tanh = ElementwiseLayer("Tanh")
LogisticSigmoid = ElementwiseLayer("LogisticSigmoid")
