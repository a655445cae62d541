"""Convolution, deconvolution and pooling."""

from __future__ import annotations

from dataclasses import KW_ONLY
from math import inf, prod
from typing import Any

from netlink.data.shapes import VARYING, Shape
from netlink.errors import OptionError
from netlink.graph import Value
from netlink.nets.layer import Arrays, Misfit
from netlink.nets.layers.linear import has_biases, weights_and_biases
from netlink.nets.layers.windows import Window, WindowLayer
from netlink.nets.tracing import ArraySpec, Scope, Tensor
from netlink.records import one_of, whole


class KernelLayer(WindowLayer):
    """With `groups`, the channels are split into that many parts, each with kernels of its own."""

    channels: int
    kernel: Any
    _: KW_ONLY
    stride: Any = 1
    padding: Any = 0
    dilation: Any = 1
    groups: int = 1
    biases: bool = True
    interleaving: bool = False

    def __post_init__(self) -> None:
        channels, groups = whole("channels", self.channels), whole("groups", self.groups)
        if channels % groups:
            raise OptionError(f"{channels} channels cannot be split into {groups} groups.")
        self.settle(channels=channels, groups=groups, biases=has_biases(self.biases))
        super().__post_init__()

    def window(self, shape: Shape) -> Window:
        window = super().window(shape)
        if window.channels % self.groups:
            raise Misfit(f"channels that can be split into {self.groups} groups")
        return window

    def operator(self, scope: Scope, op: str, x: Value, arrays: Arrays, window: Window) -> Value:
        geometry = {"kernel": window.kernel, "stride": window.stride, "pad": window.even_padding}
        options = {"num_filter": self.channels, "num_group": self.groups, "no_bias": not self.biases}
        return scope.op(op, x, *arrays.values(), **geometry, dilate=window.dilation, **options)


class ConvolutionLayer(KernelLayer):
    """Correlate with `channels` kernels. Weights are (channels, input channels / groups, *kernel).

    >>> ConvolutionLayer(20, 5).output_shape((1, 28, 28))
    (20, 24, 24)
    >>> ConvolutionLayer(20, 5, padding="Same", interleaving=True).output_shape(("Varying", 8))
    ('Varying', 20)
    """

    def array_specs(self, *shapes: Shape) -> dict[str, ArraySpec]:
        window = self.window(shapes[0])
        return weights_and_biases((self.channels, window.channels // self.groups, *window.kernel), self.biases)

    def slide(self, scope: Scope, arrays: Arrays, x: Tensor, window: Window) -> Tensor:
        value, positions = self.extended(scope, x, window)
        return Tensor(self.operator(scope, "Convolution", value, arrays, window), (self.channels, *positions))


class DeconvolutionLayer(KernelLayer):
    """The transpose of a convolution. `padding` is cut from the result, and "Same" multiplies each size by the stride.

    Weights are (input channels, channels / groups, *kernel).

    >>> DeconvolutionLayer(8, 4, stride=2, padding="Same").output_shape((16, 7, 7))
    (8, 14, 14)
    """

    def array_specs(self, *shapes: Shape) -> dict[str, ArraySpec]:
        window = self.window(shapes[0])
        fan_in = max(1, window.channels // self.groups * prod(window.kernel) // prod(window.stride))
        weights = ArraySpec((window.channels, self.channels // self.groups, *window.kernel), fan_in)
        return {"weights": weights, **({"biases": ArraySpec((self.channels,))} if self.biases else {})}

    def same(self, window: Window) -> list[int]:
        totals = [span - stride for span, stride in zip(window.spans, window.stride, strict=True)]
        if min(totals) < 0:
            raise Misfit('a kernel at least as large as its stride, for padding="Same"')
        return totals

    def slide(self, scope: Scope, arrays: Arrays, x: Tensor, window: Window) -> Tensor:
        if VARYING in window.sizes:
            raise Misfit("an array of a fixed shape")
        value, sizes = self.operator(scope, "Deconvolution", x.value, arrays, window), []
        for axis, (size, span, stride, (before, after)) in enumerate(
            zip(window.sizes, window.spans, window.stride, window.padding, strict=True), 2
        ):
            sizes.append((size - 1) * stride + span - before - after)
            if sizes[-1] < 1:
                raise Misfit("an array of which something is left after its padding is cut")
            if before != after:
                value = scope.op("slice_axis", value, axis=axis, begin=before, end=before + sizes[-1])
        return Tensor(value, (self.channels, *sizes))


class PoolingLayer(WindowLayer):
    """Take the "Max", "Mean" or "Total" of each window. Padding counts as zeros, except for the maximum.

    >>> PoolingLayer(2, stride=2).output_shape((20, 24, 24))
    (20, 12, 12)
    """

    kernel: Any
    stride: Any = 1
    _: KW_ONLY
    padding: Any = 0
    function: str = "Max"
    interleaving: bool = False

    def __post_init__(self) -> None:
        self.settle(function=one_of("A PoolingLayer's function", self.function, ["Max", "Mean", "Total"]))
        super().__post_init__()

    @property
    def outside(self) -> float:
        return -inf if self.function == "Max" else 0

    def slide(self, scope: Scope, arrays: Arrays, x: Tensor, window: Window) -> Tensor:
        if any(max(ends) > size // 2 for ends, size in zip(window.padding, window.kernel, strict=True)):
            raise Misfit("padding of at most half the kernel")
        value, positions = self.extended(scope, x, window)
        geometry = {"kernel": window.kernel, "stride": window.stride, "pad": window.even_padding}
        value = scope.op("Pooling", value, pool_type="max" if self.function == "Max" else "avg", **geometry)
        if self.function == "Total":
            value = scope.op("_mul_scalar", value, scalar=prod(window.kernel))
        return Tensor(value, (window.channels, *positions))
