"""Arithmetic with NumPy's names and NumPy's broadcasting, for each example by itself."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest
from math import inf, prod

from netlink.data.shapes import VARYING, Shape, is_varying
from netlink.nets.layer import Misfit, engine_axes
from netlink.nets.operations.arrays import constant, per_example, reshape
from netlink.nets.operations.sequences import Common, aligned, filled, full_like
from netlink.nets.tracing import Scope, Tensor

Operand = Tensor | float

# Each with a number at which it and its slope are finite, if they are not everywhere: padding is set to that.
_UNARY: dict[str, float | None] = {
    **dict.fromkeys(["negative", "abs", "sign", "square", "floor", "ceil", "trunc", "logical_not", "erf"]),
    **dict.fromkeys(["sin", "cos", "arctan", "arcsinh", "relu", "tanh", "sigmoid", "softrelu", "elu", "selu", "gelu"]),
    **dict.fromkeys(["exp", "expm1", "sinh", "cosh", "tan", "arcsin", "arccos", "arctanh"], 0.0),
    **dict.fromkeys(["log", "log2", "log10", "log1p", "sqrt", "rsqrt", "cbrt", "reciprocal", "arccosh"], 2.0),
}
UNARY = frozenset(_UNARY)

# MXNet's operators for two arrays, for an array and a number, and for a number and an array.
BINARY = {
    "add": ("add", "plus", "plus"),
    "subtract": ("sub", "minus", "rminus"),
    "multiply": ("mul", "mul", "mul"),
    "divide": ("div", "div", "rdiv"),
    "power": ("power", "power", "rpower"),
    "remainder": ("mod", "mod", "rmod"),
    "maximum": ("maximum", "maximum", "maximum"),
    "minimum": ("minimum", "minimum", "minimum"),
    "hypot": ("hypot", "hypot", "hypot"),
    "equal": ("equal", "equal", "equal"),
    "not_equal": ("not_equal", "not_equal", "not_equal"),
    "greater": ("greater", "greater", "lesser"),
    "greater_equal": ("greater_equal", "greater_equal", "lesser_equal"),
    "less": ("lesser", "lesser", "greater"),
    "less_equal": ("lesser_equal", "lesser_equal", "greater_equal"),
}
_NOT_FINITE_EVERYWHERE = {"divide", "power", "remainder", "hypot"}

REDUCTIONS = {"sum": 0.0, "mean": 0.0, "max": -inf, "min": inf, "prod": 1.0}
"""Each with the number that leaves it unchanged."""


def unary(scope: Scope, name: str, x: Tensor) -> Tensor:
    if (safe := _UNARY[name]) is not None:
        x = filled(scope, x, safe)
    if name in ("relu", "tanh", "sigmoid", "softrelu"):
        return x._replace(value=scope.op("Activation", x.value, act_type=name))
    if name == "selu":  # MXNet's own has a wrong slope below zero
        exponential = scope.op("LeakyReLU", x.value, act_type="elu", slope=1.6732632423543772)
        return x._replace(value=scope.op("_mul_scalar", exponential, scalar=1.0507009873554805))
    if name in ("elu", "gelu"):
        return x._replace(value=scope.op("LeakyReLU", x.value, act_type=name, slope=1 if name == "elu" else None))
    return x._replace(value=scope.op(name, x.value))


def binary(scope: Scope, name: str, one: Operand, other: Operand) -> Tensor:
    given = [x for x in (one, other) if isinstance(x, Tensor)]
    tensors, result = _broadcast(scope, given)
    if name in _NOT_FINITE_EVERYWHERE:
        tensors = [filled(scope, x, 1) for x in tensors]
    of_arrays, of_number, of_number_first = BINARY[name]
    if len(tensors) == 1:
        op, number = (of_number, other) if isinstance(one, Tensor) else (of_number_first, one)
        return result._replace(value=scope.op(f"_{op}_scalar", tensors[0].value, scalar=number))
    alike = tensors[0].shape == tensors[1].shape and not any(isinstance(x, Common) for x in tensors)
    family = "elemwise" if alike and of_arrays in ("add", "sub", "mul", "div") else "broadcast"
    return result._replace(value=scope.op(f"{family}_{of_arrays}", *(x.value for x in tensors)))


def where(scope: Scope, *operands: Operand) -> Tensor:
    """The second operand where the first is not 0, else the third."""
    tensors, result = _broadcast(scope, [x for x in operands if isinstance(x, Tensor)])
    model = next((x.value for x in tensors if x.shape == result.shape and type(x) is type(result)), None)
    if model is None:
        model = tensors[0].value
        for x in tensors[1:]:
            model = scope.op("broadcast_add", model, x.value)
    remaining, values = iter(tensors), []
    for operand in operands:
        if not isinstance(operand, Tensor):
            values.append(full_like(scope, model, operand))
        elif (x := next(remaining)).shape == result.shape and type(x) is type(result):
            values.append(x.value)
        else:
            values.append(scope.op("broadcast_like", x.value, model))
    return result._replace(value=scope.op("where", *values))


def reduced(scope: Scope, name: str, x: Tensor, axes: Sequence[int] | None = None, *, keep: bool = False) -> Tensor:
    """Apply one of the `REDUCTIONS` along some axes, by default all. With `keep`, they stay, with a size of 1."""
    chosen = engine_axes(tuple(range(len(x.sizes)) if axes is None else axes), x.sizes)
    if not chosen:
        return x
    shape = tuple(1 if axis in chosen else size for axis, size in enumerate(x.sizes, 1) if keep or axis not in chosen)
    lengths = x.lengths if 1 in chosen else None

    def over_axes(op: str, x: Tensor) -> Tensor:
        value = scope.op(op, x.value, axis=chosen, keepdims=keep or None)
        return x._replace(value=value, shape=shape, lengths=None if lengths else x.lengths)

    if lengths is not None:
        x = filled(scope, x, REDUCTIONS[name])
    if name == "mean" and lengths is not None:
        counts = binary(scope, "multiply", Tensor(lengths, ()), prod(x.sizes[axis - 1] for axis in chosen[1:]))
        return binary(scope, "divide", over_axes("sum", x), counts)
    return over_axes(name, x)


def dot(scope: Scope, one: Tensor, other: Tensor) -> Tensor:
    """Sum over the last axis of one array and the first of the other."""
    if not one.sizes or one.sizes[-1:] != other.sizes[:1]:
        raise Misfit("arrays where the last size of one is the first size of the next")
    shape = (*one.sizes[:-1], *other.sizes[1:])
    if is_varying(other.sizes):
        weights = reshape(scope, one, (VARYING, *[1] * len(other.sizes[1:])))
        return reduced(scope, "sum", binary(scope, "multiply", weights, other), [0])
    rows = scope.op("Reshape", per_example(scope, one).value, shape=(0, -1, one.sizes[-1]))
    columns = scope.op("Reshape", per_example(scope, other).value, shape=(0, other.sizes[0], -1))
    sizes = (0, -1, *shape[1:]) if is_varying(shape) else (-1, *shape)
    return Tensor(scope.op("Reshape", scope.op("batch_dot", rows, columns), shape=sizes), shape, one.lengths)


def as_tensor(scope: Scope, x: Operand) -> Tensor:
    return x if isinstance(x, Tensor) else constant(scope, x)


def _broadcast(scope: Scope, tensors: list[Tensor]) -> tuple[list[Tensor], Tensor]:
    """Give tensors one rank and one padding. The second result describes what they give together."""
    if any(x.shape is None for x in tensors):  # all come from one input, number by number
        return tensors, tensors[0]
    shape = _together([x.sizes for x in tensors])
    tensors = [reshape(scope, x, (*[1] * (len(shape) - len(x.sizes)), *x.sizes)) for x in aligned(scope, tensors)]
    kind = Common if all(isinstance(x, Common) for x in tensors) else Tensor
    return tensors, kind(tensors[0].value, shape, next((x.lengths for x in tensors if x.lengths), None))


def _together(shapes: list[Shape]) -> Shape:
    columns = [set(sizes) - {1} or {1} for sizes in zip_longest(*map(reversed, shapes), fillvalue=1)][::-1]
    if any(len(sizes) > 1 for sizes in columns) or {VARYING} in columns[1:]:
        raise Misfit("arrays whose shapes broadcast, as in NumPy")
    return tuple(sizes.pop() for sizes in columns)
