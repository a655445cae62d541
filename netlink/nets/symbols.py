"""Tracing: a Python function is called once, on symbols that record what is done to them."""

from __future__ import annotations

import inspect
import itertools
import math
from collections.abc import Callable
from functools import partial, partialmethod
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from netlink.errors import OptionError
from netlink.graph import Array
from netlink.nets.formulas import Formula
from netlink.nets.layer import as_axes
from netlink.nets.operations.arithmetic import BINARY, REDUCTIONS, UNARY
from netlink.nets.operations.parts import spelled
from netlink.records import brief, whole

_MOST_STEPS = 10_000
_TRUTHS = {"equal", "not_equal", "greater", "greater_equal", "less", "less_equal", "logical_not"}
_clock = itertools.count()


class _Step(NamedTuple):
    time: int
    name: str
    operands: tuple[_Step, ...]
    options: tuple[Any, ...]


class Untraceable(Exception):
    """Continues the sentence "The function cannot be traced: it …"."""


class Symbol(NDArrayOperatorsMixin):
    """Stands for the array of one example."""

    def __init__(self, name: str, *operands: Any, options: tuple[Any, ...] = ()) -> None:
        earlier = tuple(map(_step_of, operands))
        self.step = _Step(next(_clock), name, earlier, options)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, out: Any = None, **options: Any) -> Symbol:
        name = _ALIASES.get(ufunc.__name__, ufunc.__name__)
        if method != "__call__" or options or (out and not isinstance(out[0], Symbol)):
            raise Untraceable(f"uses np.{ufunc.__name__} other than by a plain call.")
        if name == "add" and all(map(_is_truth, operands)):  # NumPy's sum of two truths is a truth
            name = "logical_or"
        if name.startswith(("bitwise", "invert")) and all(map(_is_truth, operands)):
            name = name.replace("bitwise", "logical").replace("invert", "logical_not")
        if name == "power" and isinstance(operands[1], (int, float)) and operands[1] == 2:
            name, operands = "square", operands[:1]
        if name not in (*UNARY, *BINARY, "matmul", *_COMPOSED):
            raise Untraceable(f"uses {ufunc.__name__}, which the engines lack.")
        result = _COMPOSED[name](*operands) if name in _COMPOSED else Symbol(name, *operands)
        if out:  # such as x += 1
            out[0].step = result.step
        return out[0] if out else result

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Symbol:
        name = _ALIASES.get(function.__name__, function.__name__)
        if name not in _FUNCTIONS:
            raise Untraceable(f"uses np.{name}. Beside ufuncs, these can be traced: {', '.join(sorted(_FUNCTIONS))}.")
        try:
            inspect.signature(_FUNCTIONS[name]).bind(*args, **options)
        except TypeError as error:
            raise Untraceable(f"calls np.{name} in a way that netlink does not follow ({error}).") from None
        return _FUNCTIONS[name](*args, **options)

    def __getitem__(self, index: Any) -> Symbol:
        if any(isinstance(entry, Symbol) for entry in (index if isinstance(index, tuple) else (index,))):
            raise Untraceable("indexes by the data. Use np.where(condition, a, b), or an EmbeddingLayer.")
        return Symbol("part", self, options=(spelled(index),))

    def __getattr__(self, name: str) -> Any:
        if name in ("shape", "ndim", "size"):
            len(self)
        if function := _FUNCTIONS.get(_ALIASES.get(name, name)):
            return partial(function, self)
        if name.startswith("_"):
            raise AttributeError(name)
        raise Untraceable(f"uses the array's .{name}, which netlink does not follow.")

    @property
    def T(self) -> Symbol:
        return _FUNCTIONS["transpose"](self)

    def astype(self, kind: Any) -> Symbol:
        if np.dtype(kind).kind == "f":
            return Symbol("identity", self)
        return self != 0 if np.dtype(kind).kind == "b" else Symbol("trunc", self)

    def _refuse(self, why: str, *_: Any, **__: Any) -> NoReturn:
        raise Untraceable(why)

    __bool__ = partialmethod(
        _refuse,
        "branches on the data, with if, and, or, max() or min(). Use np.where, &, |, np.maximum or np.minimum.",
    )
    __float__ = __int__ = __index__ = __round__ = partialmethod(
        _refuse, "needs a plain number, as the math module does. Use NumPy's function instead, such as np.exp."
    )
    __len__ = __iter__ = partialmethod(
        _refuse, "asks for a size or loops over the data, but is traced before any shape is known. Use mean or sum."
    )
    __array__ = partialmethod(_refuse, "makes a plain array of the data. Use it as it is, or use np.stack.")
    __setitem__ = partialmethod(_refuse, "assigns to a part of an array. Use np.where(condition, a, b).")


def traced(function: Callable[..., Any]) -> Formula:
    """The formula of a function's arguments that have no default."""
    names = _arguments(function)
    symbols = [Symbol("argument") for _ in names]
    positions = {symbol.step.time: position for position, symbol in enumerate(symbols)}
    try:
        result = function(*symbols)
        if not isinstance(result, Symbol):
            raise Untraceable(f"must return one array that depends on its input, but returns {brief(result)}.")
        needed = _history(result.step if result.step.time not in positions else Symbol("identity", result).step)
    except (Untraceable, TypeError, OptionError) as error:
        why = f"it {error}" if isinstance(error, Untraceable) else str(error)
        raise OptionError(f"The function {_name(function)} cannot be traced: {why}") from error
    steps = []
    constants: dict[str, Array] = {}
    for time, name, operands, options in needed:
        if time not in positions:
            positions[time] = len(positions)
            if name == "array":
                constants[key := str(len(constants))] = options[0]
                options = (key,)
            steps.append((name, tuple(positions[operand.time] for operand in operands), options))
    return Formula(names, tuple(steps), constants)


def _history(last: _Step) -> list[_Step]:
    found, waiting = {last.time: last}, [last]
    while waiting:
        fresh = {step.time: step for step in waiting.pop().operands if step.time not in found}
        found.update(fresh)
        waiting.extend(fresh.values())
    if len(found) > _MOST_STEPS:
        raise Untraceable(f"takes more than {_MOST_STEPS:,} steps.")
    return [found[time] for time in sorted(found)]


def _arguments(function: Callable[..., Any]) -> tuple[str, ...]:
    if isinstance(function, np.ufunc):
        return ("x", "y", "z")[: function.nin]
    try:
        parameters = inspect.signature(function).parameters.values()
    except (ValueError, TypeError):
        parameters = {}.values()
    names = tuple(p.name for p in parameters if p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD)
    if not names:
        raise OptionError(f"The function {_name(function)} must name its arguments, as in lambda x, y: x * y.")
    return names


def _name(function: object) -> str:
    return str(getattr(function, "__name__", brief(function)))


def _step_of(operand: Any) -> _Step:
    if isinstance(operand, Symbol):
        return operand.step
    array = np.asarray(operand)
    if array.dtype.kind not in "biuf" or not array.size or np.isnan(array).any():
        raise Untraceable(f"computes with {brief(operand)}, which is not a real number or an array of those.")
    array = array.astype(float)
    array.flags.writeable = False
    return _Step(next(_clock), "array" if array.ndim else "number", (), (array if array.ndim else array.item(),))


def _is_truth(x: Any) -> bool:
    return x.step.name in _TRUTHS if isinstance(x, Symbol) else np.asarray(x).dtype == bool


def _reduce(name: str, x: Symbol, axis: Any = None, *, keepdims: bool = False) -> Any:
    return Symbol("reduce", x, options=(name, None if axis is None else as_axes("An axis", axis), bool(keepdims)))


def _variance(x: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.square(x - x.mean(axis, keepdims=True)).mean(axis, keepdims=keepdims)


def _norm(x: Any, *, axis: Any = None, keepdims: bool = False) -> Any:
    """With a slope of 0 at the origin, where that of the square root would give NaN."""
    squares = np.square(x).sum(axis, keepdims=keepdims)
    return np.sqrt(squares + (squares == 0)) * (squares != 0)


def _clip(x: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    for bound, function in ((a_min, np.maximum), (min, np.maximum), (a_max, np.minimum), (max, np.minimum)):
        x = x if bound is None else function(x, bound)
    return x


def _round(x: Any, decimals: int = 0) -> Any:
    """Halves go to the even neighbour, which neither of MXNet's operators does."""
    x = x * 10.0**decimals
    below = np.floor(x)
    return (below + ((x - below > 0.5) | ((x - below == 0.5) & (below % 2 == 1)))) / 10.0**decimals


def _sizes(*shape: Any) -> tuple[int, ...]:
    sizes = tuple(whole("Each size", size, -1) for size in (shape[0] if np.ndim(shape[0]) else shape))
    if 0 in sizes or sizes.count(-1) > 1:
        raise Untraceable(f"reshapes to {sizes}.")
    return sizes


_ALIASES = {
    "absolute": "abs",
    "fabs": "abs",
    "true_divide": "divide",
    "float_power": "power",
    "expit": "sigmoid",
    "amax": "max",
    "amin": "min",
    "around": "round",
    "ravel": "flatten",
}
_COMPOSED: dict[str, Callable[..., Any]] = {
    "positive": lambda x: x * 1,
    "exp2": lambda x: 2.0**x,
    "rint": _round,
    "floor_divide": lambda x, y: np.rint((x - x % y) / y),
    "logaddexp": lambda x, y: np.where(x >= y, x + Symbol("softrelu", y - x), y + Symbol("softrelu", x - y)),
    "heaviside": lambda x, at_zero: np.where(x == 0, at_zero, x > 0),
    "deg2rad": lambda x: x * (math.pi / 180),
    "rad2deg": lambda x: x * (180 / math.pi),
    "logical_and": lambda x, y: np.not_equal(x, 0) * np.not_equal(y, 0) > 0,
    "logical_or": lambda x, y: np.maximum(np.not_equal(x, 0), np.not_equal(y, 0)) > 0,
    "logical_xor": lambda x, y: np.not_equal(x, 0) != np.not_equal(y, 0),
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: partial(_reduce, name) for name in REDUCTIONS},
    "var": _variance,
    "std": lambda x, axis=None, *, keepdims=False: np.sqrt(_variance(x, axis, keepdims=keepdims)),
    "norm": _norm,
    "clip": _clip,
    "round": _round,
    "where": lambda condition, one, other: Symbol("where", condition, one, other),
    "dot": lambda one, other: Symbol("matmul", one, other),
    "zeros_like": lambda x: Symbol("where", x, 0, 0),
    "ones_like": lambda x: Symbol("where", x, 1, 1),
    "flatten": lambda x: x.reshape(-1),
    "reshape": lambda x, *shape: Symbol("reshape", x, options=(_sizes(*shape),)),
    "expand_dims": lambda x, axis: Symbol("expand_dims", x, options=(whole("An axis", axis, -math.inf),)),
    "transpose": lambda x, axes=None: Symbol("transpose", x, options=(axes and as_axes("An axis", axes),)),
    "concatenate": lambda parts, axis=0: Symbol("concatenate", *parts, options=as_axes("An axis", axis)),
    "stack": lambda parts, axis=0: np.concatenate([np.expand_dims(x, axis) for x in parts], axis),
}
