"""Large 3 x 3 convolutions in half the multiplications, for evaluation on the CPU.

oneDNN's direct convolution runs at the processor's peak, and MXNet never asks for another. This is Winograd's F(4, 3)
along the height: six mixtures of a tile's rows are each convolved along the width alone, and four mixtures of the
results are the tile's rows of output. Every step is one that oneDNN takes in its own layout.
"""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from netlink.engine.mxnet.detours import plain_copy
from netlink.engine.mxnet.executor import Shapes
from netlink.graph import Array, Graph, GraphBuilder, Node, Value, rewrite

_ROWS = 4  # of output, in a tile
_POINTS = (0, 1, -1, 2, -2)  # and infinity
_MIXTURES = len(_POINTS) + 1
# Below these, the mixing takes longer than the multiplications that it saves.
_LEAST_CHANNELS = 128
_LEAST_SIDE = 7
_LEAST_PRODUCTS_PER_THREAD = 200_000_000


def _at_points(coefficients: int) -> Array:
    """The matrix that evaluates a polynomial at each point."""
    return np.vstack([np.vander(_POINTS, coefficients, increasing=True), np.eye(coefficients)[-1]])


def mixed_kernels(weights: Array) -> Array:
    """The weights of the six convolutions that stand for one."""
    return np.tensordot(_at_points(3).astype(np.float32), weights, (1, 2))[:, :, :, None]


def in_tiles(graph: Graph, shapes: Shapes, threads: int, kernels: Callable[[str], list[str]]) -> Graph:
    """`kernels` names the variables that hold the `mixed_kernels` of some weights, or none if those may change."""

    def rule(builder: GraphBuilder, node: Node, _: int) -> Value | None:
        if node.op != "Convolution" or not _is_plain(node):
            return None
        weights = builder.nodes[node.inputs[1].node].name
        if node.inputs[1].output or not _gains(shapes[node.name], shapes[weights][1], threads):
            return None
        names = kernels(weights)
        return _tiled(builder, node, names, shapes[weights][1], shapes[node.name][2]) if names else None

    return rewrite(graph, rule)


def _is_plain(node: Node) -> bool:
    is_dense = prod([node.get("num_group", 1), *(node.get("stride") or ()), *(node.get("dilate") or ())]) == 1
    return is_dense and node.channels_first and (node.get("kernel"), node.get("pad")) == ((3, 3), (1, 1))


def _gains(result: tuple[int, ...], inputs: int, threads: int) -> bool:
    _, outputs, *sides = result
    is_wide = all(count >= _LEAST_CHANNELS and count % 16 == 0 for count in (inputs, outputs))
    return is_wide and min(sides) >= _LEAST_SIDE and 9 * inputs * prod(result) >= _LEAST_PRODUCTS_PER_THREAD * threads


def _tiled(builder: GraphBuilder, node: Node, kernels: list[str], inputs: int, height: int) -> Value:
    op, (x, _, *biases), outputs = builder.op, node.inputs, node.get("num_filter")
    spare = -height % _ROWS

    def mixed(taps: ArrayLike, value: Value, channels: int, *biases: Value, **geometry: Any) -> Value:
        """Weighted sums of neighbouring rows, in each channel by itself."""
        column = np.reshape(taps, (-1, 1))
        arrays = builder.constant(np.tile(column, (channels, 1, 1, 1))), *biases
        geometry |= {"kernel": column.shape, "num_filter": channels, "num_group": channels, "no_bias": not biases}
        return op("Convolution", value, *arrays, **geometry)

    def product(taps: Array, kernel: str) -> Value:
        # MXNet pads both ends alike, so zeros skip what the last tile's padding adds to the first.
        rows = mixed([0] * spare + [*taps], x, inputs, stride=(_ROWS, 1), pad=(1 + spare, 0))
        weights = builder.variable(kernel)
        return op("Convolution", rows, weights, kernel=(1, 3), pad=(0, 1), num_filter=outputs, no_bias=True)

    def plus(value: Value, other: Value, times: int = 1) -> Value:
        return op("elemwise_add", value, other if times == 1 else mixed(times, other, outputs))

    mixtures = np.linalg.inv(_at_points(_MIXTURES)).T
    at_0, at_1, at_minus_1, at_2, at_minus_2, at_infinity = map(product, mixtures, kernels)
    even_1, even_2 = plus(at_1, at_minus_1), plus(at_2, at_minus_2)
    odd_1, odd_2 = plus(even_1, at_minus_1, -2), plus(even_2, at_minus_2, -2)  # oneDNN does not subtract
    rows = (
        plus(plus(even_1, even_2), at_0),
        plus(odd_1, odd_2, 2),
        plus(even_1, even_2, 4),
        plus(plus(odd_1, odd_2, 8), at_infinity),
    )
    side_by_side = plain_copy(builder, op("Concat", *rows, dim=3, num_args=_ROWS))
    # This last step drops the spare rows, returns to oneDNN's layout, and can take in a sum or a ReLU after it.
    return mixed([1] + [0] * spare, op("Reshape", side_by_side, shape=(0, 0, height + spare, -1)), outputs, *biases)
