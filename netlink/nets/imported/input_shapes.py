"""MXNet's files hold no input shape, but the first layers tell its rank and often its channels."""

from __future__ import annotations

from math import prod

from netlink.data.shapes import Shape
from netlink.graph import Node
from netlink.nets.imported.operators import BINARY, UNARY, names
from netlink.nets.imported.symbol import SymbolGraph

_KEEP_SHAPE = UNARY | BINARY | names("BatchNorm InstanceNorm LayerNorm LeakyReLU L2Normalization LRN _image_normalize")
_KEEP_CHANNELS = names("Pad Pooling Crop UpSampling _contrib_BilinearResize2D _contrib_AdaptiveAvgPooling2D")


def inferred_inputs(symbol: SymbolGraph) -> dict[str, Shape]:
    """By port, what can be told. None is any size; a vector of known size may also be an array of as many numbers."""
    needs: dict[int, Shape] = {}  # with the batch axis
    for position in sorted(symbol.data_nodes, reverse=True):
        node = symbol.nodes[position]
        if node.inputs and (shape := _needed(symbol, node, needs.get(position))):
            for value in node.inputs if node.op in BINARY or node.op == "Concat" else node.inputs[:1]:
                if value.node in symbol.data_nodes and len(shape) >= len(needs.get(value.node, ())):
                    needs[value.node] = shape
    positions = {node.name: position for position, node in enumerate(symbol.nodes)}
    shapes = {}
    for port, name in symbol.inputs.items():
        shape, hint = needs.get(positions[name]), symbol.nodes[positions[name]].get("__shape__")
        if hint and not (shape and len(shape) == len(hint) > 2):
            shape = tuple(size or None for size in hint)
        if shape:
            shapes[port] = shape[1:]
    return shapes


def _needed(symbol: SymbolGraph, node: Node, result: Shape | None) -> Shape | None:
    """What a node needs of its first input, given what is needed of its result."""
    op = node.op
    weights = symbol.array_shapes.get(symbol.nodes[node.inputs[1].node].name, ()) if node.inputs[1:] else ()
    if op in ("Convolution", "Deconvolution") and len(weights) > 2:
        groups, spatial = node.get("num_group", 1), (None,) * (len(weights) - 2)
        if not node.channels_first:
            return (None, *spatial, None)
        return (None, weights[1] * groups if op == "Convolution" else weights[0], *spatial)
    if op == "FullyConnected" and len(weights) == 2:
        return (None, weights[1]) if node.get("flatten", True) or not result else (*result[:-1], weights[1])
    if op == "RNN":
        return (None, None, None)
    if op == "Embedding":
        return (None,) * (len(result) - 1 if result and len(result) > 2 else 2)
    if op == "Reshape":
        sizes = node.get("shape", ())[1:]
        if sizes and min(sizes) > 0 and not node.get("reverse"):
            return (None, prod(sizes))
        return result if sizes == (-1,) and node.get("shape")[0] == 0 else None
    if result is None:
        return None
    if op in _KEEP_SHAPE or op == "Flatten":
        return result if not op.startswith("broadcast") or len(result) > 2 else (None, None)
    if op in _KEEP_CHANNELS:
        return result if len(result) > 2 else (None,) * (2 + len(node.get("kernel") or (1, 1)))
    return _rearranged(node, result)


def _rearranged(node: Node, result: Shape) -> Shape | None:
    order = list(range(len(result)))
    if node.op == "transpose":
        order = [axis % len(result) for axis in node.get("axes") or reversed(order)]
    elif node.op == "SwapAxis":
        one, other = node.get("dim1", 0), node.get("dim2", 0)
        if max(one, other) >= len(order):
            return None
        order[one], order[other] = order[other], order[one]
    elif node.op == "_image_to_tensor":
        order = [0, 3, 1, 2]
    elif node.op in ("SliceChannel", "slice", "slice_axis", "Concat", "reverse", "expand_dims"):
        extra = bool(node.get("squeeze_axis")) - (node.op == "expand_dims")
        return (None,) * (len(result) + extra)
    else:
        return None
    is_permutation = sorted(order) == list(range(len(result)))
    return tuple(result[order.index(axis)] for axis in range(len(result))) if is_permutation else None
