"""Convolution, pooling and resizing, over 1 to 3 axes after the channels."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from math import prod

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from netlink.engine.torch.operators.table import in_definite_layout, integers, operator, refuse
from netlink.graph import Node

Sizes = Sequence[int]

_CONVOLUTIONS = {1: functional.conv1d, 2: functional.conv2d, 3: functional.conv3d}
_DECONVOLUTIONS = {1: functional.conv_transpose1d, 2: functional.conv_transpose2d, 3: functional.conv_transpose3d}
_MAXIMA = {1: functional.max_pool1d, 2: functional.max_pool2d, 3: functional.max_pool3d}
_MEANS = {1: functional.avg_pool1d, 2: functional.avg_pool2d, 3: functional.avg_pool3d}


def _geometry(node: Node, x: Tensor) -> tuple[Sizes, Sizes, Sizes, Sizes]:
    """The kernel, stride, padding and dilation."""
    kernel = integers(node, "kernel")
    if x.ndim != len(kernel) + 2:  # PyTorch would take an array with one axis fewer for a single example
        raise ValueError(f"it needs {len(kernel)} axes after the batch and the channels")
    ones, zeros = (1,) * len(kernel), (0,) * len(kernel)
    return kernel, integers(node, "stride", ones), integers(node, "pad", zeros), integers(node, "dilate", ones)


@operator("Convolution", "Convolution_v1")
@in_definite_layout
def convolution(node: Node, x: Tensor, weights: Tensor, biases: Tensor | None = None) -> Tensor:
    if not node.channels_first:
        refuse(node, "the channels last")
    kernel, stride, padding, dilation = _geometry(node, x)
    return _CONVOLUTIONS[len(kernel)](x, weights, biases, stride, padding, dilation, node.get("num_group", 1))


@operator("Deconvolution")
@in_definite_layout
def deconvolution(node: Node, x: Tensor, weights: Tensor, biases: Tensor | None = None) -> Tensor:
    if not node.channels_first:
        refuse(node, "the channels last")
    kernel, stride, padding, dilation = _geometry(node, x)
    extra: Sizes = integers(node, "adj", (0,) * len(kernel))
    if any(target := integers(node, "target_shape")):
        axes = zip(x.shape[2:], kernel, stride, dilation, target, strict=True)
        excess = [s * (size - 1) + d * (k - 1) + 1 - wanted for size, k, s, d, wanted in axes]
        padding, extra = [(e + 1) // 2 for e in excess], [e % 2 for e in excess]
    return _DECONVOLUTIONS[len(kernel)](x, weights, biases, stride, padding, extra, node.get("num_group", 1), dilation)


@operator("Pooling", "Pooling_v1")
@in_definite_layout
def pooling(node: Node, x: Tensor) -> Tensor:
    return _pool(node, x) if node.channels_first else _pool(node, x.movedim(-1, 1)).movedim(1, -1)


def _pool(node: Node, x: Tensor) -> Tensor:
    kind = node.get("pool_type", "max")
    if kind == "lp":
        power = node.get("p_value")
        return _pool(node._replace(attrs={**node.attrs, "pool_type": "sum"}), x**power) ** (1 / power)
    if node.get("global_pool"):
        axes = list(range(2, x.ndim))
        if kind == "max":  # unlike amax, this gives the gradient to the first of equal maxima
            return x.flatten(2).max(2).values.reshape(*x.shape[:2], *[1] * len(axes))
        return x.mean(axes, keepdim=True) if kind == "avg" else x.sum(axes, keepdim=True)

    kernel, stride, padding, _ = _geometry(node, x)
    maximum, mean = _MAXIMA[len(kernel)], _MEANS[len(kernel)]
    overhang = _overhang(node, x.shape[2:], kernel, stride, padding)
    counts_padding = node.get("count_include_pad") is not False
    # A size that an export leaves open is no int, and takes the path that holds for every size.
    fits = all(isinstance(o, int) and not o for o in overhang)
    if fits and all(2 * p <= k for p, k in zip(padding, kernel, strict=True)):
        if kind == "max":
            return maximum(x, kernel, stride, padding)
        # In three dimensions PyTorch refuses an axis that needs its padding to hold the window.
        if kind == "avg" and not (len(kernel) == 3 and any(padding)):
            return mean(x, kernel, stride, padding, count_include_pad=counts_padding)

    after = [p + o for p, o in zip(padding, overhang, strict=True)]
    if kind == "max":  # as in MXNet, a window that lies wholly in the padding gives the least finite number
        return maximum(_padded(x, padding, after, torch.finfo(x.dtype).min), kernel, stride)
    means = mean(_padded(x, padding, after, 0), kernel, stride)
    if kind == "sum":
        return means * prod(kernel)
    counted = _padded(torch.ones_like(x[:1, :1]), padding, padding, counts_padding)
    return means / mean(_padded(counted, [0] * len(kernel), overhang, 0), kernel, stride)


def _overhang(node: Node, sizes: Sizes, kernel: Sizes, stride: Sizes, padding: Sizes) -> list[int]:
    """How far the last window reaches past the padding, on each axis."""
    convention = node.get("pooling_convention", "valid")
    if convention == "valid":
        return [0] * len(kernel)
    axes = list(zip(sizes, kernel, stride, padding, strict=True))
    if convention == "same":
        return [max(0, k - 1 - (size + 2 * p - 1) % s) for size, k, s, p in axes]
    if any(k > size + 2 * p for size, k, _, p in axes):
        raise ValueError("the window is larger than the input")
    return [(k - size - 2 * p) % s for size, k, s, p in axes]


def _padded(x: Tensor, before: Sizes, after: Sizes, value: float) -> Tensor:
    widths = [width for pair in zip(before[::-1], after[::-1], strict=True) for width in pair]
    return functional.pad(x, widths, value=float(value))


@operator("_contrib_AdaptiveAvgPooling2D")
@in_definite_layout
def adaptive_pooling(node: Node, x: Tensor) -> Tensor:
    sizes = integers(node, "output_size", (1,))
    return functional.adaptive_avg_pool2d(x, (sizes[0], sizes[-1]))


@operator("UpSampling")
@in_definite_layout
def upsampling(node: Node, *inputs: Tensor) -> Tensor:
    scale, first = node.get("scale"), inputs[0]
    if node.get("sample_type") == "bilinear":
        return functional.conv_transpose2d(first, inputs[1], None, scale, scale // 2, groups=first.shape[1])
    factors = [scale, *(first.shape[2] * scale // x.shape[2] for x in inputs[1:])]
    parts = [functional.interpolate(x, scale_factor=float(f)) for x, f in zip(inputs, factors, strict=True)]
    return reduce(torch.add, parts) if node.get("multi_input_mode") == "sum" or len(parts) == 1 else torch.cat(parts, 1)


@operator("_contrib_BilinearResize2D")
@in_definite_layout
def bilinear_resize(node: Node, x: Tensor, like: Tensor | None = None) -> Tensor:
    sizes = [_resized(node, x.shape[2], "height"), _resized(node, x.shape[3], "width")]
    corners = bool(node.get("align_corners", True))
    return functional.interpolate(x, sizes if like is None else like.shape[2:], mode="bilinear", align_corners=corners)


def _resized(node: Node, size: int, side: str) -> int:
    mode, scale = node.get("mode", "size"), node.get(f"scale_{side}")
    if mode in ("size", "like"):
        # MXNet multiplies in 32 bits, so 10 * 0.7 is 7.
        return node.get(side, 1) if scale is None else int(np.float32(scale) * np.float32(size))
    if mode == "odd_scale":
        return int(size * scale) if size % 2 == 0 else int((size - 1) * scale) + 1
    _, parity, direction = mode.split("_")
    return size if size % 2 == (parity == "odd") else size + (1 if direction == "up" else -1)
