"""The table of operators, and what its families share."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, NoReturn, TypeVar

import torch
from torch import Tensor

from netlink.errors import EngineError
from netlink.graph import Node

Operator = Callable[..., Any]
F = TypeVar("F", bound=Operator)

OPERATORS: dict[str, Operator] = {}

READ_ON_HOST: set[str] = set()
"""Operators whose PyTorch kernels wait for the card, forward or backward. A step with one cannot be captured."""


def operator(*names: str, reads_on_host: bool = False) -> Callable[[F], F]:
    def register(function: F) -> F:
        OPERATORS.update(dict.fromkeys(names, function))
        if reads_on_host:
            READ_ON_HOST.update(names)
        return function

    return register


def in_definite_layout(function: Operator) -> Operator:
    """For kernels that tell from an array's strides whether its channels come last.

    An axis of size 1 can have any stride. After a transposition they may then take an array for one layout and its
    gradient for the other, and give wrong gradients.
    """

    def settled(x: Tensor) -> Tensor:
        is_ambiguous = x.ndim > 2 and any(isinstance(size, int) and size == 1 for size in x.shape)
        return x.flatten().view(x.shape) if is_ambiguous else x

    @wraps(function)
    def wrapped(node: Node, x: Tensor, *others: Tensor) -> Any:
        return settled(function(node, settled(x), *others)) if torch.is_grad_enabled() else function(node, x, *others)

    return wrapped


def integers(node: Node, attribute: str, default: tuple[int, ...] = ()) -> tuple[int, ...]:
    """An attribute that MXNet takes as one number or several. None and () both mean the default."""
    value = node.get(attribute)
    return (value,) if isinstance(value, int) else tuple(value or default)


def numbers(node: Node, attribute: str, default: tuple[float, ...]) -> tuple[float, ...]:
    value = node.get(attribute, default)
    return value if isinstance(value, tuple) else (value,)


def dtype_of(node: Node, default: torch.dtype = torch.float32) -> torch.dtype:
    name = node.get("dtype")
    return getattr(torch, name) if name else default


def along(vector: Tensor, axis: int, rank: int) -> Tensor:
    """Shape a vector to broadcast along one axis of an array."""
    return vector.reshape(-1, *[1] * (rank - 1 - axis % rank))


def positions(x: Tensor, axis: int) -> Tensor:
    """0, 1, 2, … along an axis of `x`, shaped to broadcast against it."""
    return along(torch.arange(x.shape[axis], device=x.device), axis, x.ndim)


def refuse(node: Node, what: str) -> NoReturn:
    raise EngineError(f'The torch engine has no {node.op} with {what} (node {node.name!r}). Try engine="mxnet".')


def with_gradient(value: Tensor, stand_in: Tensor) -> Tensor:
    """`value`, with the gradient of `stand_in`: for the points at which MXNet and PyTorch choose differently."""
    return _WithGradient.apply(value.detach(), stand_in)


class _WithGradient(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, value: Tensor, stand_in: Tensor) -> Tensor:
        return value.clone()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, gradient
