"""Operators that take parts of arrays. Indices arrive as floats, and those out of range are clipped."""

from __future__ import annotations

from itertools import zip_longest

import torch
from torch import Tensor
from torch.nn import functional

from netlink.engine.torch.operators.table import dtype_of, integers, operator
from netlink.graph import Node


def _cut(x: Tensor, axis: int, begin: int | None, end: int | None, step: int | None = None) -> Tensor:
    axis = range(x.ndim)[axis]
    if step is not None and step < 0:  # PyTorch has no backward slices
        x, step = x.flip(axis), -step
        begin, end = (None if bound is None else -1 - bound for bound in (begin, end))
    part = x[(*[slice(None)] * axis, slice(begin, end, step))]
    if part.shape[axis] == 0:
        raise ValueError(f"nothing is left of axis {axis}")
    return part


def _exactly(x: Tensor, axis: int, begin: int, size: int) -> Tensor:
    if begin < 0 or begin + size > x.shape[axis]:
        raise ValueError(f"axis {axis} is too short")
    return x.narrow(axis, begin, size)


@operator("slice", "crop")
def slice_(node: Node, x: Tensor) -> Tensor:
    for axis, bounds in enumerate(zip_longest(*(integers(node, key) for key in ("begin", "end", "step")))):
        x = _cut(x, axis, *bounds)
    return x


@operator("slice_axis")
def slice_axis(node: Node, x: Tensor) -> Tensor:
    axis, end = node.get("axis"), node.get("end")
    if end is not None and end > x.shape[axis]:
        raise ValueError(f"axis {axis} is too short")
    return _cut(x, axis, node.get("begin"), end)


@operator("slice_like")
def slice_like(node: Node, x: Tensor, like: Tensor) -> Tensor:
    for axis in integers(node, "axes", tuple(range(x.ndim))):
        x = _exactly(x, axis, 0, like.shape[axis % x.ndim])
    return x


@operator("Crop")
def crop(node: Node, x: Tensor, like: Tensor | None = None) -> Tensor:
    sizes = integers(node, "h_w") if like is None else like.shape[2:]
    for axis, size, offset in zip((2, 3), sizes, integers(node, "offset", (0, 0)), strict=True):
        x = _exactly(x, axis, (x.shape[axis] - size) // 2 if node.get("center_crop") else offset, size)
    return x


@operator("SliceChannel", "split")
def split(node: Node, x: Tensor) -> tuple[Tensor, ...]:
    axis = node.get("axis", 1) % x.ndim
    parts = x.unflatten(axis, (node.get("num_outputs"), -1)).unbind(axis)
    return tuple(part.squeeze(axis) for part in parts) if node.get("squeeze_axis") else parts


@operator("_split_v2")
def split_at(node: Node, x: Tensor) -> tuple[Tensor, ...]:
    axis = node.get("axis", 1)
    parts = x.tensor_split(node.get("sections") or integers(node, "indices")[1:], axis)
    return tuple(part.squeeze(axis) for part in parts) if node.get("squeeze_axis") else parts


def _indices(node: Node, indices: Tensor, size: int) -> Tensor:
    return indices.long() % size if node.get("mode") == "wrap" else indices.long().clamp(0, size - 1)


@operator("Embedding")
def embedding(node: Node, indices: Tensor, weights: Tensor) -> Tensor:
    return functional.embedding(_indices(node, indices, weights.shape[0]), weights)


@operator("take")
def take(node: Node, x: Tensor, indices: Tensor) -> Tensor:
    axis = node.get("axis", 0) % x.ndim
    taken = x.index_select(axis, _indices(node, indices, x.shape[axis]).flatten())
    return taken.reshape(*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])


@operator("pick", "choose_element_0index", "batch_take")
def pick(node: Node, x: Tensor, indices: Tensor) -> Tensor:
    axis = node.get("axis", -1) % x.ndim
    indices = _indices(node, indices, x.shape[axis]).reshape(*x.shape[:axis], 1, *x.shape[axis + 1 :])
    picked = x.gather(axis, indices)
    return picked if node.get("keepdims") or x.ndim == 1 else picked.squeeze(axis)


@operator("gather_nd")
def gather_nd(node: Node, x: Tensor, indices: Tensor) -> Tensor:
    coordinates = indices.long().unbind(0)
    flat = torch.zeros_like(coordinates[0])
    for coordinate, size in zip(coordinates, x.shape, strict=False):
        flat = flat * size + coordinate % size
    depth = len(coordinates)
    gathered = x.flatten(0, depth - 1).index_select(0, flat.flatten())
    return torch.atleast_1d(gathered.reshape((*flat.shape, *x.shape[depth:])))


@operator("one_hot")
def one_hot(node: Node, indices: Tensor) -> Tensor:
    hot = indices.long().unsqueeze(-1) == torch.arange(node.get("depth"), device=indices.device)
    cold = torch.full_like(hot, node.get("off_value", 0), dtype=dtype_of(node))
    return cold.masked_fill(hot, node.get("on_value", 1))
