"""Operators that prepare images, and that sample them on a grid as face alignment does."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from netlink.engine.torch.operators.table import integers, numbers, operator
from netlink.graph import Node


@operator("_image_to_tensor")
def to_tensor(node: Node, x: Tensor) -> Tensor:
    return x.movedim(-1, -3) / 255


@operator("_image_normalize")
def normalize(node: Node, x: Tensor) -> Tensor:
    means, deviations = numbers(node, "mean", (0,)), numbers(node, "std", (1,))
    channels = [
        (plane - means[k % len(means)]) / deviations[k % len(deviations)] for k, plane in enumerate(x.unbind(-3))
    ]
    return torch.stack(channels, -3)


@operator("GridGenerator")
def grid(node: Node, x: Tensor) -> Tensor:
    """(batch, 2, height, width): where each pixel is taken from, across and then down, from -1 to 1."""
    is_affine = node.get("transform_type") == "affine"
    height, width = integers(node, "target_shape") if is_affine else x.shape[2:]
    lines = [torch.arange(size, device=x.device, dtype=x.dtype) * (2 / (size - 1)) - 1 for size in (height, width)]
    down, across = torch.meshgrid(*lines, indexing="ij")
    if is_affine:
        points = torch.stack([across, down, torch.ones_like(down)]).flatten(1)
        return (x.reshape(-1, 2, 3) @ points).unflatten(2, (height, width))
    return torch.stack([across + x[:, 0] * (2 / (width - 1)), down + x[:, 1] * (2 / (height - 1))], 1)


@operator("BilinearSampler")
def sample(node: Node, x: Tensor, places: Tensor) -> Tensor:
    return functional.grid_sample(x, places.movedim(1, -1), align_corners=True)


@operator("SpatialTransformer")
def spatial_transformer(node: Node, x: Tensor, transforms: Tensor) -> Tensor:
    return sample(node, x, grid(node, transforms))
