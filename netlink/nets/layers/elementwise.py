"""Layers that work number by number."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from netlink.data.shapes import VARYING, Shape
from netlink.errors import OptionError
from netlink.graph import Value
from netlink.nets.formulas import Formula
from netlink.nets.layer import Arrays, Layer, Misfit, Operation, engine_axis
from netlink.nets.operations.arithmetic import binary, unary
from netlink.nets.operations.arrays import common
from netlink.nets.symbols import Symbol, traced
from netlink.nets.tracing import ArraySpec, Scope, Tensor
from netlink.records import one_of, real, whole

_BY_SYNONYMS: dict[str, Callable[[Any], Any]] = {
    "Ramp ReLU RectifiedLinearUnit": lambda x: Symbol("relu", x),
    "Tanh": np.tanh,
    "LogisticSigmoid Sigmoid": lambda x: Symbol("sigmoid", x),
    "ELU ExponentialLinearUnit": lambda x: Symbol("elu", x),
    "SELU ScaledExponentialLinearUnit": lambda x: Symbol("selu", x),
    "GELU GaussianErrorLinearUnit": lambda x: Symbol("gelu", x),
    "LeakyReLU": lambda x: np.maximum(x, 0.01 * x),
    "Swish SiLU": lambda x: x * Symbol("sigmoid", x),
    "HardSwish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "Mish": lambda x: x * np.tanh(Symbol("softrelu", x)),
    "SoftPlus": lambda x: Symbol("softrelu", x),
    "SoftSign": lambda x: x / (1 + abs(x)),
    "HardTanh": lambda x: np.clip(x, -1, 1),
    "HardSigmoid": lambda x: np.clip((x + 1) / 2, 0, 1),
    "Erf": lambda x: Symbol("erf", x),
    "Abs": np.abs,
    "Exp": np.exp,
    "Log": np.log,
    "Sqrt": np.sqrt,
    "Sin": np.sin,
    "Cos": np.cos,
}
_ACTIVATIONS = {name: function for names, function in _BY_SYNONYMS.items() for name in names.split()}


class ElementwiseLayer(Operation):
    """Apply a function to each number: a name such as "GELU", a NumPy ufunc, or a Python function of those.

    >>> ElementwiseLayer(lambda x: x * np.tanh(x))
    ElementwiseLayer(lambda x: (x * tanh(x)))
    """

    function: Any

    keeps_shape = True

    def __post_init__(self) -> None:
        if callable(self.function) or isinstance(self.function, Formula):
            formula = elementwise_formula("An ElementwiseLayer", self.function)
            if len(formula.arguments) != 1:
                raise OptionError("An ElementwiseLayer's function takes one argument. For more, use a ThreadingLayer.")
            self.settle(function=formula)
        else:
            self.settle(function=one_of("An ElementwiseLayer's function", self.function, _ACTIVATIONS))
        super().__post_init__()

    def lower(self, scope: Scope, arrays: Arrays, *inputs: Tensor) -> Tensor:
        return (_named(self.function) if isinstance(self.function, str) else self.function).lower(scope, inputs)


class ParametricRampLayer(Operation):
    """A ramp with a trained `slope` below zero, one for each position along `axis`. It starts at 0.1."""

    axis: int = 0

    extra_options = ("slope",)

    def __post_init__(self) -> None:
        self.settle(axis=whole("axis", self.axis, -np.inf))
        super().__post_init__()

    def array_specs(self, *shapes: Shape) -> dict[str, ArraySpec]:
        size = shapes[0][engine_axis(self.axis, shapes[0]) - 1]
        if size == VARYING:
            raise Misfit("an axis of fixed size", "For a sequence of vectors, give axis=-1.")
        return {"slope": ArraySpec((size,), fill=0.1)}

    def lower(self, scope: Scope, arrays: Arrays, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        at = engine_axis(self.axis, x.sizes)
        slope = common(scope, arrays["slope"], (x.sizes[at - 1], *[1] * (len(x.sizes) - at)))
        above = unary(scope, "relu", x)
        return binary(scope, "add", above, binary(scope, "multiply", binary(scope, "subtract", x, above), slope))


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


def elementwise_formula(whose: str, function: Any) -> Formula:
    formula = function if isinstance(function, Formula) else traced(function)
    if not formula.is_elementwise:
        raise OptionError(f"{whose}'s function works on single numbers. For one of whole arrays, use a FunctionLayer.")
    return formula


@cache
def _named(name: str) -> Formula:
    return traced(_ACTIVATIONS[name])


Ramp = ElementwiseLayer("Ramp")
Tanh = ElementwiseLayer("Tanh")
LogisticSigmoid = ElementwiseLayer("LogisticSigmoid")
