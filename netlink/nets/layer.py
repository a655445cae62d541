"""The base of all layers."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from functools import wraps
from math import inf
from typing import Any, ClassVar

import numpy as np

from netlink.data.shapes import Shape, fixed_size, is_varying
from netlink.errors import OptionError, ShapeError
from netlink.graph import Value
from netlink.nets.net import Net, checked_array, misfit
from netlink.nets.tracing import ArraySpec, Scope, Tensor, Trace
from netlink.records import brief, whole

Arrays = Mapping[str, Value]


class Misfit(ShapeError):
    """Raised by a shape rule. The message that users see adds which layers met, and what arrived."""

    def __init__(self, needs: str, advice: str = "") -> None:
        super().__init__(needs, advice)


class Layer(Net):
    """A net with no parts and one output. It declares a shape rule, its arrays, and its operators.

    Each of the three methods takes one argument for each input.
    """

    keeps_shape: ClassVar[bool] = False  # its output has its input's shape, so it can be lowered before that is known
    takes_varying: ClassVar[bool] = False  # its result never depends on a sequence's padding
    takes_many: ClassVar[bool] = False  # in a NetGraph, any number of edges may end at it

    def __init_subclass__(cls) -> None:
        """Let each of `extra_options` give the array of that name, as in `LinearLayer(2, weights=…)`."""
        super().__init_subclass__()
        if not cls.extra_options:
            return
        set_fields = cls.__init__

        @wraps(set_fields)
        def initialize(self: Layer, *arguments: Any, **options: Any) -> None:
            for name in options.keys() & set(self.extra_options):
                if name in self.__dataclass_fields__ and isinstance(options[name], (bool, type(None))):
                    continue  # `biases` also says whether there are any
                if (given := options.pop(name)) is not None:
                    options["values"] = {**options.get("values", {}), name: checked_array(name, given, np.float32)}
            set_fields(self, *arguments, **options)

        cls.__init__ = initialize  # type: ignore[method-assign]

    def __call__(self, inputs: Any = ..., property: Any = None, **options: Any) -> Any:
        """A layer that joins any number of arrays takes them as a list."""
        if inputs is ...:
            raise OptionError("A layer was called with no input. In a net, write it with no brackets, as in nl.Ramp.")
        if self.takes_many and not self.input and isinstance(inputs, (list, tuple)) and len(inputs) > 1:
            from netlink.nets.netgraph import NetGraph, NetPort

            given = {f"Input{number}": each for number, each in enumerate(inputs, 1)}
            return NetGraph([self], [(NetPort(port), 0) for port in given])(given, property, **options)
        return super().__call__(inputs, property, **options)

    @abstractmethod
    def output_shape(self, *shapes: Shape) -> Shape:
        """Raises Misfit for inputs that it cannot take."""

    def array_specs(self, *shapes: Shape) -> dict[str, ArraySpec]:
        return {}

    @abstractmethod
    def lower(self, scope: Scope, arrays: Arrays, *inputs: Tensor) -> Value | Tensor:
        """Return a Tensor only to give a sequence other lengths than those of the first input that has any."""

    def shape_alone(self) -> Shape | None:
        """The output shape, if that does not depend on the input."""
        return None

    def apply(self, scope: Scope, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        tensors, label = list(inputs.values()), scope.who
        if any(tensor.shape is None for tensor in tensors):
            return {self.output_ports[0]: self._without_shape(scope, tensors)._replace(source=label)}
        shapes = [tensor.sizes for tensor in tensors]
        try:
            if not self.takes_varying and any(map(is_varying, shapes)):
                raise Misfit(
                    "an array of a fixed shape",
                    "Wrap it in a NetMapOperator, or put a SequenceLastLayer or an AggregationLayer before it.",
                )
            shape = self.output_shape(*shapes)
        except Misfit as error:
            raise misfit(label, tensors, *error.args) from None
        specs = self.array_specs(*shapes)
        # Layers that share a name hold each other's arrays, and each reads those that it has a use for.
        for name in () if self.share else self.values.keys() - specs.keys():
            raise OptionError(f"Layer {label} has no array {name!r}.")
        arrays = {name: scope.array(name, spec, self.values.get(name)) for name, spec in specs.items()}
        result = self.lower(scope, arrays, *tensors)
        if not isinstance(result, Tensor):
            lengths = next((t.lengths for t in tensors if t.lengths is not None), None) if is_varying(shape) else None
            result = Tensor(result, shape, lengths)
        scope.trace.numbers += fixed_size(shape)
        return {self.output_ports[0]: result._replace(shape=shape, source=label)}

    def _without_shape(self, scope: Scope, tensors: list[Tensor]) -> Tensor:
        if self.keeps_shape:
            result = self.lower(scope, {}, *tensors)
            return result if isinstance(result, Tensor) else Tensor(result, None)
        scope.trace.pending.append(f"The shape of the input to {scope.subject} is not known. Give the net an `input=`.")
        return Tensor(scope.op("pending"), self.shape_alone())


class Operation(Layer):
    """A layer made of the functions in netlink.nets.operations, which know their own shape rules."""

    takes_varying = True

    @abstractmethod
    def lower(self, scope: Scope, arrays: Arrays, *inputs: Tensor) -> Tensor:
        """Raises Misfit for inputs that it cannot take."""

    def output_shape(self, *shapes: Shape) -> Shape:
        trace = Trace()
        trace.port("batch", ())
        inputs = [trace.port(f"input {position}", shape) for position, shape in enumerate(shapes)]
        arrays = {name: trace.builder.variable(name) for name in self.array_specs(*shapes)}
        return self.lower(Scope(trace), arrays, *inputs).sizes


def engine_axis(axis: int, shape: Shape) -> int:
    """Turn Python's axis of an example into that of a batch."""
    if not -len(shape) <= axis < len(shape):
        raise Misfit(f"an array that has an axis {axis}", "Axes count from 0, and leave out the batch.")
    return axis % len(shape) + 1


def engine_axes(axes: tuple[int, ...], shape: Shape) -> list[int]:
    return sorted({engine_axis(axis, shape) for axis in axes})


def as_axes(name: str, given: object) -> tuple[int, ...]:
    """Check an option that is an axis or several."""
    return tuple(whole(name, axis, -inf) for axis in (given if isinstance(given, (tuple, list, range)) else (given,)))


def flag(name: str, given: object) -> bool:
    if not isinstance(given, (bool, np.bool_)):
        raise OptionError(f"{name} must be True or False, but it is {brief(given)}.")
    return bool(given)
