"""Layers that apply a function to several inputs, or to whole arrays."""

from __future__ import annotations

from functools import reduce
from typing import Any

from netlink.errors import OptionError
from netlink.nets.formulas import Formula
from netlink.nets.layer import Arrays, Operation
from netlink.nets.layers.elementwise import elementwise_formula
from netlink.nets.operations.arithmetic import binary
from netlink.nets.symbols import traced
from netlink.nets.tracing import Scope, Tensor
from netlink.records import brief, one_of

_OF_MANY = {"Plus": "add", "Times": "multiply", "Max": "maximum", "Min": "minimum"}
_OF_TWO = {"Subtract": "subtract", "Divide": "divide", "Power": "power"}


class ThreadingLayer(Operation):
    """Combine the inputs number by number, broadcasting as NumPy does. Its ports are "Input1", "Input2", ….

    `function` is a NumPy ufunc, a Python function, or one of "Plus", "Times", "Max", "Min" (which take any number of
    inputs), "Subtract", "Divide" and "Power".
    """

    function: Any

    def __post_init__(self) -> None:
        if callable(self.function) or isinstance(self.function, Formula):
            self.settle(function=elementwise_formula("A ThreadingLayer", self.function))
        else:
            self.settle(function=one_of("A ThreadingLayer's function", self.function, [*_OF_MANY, *_OF_TWO]))
        super().__post_init__()

    @property
    def takes_many(self) -> bool:  # type: ignore[override]
        return self.function in _OF_MANY

    @property
    def input_ports(self) -> tuple[str, ...]:
        count = 2 if isinstance(self.function, str) else len(self.function.arguments)
        return tuple(f"Input{number}" for number in range(1, count + 1)) if count > 1 else ("Input",)

    def lower(self, scope: Scope, arrays: Arrays, *inputs: Tensor) -> Tensor:
        if isinstance(self.function, Formula):
            return self.function.lower(scope, inputs)
        return reduce(lambda one, other: binary(scope, {**_OF_MANY, **_OF_TWO}[self.function], one, other), inputs)


class FunctionLayer(Operation):
    """Apply a Python function of NumPy operations to the arrays of one example. It is traced once, here.

    With one argument its port is "Input"; with several, the ports have the arguments' names.

    >>> FunctionLayer(lambda a, b: abs(a - b).sum(axis=-1)).output_shape((5, 3), (3,))
    (5,)
    """

    function: Any

    def __post_init__(self) -> None:
        if not isinstance(self.function, Formula):
            if not callable(self.function):
                raise OptionError(f"A FunctionLayer takes a function, but it was given {brief(self.function)}.")
            self.settle(function=traced(self.function))
        super().__post_init__()

    @property
    def input_ports(self) -> tuple[str, ...]:
        return self.function.arguments if len(self.function.arguments) > 1 else ("Input",)

    def lower(self, scope: Scope, arrays: Arrays, *inputs: Tensor) -> Tensor:
        return self.function.lower(scope, inputs)
