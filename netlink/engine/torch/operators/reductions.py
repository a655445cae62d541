"""Operators that combine or order the numbers along axes."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from netlink.engine.torch.operators.table import Operator, dtype_of, integers, operator, refuse
from netlink.graph import Node


def _reduction(*names: str, reads_on_host: bool = False) -> Callable[[Operator], Operator]:
    """Register `function(node, x, axes)`, which keeps the axes that it reduces."""

    def register(function: Operator) -> Operator:
        @operator(*names, reads_on_host=reads_on_host)
        def reduce(node: Node, x: Tensor) -> Tensor:
            named = integers(node, "axis")
            if any(not -x.ndim <= axis < x.ndim for axis in named):
                raise ValueError(f"it has no axis {named}")
            chosen, exclude = {axis % x.ndim for axis in named}, bool(node.get("exclude"))
            axes = [axis for axis in range(x.ndim) if not named or (axis in chosen) != exclude]
            if not axes:  # PyTorch takes no axes to mean all of them
                return function(node, x.unsqueeze(0), [0]).squeeze(0)
            y = function(node, x, axes)
            return y if node.get("keepdims") else torch.atleast_1d(y.squeeze(axes))

        return reduce

    return register


@_reduction("sum", "sum_axis")
def total(node: Node, x: Tensor, axes: list[int]) -> Tensor:
    return x.sum(axes, keepdim=True)


@_reduction("nansum")
def nansum(node: Node, x: Tensor, axes: list[int]) -> Tensor:
    return x.masked_fill(x.isnan(), 0).sum(axes, keepdim=True)


@_reduction("mean")
def mean(node: Node, x: Tensor, axes: list[int]) -> Tensor:
    return x.mean(axes, keepdim=True)


@_reduction("prod", "nanprod", reads_on_host=True)
def product(node: Node, x: Tensor, axes: list[int]) -> Tensor:
    if node.op == "nanprod":
        x = x.masked_fill(x.isnan(), 1)
    for axis in axes:
        x = x.prod(axis, keepdim=True)
    return x


@_reduction("max", "max_axis", "min", "min_axis")
def extreme(node: Node, x: Tensor, axes: list[int]) -> Tensor:
    return (torch.amax if node.op.startswith("max") else torch.amin)(x, axes, keepdim=True)


@_reduction("norm")
def norm(node: Node, x: Tensor, axes: list[int]) -> Tensor:
    return torch.linalg.vector_norm(x, node.get("ord", 2), axes, keepdim=True)


@operator("argmax", "argmin")
def position_of_extreme(node: Node, x: Tensor) -> Tensor:
    function = torch.argmax if node.op == "argmax" else torch.argmin
    return torch.atleast_1d(function(x, node.get("axis"), keepdim=bool(node.get("keepdims")))).to(x.dtype)


@operator("argmax_channel")
def argmax_channel(node: Node, x: Tensor) -> Tensor:
    return x.argmax(1).to(x.dtype)


@operator("cumsum", "_np_cumsum")
def cumsum(node: Node, x: Tensor) -> Tensor:
    axis = node.get("axis")
    return x.flatten().cumsum(0) if axis is None else x.cumsum(axis)


@operator("sort", "argsort", "topk")
def ordered(node: Node, x: Tensor, *, stable: bool = True) -> Tensor | tuple[Tensor, Tensor]:
    axis = node.get("axis", -1)
    if axis is None:
        x, axis = x.flatten(), 0
    descending = not node.get("is_ascend", node.op != "topk")
    values, indices = x.sort(dim=axis, descending=descending, stable=True) if stable else x.sort(axis, descending)
    indices = indices.to(dtype_of(node))
    if node.op != "topk":
        return values if node.op == "sort" else indices
    if (count := node.get("k", 1)) > 0:
        values, indices = values.narrow(axis, 0, count), indices.narrow(axis, 0, count)
    kind = node.get("ret_typ", "indices")
    if kind == "mask":
        refuse(node, "ret_typ=mask")
    return {"value": values, "indices": indices, "both": (values, indices)}[kind]
