"""Convolution, deconvolution and pooling."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import KW_ONLY
from math import inf, prod
from typing import Any

import numpy as np

from netlink.data.shapes import VARYING, Shape
from netlink.errors import OptionError
from netlink.graph import Value
from netlink.nets.layer import Arrays, Misfit
from netlink.nets.layers.linear import weights_and_biases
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
    biases: Any = True
    interleaving: bool = False

    extra_options = ("weights", "biases")

    def __post_init__(self) -> None:
        channels, groups = whole("channels", self.channels), whole("groups", self.groups)
        if channels % groups:
            raise OptionError(f"{channels} channels cannot be split into {groups} groups.")
        self.settle(channels=channels, groups=groups, biases=bool(self.biases))
        super().__post_init__()

    def window(self, shape: Shape) -> Window:
        window = super().window(shape)
        if window.channels % self.groups:
            raise Misfit(f"channels that can be split into {self.groups} groups")
        return window

    def convolved(self, scope: Scope, x: Value, arrays: Iterable[Value], **attrs: Any) -> Value:
        return scope.op("Convolution", x, *arrays, **attrs, num_group=self.groups, no_bias=not self.biases)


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
        geometry = {"kernel": window.kernel, "stride": window.stride, "pad": window.even_padding}
        value = self.convolved(
            scope, value, arrays.values(), **geometry, dilate=window.dilation, num_filter=self.channels
        )
        return Tensor(value, (self.channels, *positions))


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
        """MXNet's own operator fails or crashes for many shapes, such as one output channel.

        So a convolution computes a channel for each phase of the stride, and the phases are then interleaved.
        """
        if VARYING in window.sizes:
            raise Misfit("an array of a fixed shape")
        strides, (before, after) = np.array(window.stride), np.transpose(window.padding)
        ends = (np.array(window.sizes) - 1) * strides + window.spans - after
        if (ends <= before).any():
            raise Misfit("an array of which something is left after its padding is cut")
        kernel = -(-np.array(window.spans) // strides)
        phases, positions = prod(window.stride), (window.sizes + kernel - 1).tolist()
        weights = self._by_phase(scope, arrays["weights"], window, kernel.tolist())
        biases = [scope.op("repeat", arrays["biases"], repeats=phases, axis=0)] if self.biases else []
        geometry = {"kernel": kernel.tolist(), "pad": (kernel - 1).tolist(), "num_filter": self.channels * phases}
        value = self.convolved(scope, x.value, [weights, *biases], **geometry)
        for axis, stride in reversed(list(enumerate(window.stride))):
            if stride > 1:
                parts = (-1, stride, prod(positions[: axis + 1]), prod(positions[axis + 1 :]))
                value = scope.op("transpose", scope.op("Reshape", value, shape=parts), axes=(0, 2, 1, 3))
                positions[axis] *= stride
        value = scope.op("Reshape", value, shape=(-1, self.channels, *positions))
        if before.any() or ends.tolist() != positions:
            value = scope.op("slice", value, begin=(0, 0, *before.tolist()), end=(None, None, *ends.tolist()))
        return Tensor(value, (self.channels, *(ends - before).tolist()))

    def _by_phase(self, scope: Scope, weights: Value, window: Window, kernel: list[int]) -> Value:
        """The weights of that convolution."""
        taps = prod(window.kernel)
        offsets = np.indices(window.kernel).reshape(-1, taps) * np.array(window.dilation)[:, None]
        steps, phase = np.divmod(offsets, np.array(window.stride)[:, None])
        places = np.zeros((*window.stride, *kernel, taps), np.float32)
        places[(*phase, *(-1 - steps), np.arange(taps))] = 1
        rows, matrix = scope.op("Reshape", weights, shape=(-1, taps)), scope.graph.constant(places.reshape(-1, taps))
        placed = scope.op("FullyConnected", rows, matrix, num_hidden=places.size // taps, no_bias=True)
        inputs = window.channels // self.groups
        grouped = scope.op("Reshape", placed, shape=(self.groups, inputs, -1, prod(kernel)))
        return scope.op("Reshape", scope.op("transpose", grouped, axes=(0, 2, 1, 3)), shape=(-1, inputs, *kernel))


class PoolingLayer(WindowLayer):
    """Take the "Max", "Mean" or "Total" of each window. Padding counts as zeros, except for the maximum.

    >>> PoolingLayer(2, stride=2).output_shape((20, 24, 24))
    (20, 12, 12)
    """

    kernel: Any
    stride: Any = 1
    _: KW_ONLY
    padding: Any = 0
    function: Any = "Max"
    interleaving: bool = False

    def __post_init__(self) -> None:
        name = getattr(self.function, "__name__", self.function)  # such as np.mean, or max
        name = "Total" if name == "sum" else name
        self.settle(function=one_of("A PoolingLayer's function", name, ["Max", "Mean", "Total"]))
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
