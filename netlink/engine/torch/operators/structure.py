"""Operators that reshape, join, repeat and make arrays."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

import torch
from torch import Tensor
from torch.nn import functional

from netlink.engine.torch.operators.table import dtype_of, integers, operator
from netlink.graph import Node

_KEEP, _INFER, _KEEP_REST, _MERGE, _SPLIT = 0, -1, -2, -3, -4


@operator("Reshape", "reshape")
def reshape(node: Node, x: Tensor) -> Tensor:
    codes = integers(node, "shape")
    if not codes:  # the oldest files
        sizes = [size or _INFER for size in integers(node, "target_shape")]
        return x.reshape([x.shape[0], *sizes[1:]] if node.get("keep_highest") else sizes)
    if node.get("reverse"):
        return x.reshape(_decode(codes[::-1], x.shape[::-1])[::-1])
    return x.reshape(_decode(codes, x.shape))


def _decode(codes: Sequence[int], shape: Sequence[int]) -> list[int]:
    sizes: list[int] = []
    axis = 0
    remaining = iter(codes)
    for code in remaining:
        if code == _KEEP_REST:
            sizes += shape[axis:]
            axis = len(shape)
            continue
        if code == _MERGE:
            sizes.append(shape[axis] * shape[axis + 1])
            axis += 1
        elif code == _SPLIT:
            pair = next(remaining), next(remaining)
            sizes += [shape[axis] // -prod(pair) if size == _INFER else size for size in pair]
        else:
            sizes.append(shape[axis] if code == _KEEP else code)
        axis += 1
    return sizes


@operator("reshape_like")
def reshape_like(node: Node, x: Tensor, like: Tensor) -> Tensor:
    begin, end = node.get("lhs_begin") or 0, node.get("lhs_end")
    middle = like.shape[node.get("rhs_begin") : node.get("rhs_end")]
    return x.reshape(*x.shape[:begin], *middle, *(() if end is None else x.shape[end:]))


@operator("Flatten", "flatten")
def flatten(node: Node, x: Tensor) -> Tensor:
    return x.flatten(1) if x.ndim > 1 else x.unsqueeze(1)


@operator("expand_dims")
def expand_dims(node: Node, x: Tensor) -> Tensor:
    return x.unsqueeze(node.get("axis"))


@operator("squeeze")
def squeeze(node: Node, x: Tensor) -> Tensor:
    axes = integers(node, "axis")
    if any(x.shape[axis] != 1 for axis in axes):
        raise ValueError(f"the axes {axes} must have size 1")
    return torch.atleast_1d(x.squeeze(axes) if axes else x.squeeze())


@operator("transpose")
def transpose(node: Node, x: Tensor) -> Tensor:
    return x.permute(integers(node, "axes", tuple(reversed(range(x.ndim)))))


@operator("SwapAxis", "swapaxes")
def swap_axes(node: Node, x: Tensor) -> Tensor:
    return x.transpose(node.get("dim1", 0), node.get("dim2", 0))


@operator("depth_to_space")
def depth_to_space(node: Node, x: Tensor) -> Tensor:
    block, (count, _, height, width) = node.get("block_size"), x.shape
    blocks = x.reshape(count, block, block, -1, height, width)
    return blocks.permute(0, 3, 4, 1, 5, 2).reshape(count, -1, height * block, width * block)


@operator("space_to_depth")
def space_to_depth(node: Node, x: Tensor) -> Tensor:
    block, (count, channels, height, width) = node.get("block_size"), x.shape
    blocks = x.reshape(count, channels, height // block, block, width // block, block)
    return blocks.permute(0, 3, 5, 1, 2, 4).flatten(1, 3)


@operator("Concat", "concat")
def concat(node: Node, *parts: Tensor) -> Tensor:
    return torch.cat(parts, node.get("dim", 1))


@operator("_rnn_param_concat")
def concat_parameters(node: Node, *parts: Tensor) -> Tensor:
    return torch.cat(parts, node.get("dim", 0))


@operator("stack")
def stack(node: Node, *parts: Tensor) -> Tensor:
    return torch.stack(parts, node.get("axis", 0))


@operator("tile")
def tile(node: Node, x: Tensor) -> Tensor:
    return x.tile(integers(node, "reps"))


@operator("repeat")
def repeat(node: Node, x: Tensor) -> Tensor:
    axis = node.get("axis")
    x, axis = (x.flatten(), 0) if axis is None else (x, axis % x.ndim)
    return _expand(x.unsqueeze(axis + 1), {axis + 1: node.get("repeats")}).flatten(axis, axis + 1)


@operator("reverse", "flip")
def reverse(node: Node, x: Tensor) -> Tensor:
    return x.flip(integers(node, "axis"))


@operator("broadcast_to")
def broadcast_to(node: Node, x: Tensor) -> Tensor:
    return x.expand([size or -1 for size in integers(node, "shape")])


@operator("broadcast_axis", "broadcast_axes")
def broadcast_axis(node: Node, x: Tensor) -> Tensor:
    return _expand(x, dict(zip(integers(node, "axis"), integers(node, "size"), strict=True)))


@operator("broadcast_like")
def broadcast_like(node: Node, x: Tensor, like: Tensor) -> Tensor:
    pairs = zip(integers(node, "lhs_axes"), integers(node, "rhs_axes"), strict=True)
    sizes = {mine: like.shape[theirs] for mine, theirs in pairs}
    return _expand(x, sizes) if sizes else x.expand(like.shape)


def _expand(x: Tensor, sizes: dict[int, int]) -> Tensor:
    shape = [-1] * x.ndim
    for axis, size in sizes.items():
        shape[axis] = size
    return x.expand(shape)


@operator("Pad", "pad")
def pad(node: Node, x: Tensor) -> Tensor:
    widths = integers(node, "pad_width")
    last_first = [width for axis in reversed(range(x.ndim)) for width in widths[2 * axis : 2 * axis + 2]]
    mode = node.attrs["mode"]
    if mode == "constant":
        return functional.pad(x, last_first, value=float(node.attrs.get("constant_value", 0)))
    return functional.pad(x, last_first[:-4], {"edge": "replicate", "reflect": "reflect"}[mode])


@operator("_contrib_arange_like")
def arange_like(node: Node, x: Tensor) -> Tensor:
    axis = node.get("axis")
    numbers = _counting(node, x.numel() if axis is None else x.shape[axis], x.dtype, x.device)
    return numbers.reshape(x.shape) if axis is None else numbers


@operator("_arange")
def arange(node: Node, *, device: torch.device) -> Tensor:
    start, stop = node.get("start", 0), node.get("stop")
    if stop is None:
        node, start, stop = node._replace(attrs={**node.attrs, "start": "0"}), 0, start
    count = -int((start - stop) // node.get("step", 1))
    return _counting(node, count * node.get("repeat", 1), dtype_of(node), device)


def _counting(node: Node, count: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    steps = torch.arange(count, device=device)
    if (repeats := node.get("repeat", 1)) != 1:
        steps = steps // repeats
    return (steps.to(dtype) * node.get("step", 1) + node.get("start", 0)).to(dtype)


@operator("_zeros", "_ones", "_full")
def filled(node: Node, *, device: torch.device) -> Tensor:
    # Gluon leaves the batch size of a recurrent state as 0, for MXNet to infer. RNN broadcasts it.
    shape = [size or 1 for size in integers(node, "shape")]
    return torch.full(shape, float(node.attrs.get("value", node.op == "_ones")), dtype=dtype_of(node), device=device)
