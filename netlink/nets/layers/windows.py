"""Layers that slide a window over an array whose channels come first."""

from __future__ import annotations

from dataclasses import KW_ONLY
from typing import Any

from netlink.data.shapes import Shape, spell
from netlink.errors import OptionError
from netlink.graph import Value
from netlink.nets.layer import Arrays, Layer, Misfit
from netlink.nets.layers.linear import has_biases, weights_and_biases
from netlink.nets.tracing import ArraySpec, Scope, Tensor
from netlink.records import brief, one_of, whole

Sizes = tuple[int, ...]


class ConvolutionLayer(Layer):
    """Correlate with `channels` kernels. A number for `kernel`, `stride` or `padding` holds for every spatial axis.

    >>> ConvolutionLayer(20, 5).output_shape((1, 28, 28))
    (20, 24, 24)
    """

    channels: int
    kernel: Any
    _: KW_ONLY
    stride: Any = 1
    padding: Any = 0
    biases: bool = True

    def __post_init__(self) -> None:
        self.settle(channels=whole("channels", self.channels), biases=has_biases(self.biases), **_window(self))
        super().__post_init__()

    def output_shape(self, *shapes: Shape) -> Shape:
        return (self.channels, *_positions(self, shapes[0]))

    def array_specs(self, *shapes: Shape) -> dict[str, ArraySpec]:
        kernel = _geometry(self, shapes[0])["kernel"]
        return weights_and_biases((self.channels, shapes[0][0], *kernel), self.biases)

    def lower(self, scope: Scope, arrays: Arrays, *inputs: Tensor) -> Value:
        (x,) = inputs
        options = {**_geometry(self, x.sizes), "num_filter": self.channels, "no_bias": not self.biases}
        return scope.op("Convolution", x.value, *arrays.values(), **options)


class PoolingLayer(Layer):
    """Take the "Max" or the "Mean" of each window.

    >>> PoolingLayer(2, stride=2).output_shape((20, 24, 24))
    (20, 12, 12)
    """

    kernel: Any
    stride: Any = 1
    _: KW_ONLY
    padding: Any = 0
    function: str = "Max"

    def __post_init__(self) -> None:
        self.settle(function=one_of("A PoolingLayer's function", self.function, ["Max", "Mean"]), **_window(self))
        super().__post_init__()

    def output_shape(self, *shapes: Shape) -> Shape:
        geometry = _geometry(self, shapes[0])
        if any(pad > size // 2 for pad, size in zip(geometry["pad"], geometry["kernel"], strict=True)):
            raise Misfit("padding of at most half the kernel")
        return (shapes[0][0], *_positions(self, shapes[0]))

    def lower(self, scope: Scope, arrays: Arrays, *inputs: Tensor) -> Value:
        (x,) = inputs
        kind = "max" if self.function == "Max" else "avg"
        return scope.op("Pooling", x.value, pool_type=kind, **_geometry(self, x.sizes))


def _window(layer: ConvolutionLayer | PoolingLayer) -> dict[str, int | Sizes]:
    settled: dict[str, int | Sizes] = {}
    for name, least in (("kernel", 1), ("stride", 1), ("padding", 0)):
        given = getattr(layer, name)
        several = isinstance(given, (tuple, list))
        settled[name] = tuple(whole(name, size, least) for size in given) if several else whole(name, given, least)
    if len({len(sizes) for sizes in settled.values() if isinstance(sizes, tuple)}) > 1:
        raise OptionError(f"kernel, stride and padding must have the same number of axes: {brief(settled)}.")
    return settled


def _geometry(layer: ConvolutionLayer | PoolingLayer, shape: Shape) -> dict[str, Sizes]:
    given = {"kernel": layer.kernel, "stride": layer.stride, "pad": layer.padding}
    rank = next((len(sizes) for sizes in given.values() if isinstance(sizes, tuple)), len(shape) - 1)
    if rank != len(shape) - 1 or not 1 <= rank <= 3:
        axes = {1: "length", 3: "depth x height x width"}.get(rank, "height x width")
        raise Misfit(f"channels x {axes}", "Move it before the layer that flattens, or put a ReshapeLayer before it.")
    return {name: sizes if isinstance(sizes, tuple) else (sizes,) * rank for name, sizes in given.items()}


def _positions(layer: ConvolutionLayer | PoolingLayer, shape: Shape) -> Sizes:
    geometry = _geometry(layer, shape)
    sizes = tuple((n + 2 * p - k) // s + 1 for n, k, s, p in zip(shape[1:], *geometry.values(), strict=True))
    if min(sizes) < 1:
        raise Misfit(f"room for its kernel of {spell(geometry['kernel'])}", "Use a smaller kernel, or add padding.")
    return sizes
