"""Operators that normalize."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from netlink.engine.torch.operators.table import along, in_definite_layout, operator
from netlink.graph import Node
from netlink.graph.graph import BATCH_NORMS


@operator(*BATCH_NORMS)
def batch_norm(node: Node, x: Tensor, scale: Tensor, shift: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
    """Unless `use_global_stats` is set, this moves `mean` and `variance` in place."""
    axis = node.get("axis", 1) % x.ndim
    if node.get("fix_gamma", True):
        scale = torch.ones_like(scale)
    if axis != 1:
        x = x.movedim(axis, 1)
    y = _along_channels(node, x, scale, shift, mean, variance)
    return y if axis == 1 else y.movedim(1, axis)


@in_definite_layout
def _along_channels(node: Node, x: Tensor, scale: Tensor, shift: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
    epsilon = node.get("eps", 1e-3)
    if node.get("use_global_stats"):
        return functional.batch_norm(x, mean, variance, scale, shift, eps=epsilon)
    return _with_batch_statistics(x, scale, shift, mean, variance, 1 - node.get("momentum", 0.9), epsilon)


def _with_batch_statistics(
    x: Tensor, scale: Tensor, shift: Tensor, mean: Tensor, variance: Tensor, rate: float, epsilon: float
) -> Tensor:
    count = x.numel() // x.shape[1]
    if count == 1:  # PyTorch refuses a single number; two copies of it have the same statistics
        return _with_batch_statistics(torch.cat([x, x]), scale, shift, mean, variance, rate, epsilon)[:1]
    # PyTorch averages in the unbiased variance and MXNet the biased one, so the average is converted there and back.
    bias = (count - 1) / count
    unbiased = variance / bias
    y = functional.batch_norm(x, mean, unbiased, scale, shift, True, rate, epsilon)
    torch.mul(unbiased, bias, out=variance)
    return y


@operator("LayerNorm")
def layer_norm(node: Node, x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    axis = node.get("axis", -1)
    y = functional.layer_norm(x.movedim(axis, -1), scale.shape, scale, shift, node.get("eps", 1e-5))
    return y.movedim(-1, axis)


@operator("InstanceNorm")
def instance_norm(node: Node, x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    return _in_groups(x, x.shape[1], scale, shift, node.get("eps", 1e-3))


@operator("GroupNorm")
def group_norm(node: Node, x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    return _in_groups(x, node.get("num_groups", 1), scale, shift, node.get("eps", 1e-5))


def _in_groups(x: Tensor, groups: int, scale: Tensor, shift: Tensor, epsilon: float) -> Tensor:
    """Each group has one scale and one shift, where PyTorch has them for each channel."""
    grouped = x.unflatten(1, (groups, -1)).flatten(2)
    centred = grouped - grouped.mean(2, keepdim=True)
    factor = (centred.square().mean(2, keepdim=True) + epsilon).rsqrt() * along(scale, 1, 3)
    return (centred * factor + along(shift, 1, 3)).reshape(x.shape)


@operator("LRN")
def local_response_norm(node: Node, x: Tensor) -> Tensor:
    size = node.get("nsize")
    squares = functional.pad(x.square().flatten(2), (0, 0, size // 2, size // 2))
    means = functional.avg_pool2d(squares.unsqueeze(1), (size, 1), 1).reshape(x.shape)
    return x * (means * node.get("alpha", 1e-4) + node.get("knorm", 2)) ** -node.get("beta", 0.75)


@operator("L2Normalization")
def l2_normalization(node: Node, x: Tensor) -> Tensor:
    axes = {"instance": range(1, x.ndim), "channel": [1], "spatial": range(2, x.ndim)}[node.get("mode", "instance")]
    return x / (x.square().sum(list(axes), keepdim=True) + node.get("eps", 1e-10)).sqrt()
