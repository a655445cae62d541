"""Functions of one number or two, applied to each element."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce

import torch
from torch import Tensor
from torch.nn import functional

from netlink.engine.torch.operators.table import Operator, along, dtype_of, operator, with_gradient
from netlink.graph import Node


def _round(x: Tensor) -> Tensor:
    """Halves go away from zero."""
    whole = x.trunc()
    return whole + x.sign() * ((x - whole).abs() >= 0.5)


def _rint(x: Tensor) -> Tensor:
    """Halves go down."""
    return torch.where(x - x.floor() <= x.ceil() - x, x.floor(), x.ceil())


def _cbrt(x: Tensor) -> Tensor:
    return x.sign() * x.abs() ** (1 / 3)


def _gamma(x: Tensor) -> Tensor:
    negative = (x < 0) & (x.floor() % 2 != 0)
    return x.lgamma().exp() * (1 - 2 * negative.to(x.dtype))


_SAME_NAME = (
    "abs arccos arccosh arcsin arcsinh arctan arctanh ceil cos cosh erf erfinv exp expm1 floor log log10 log1p "
    "log2 negative reciprocal relu rsqrt sigmoid sign sin sinh sqrt square tan tanh trunc"
)
_UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    **{name: getattr(torch, name.replace("arc", "a")) for name in _SAME_NAME.split()},
    "cbrt": _cbrt,
    "rcbrt": lambda x: 1 / _cbrt(x),
    "degrees": lambda x: x * (180 / math.pi),
    "radians": lambda x: x * (math.pi / 180),
    "fix": torch.trunc,
    "gamma": _gamma,
    "gammaln": torch.lgamma,
    "logical_not": lambda x: (x == 0).to(x.dtype),
    "rint": _rint,
    "round": _round,
    "softsign": functional.softsign,
    "zeros_like": torch.zeros_like,
    "ones_like": torch.ones_like,
    **dict.fromkeys(("BlockGrad", "stop_gradient"), torch.detach),
    **dict.fromkeys(("identity", "_copy"), lambda x: x),
}


def _extreme(choose: Operator, first_wins: Operator, a: Tensor, b: Tensor) -> Tensor:
    """In a tie the first operand has all the gradient, where PyTorch would halve it."""
    value = choose(a, b)
    return with_gradient(value, torch.where(first_wins(a, b), a, b)) if value.requires_grad else value


def _divide(a: Tensor, b: Tensor) -> Tensor:
    return a / b if a.is_floating_point() else torch.div(a, b, rounding_mode="trunc")


def _modulo(a: Tensor, b: Tensor) -> Tensor:
    return torch.remainder(a, b.masked_fill(b == 0, 1)).masked_fill(b == 0, 0)


def _test(predicate: Operator) -> Operator:
    return lambda a, b: predicate(a, b).to(a.dtype)


# By MXNet's name for it: the function, its name in the oldest files, and its other names.
_BINARY: dict[str, tuple[Operator, str, tuple[str, ...]]] = {
    "plus": (torch.add, "Plus", ("elemwise_add", "_add", "_grad_add", "broadcast_add")),
    "minus": (torch.sub, "Minus", ("elemwise_sub", "_sub", "broadcast_sub")),
    "mul": (torch.mul, "Mul", ("elemwise_mul",)),
    "div": (_divide, "Div", ("elemwise_div",)),
    "mod": (_modulo, "Mod", ()),
    "power": (torch.pow, "Power", ()),
    "maximum": (partial(_extreme, torch.maximum, torch.ge), "Maximum", ()),
    "minimum": (partial(_extreme, torch.minimum, torch.le), "Minimum", ()),
    "hypot": (torch.hypot, "Hypot", ()),
    "equal": (_test(torch.eq), "Equal", ()),
    "not_equal": (_test(torch.ne), "Not_Equal", ()),
    "greater": (_test(torch.gt), "Greater", ()),
    "greater_equal": (_test(torch.ge), "Greater_Equal", ()),
    "lesser": (_test(torch.lt), "Lesser", ()),
    "lesser_equal": (_test(torch.le), "Lesser_Equal", ()),
    "logical_and": (_test(torch.logical_and), "Logical_And", ()),
    "logical_or": (_test(torch.logical_or), "Logical_Or", ()),
    "logical_xor": (_test(torch.logical_xor), "Logical_Xor", ()),
}
_TAKE_NUMBERS = {"plus", "minus", "mul", "div", "power"}
_REVERSIBLE = ("minus", "div", "mod", "power")


def _unary(function: Operator, node: Node, x: Tensor) -> Tensor:
    return function(x)


def _broadcast(function: Operator, node: Node, a: Tensor, b: Tensor) -> Tensor:
    return function(a, b)


def _elementwise(function: Operator, node: Node, a: Tensor, b: Tensor) -> Tensor:
    if a.shape != b.shape:
        raise ValueError("its inputs must have the same shape")
    return function(a, b)


def _with_scalar(function: Operator, node: Node, x: Tensor) -> Tensor:
    return function(x, x.new_full((), _scalar(node, x)))


def _with_number(function: Operator, node: Node, x: Tensor) -> Tensor:
    return function(x, _scalar(node, x))


def _scalar_first(function: Operator, node: Node, x: Tensor) -> Tensor:
    return function(x.new_full((), _scalar(node, x)), x)


def _scalar(node: Node, x: Tensor) -> float:
    scalar = float(node.attrs["scalar"])
    return scalar if x.is_floating_point() else int(scalar)


def _register() -> None:
    for name, function in _UNARY.items():
        operator(name)(partial(_unary, function))
    for name, (function, old, others) in _BINARY.items():
        for alias in (f"_{name}", f"_{old}", f"broadcast_{name}", *others):
            operator(alias)(partial(_broadcast if alias.startswith("broadcast") else _elementwise, function))
        old_scalar = f"{old.replace('_', '')}Scalar"
        form = _with_number if name in _TAKE_NUMBERS else _with_scalar
        operator(f"_{name}_scalar", f"_{old_scalar}")(partial(form, function))
        if name in _REVERSIBLE:
            operator(f"_r{name}_scalar", f"_R{old_scalar}")(partial(_scalar_first, function))


_register()


@operator("add_n", "ElementWiseSum")
def add_n(node: Node, *terms: Tensor) -> Tensor:
    return reduce(partial(_elementwise, torch.add, node), terms)


@operator("clip")
def clip(node: Node, x: Tensor) -> Tensor:
    return x.clamp(float(node.attrs["a_min"]), float(node.attrs["a_max"]))


@operator("smooth_l1")
def smooth_l1(node: Node, x: Tensor) -> Tensor:
    sharpness = node.get("scalar", 1) ** 2
    return torch.where(x.abs() > 1 / sharpness, x.abs() - 0.5 / sharpness, 0.5 * sharpness * x * x)


@operator("where")
def where(node: Node, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    chosen = condition != 0
    return torch.where(along(chosen, 0, x.ndim) if chosen.ndim == 1 else chosen, x, y)


@operator("Cast", "cast", "amp_cast")
def cast(node: Node, x: Tensor) -> Tensor:
    return x.to(dtype_of(node))
