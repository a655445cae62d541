"""Follow the batch through a graph, to prove that no example's result depends on another.

Evaluation pads, splits and reorders batches, which is right only for such a graph. Any other takes one at a time.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from math import prod
from typing import NamedTuple

from netlink.graph import Node, Value
from netlink.graph.graph import VARIABLE
from netlink.nets.imported.operators import BINARY, REDUCTIONS, UNARY, names
from netlink.nets.imported.symbol import SymbolGraph

Sizes = Mapping[Value, tuple[int, ...]]
SEVERAL = 3

_RESHAPING = names("Reshape Flatten expand_dims squeeze reshape_like")
_ANY_AXIS = UNARY | BINARY | names("LeakyReLU add_n where broadcast_like one_hot Embedding transpose SwapAxis stack")
# The attribute that says which axes an operator works along, and its default.
_ALONG = {
    **dict.fromkeys(names("softmax log_softmax softmin sort argsort topk pick LayerNorm"), ("axis", -1)),
    **dict.fromkeys(REDUCTIONS | names("cumsum reverse repeat slice_axis broadcast_axis"), ("axis", None)),
    **dict.fromkeys(names("SequenceLast SequenceMask SequenceReverse"), ("axis", 0)),
    **dict.fromkeys(names("SliceChannel _split_v2 BatchNorm"), ("axis", 1)),
    "_contrib_arange_like": ("axis", None),
    "Concat": ("dim", 1),
    "moments": ("axes", None),
    "slice_like": ("axes", None),
}
# These take the batch on axis 0, and keep its examples apart.
_BATCH_FIRST = names(
    "BilinearSampler Convolution Correlation Crop Deconvolution GridGenerator GroupNorm InstanceNorm L2Normalization "
    "LRN Pad Pooling SoftmaxActivation SpatialTransformer UpSampling _contrib_AdaptiveAvgPooling2D "
    "_contrib_BilinearResize2D _contrib_DeformableConvolution _contrib_MultiBoxDetection _contrib_box_decode "
    "_contrib_box_nms _image_normalize _image_to_tensor argmax_channel batch_dot batch_take depth_to_space "
    "space_to_depth im2col col2im"
)
# These read only the shape of their last input.
_SHAPE_READERS = names("_contrib_MultiBoxPrior _contrib_arange_like slice_like reshape_like broadcast_like")


class Place(NamedTuple):
    """The batch lies along `axis`. Other axes may have been merged in before it, which had `outer` elements."""

    axis: int = 0
    outer: int = 1


def follow_batch(symbol: SymbolGraph, one: Sizes, several: Sizes) -> dict[Value, Place] | str:
    """Where the batch lies in each value that has it; or else the name of a node that may mix examples.

    `one` and `several` are the shapes for a batch of one and of SEVERAL.
    """
    places: dict[Value, Place] = {}
    for value in sorted(one):
        if value.node not in symbol.data_nodes:
            continue
        node = symbol.nodes[value.node]
        if node.op == VARIABLE:
            places[value] = Place()
            continue
        read = node.inputs[:-1] if node.op in _SHAPE_READERS else node.inputs
        sources = [each for each in read if each in places]
        if not sources and one[value] == several[value]:
            continue
        axis = _scaled_axis(one[value], several[value])
        if axis is None or not sources:
            return node.name
        source, place = sources[0], places[sources[0]]
        if node.op in _RESHAPING:
            outer, rest = divmod(prod(one[source][: place.axis]) * place.outer, prod(one[value][:axis]))
            if rest or one[value][axis] % outer:
                return node.name
            places[value] = Place(axis, outer)
        elif all(
            (places[each].outer, one[each][places[each].axis]) == (place.outer, one[value][axis])
            and _keeps_apart(node, node.inputs.index(each), places[each].axis, len(one[each]))
            for each in sources
        ):
            places[value] = Place(axis, place.outer)
        else:
            return node.name
    return places


def _scaled_axis(one: tuple[int, ...], several: tuple[int, ...]) -> int | None:
    changed = [axis for axis, (a, b) in enumerate(zip(one, several, strict=False)) if a != b]
    is_scaled = len(one) == len(several) and len(changed) == 1 and several[changed[0]] == SEVERAL * one[changed[0]]
    return changed[0] if is_scaled else None


def _keeps_apart(node: Node, input: int, axis: int, rank: int) -> bool:
    """Whether a node treats each position along `axis` of one of its inputs by itself."""
    op = node.op
    if op == "Embedding" and input:
        return False
    if op in _ANY_AXIS or op == "broadcast_to" or (input == 1 and op.startswith("Sequence")):
        return True
    if op in _ALONG:
        given = node.get(*_ALONG[op])
        if given in (None, ()):
            return False
        along = {each % rank for each in _many(given)}
        return (axis in along) == bool(node.get("exclude"))
    if op == "slice":
        bounds = [(*_many(node.get(key, ())), *(None,) * rank)[axis] for key in ("begin", "end", "step")]
        return bounds[0] in (None, 0) and bounds[1] is None and bounds[2] in (None, 1)
    if op == "tile":
        return True  # a repeated batch axis would have changed its size
    if op == "take":
        return input == 1 or axis != node.get("axis", 0) % rank
    if op == "RNN" or "interleaved_matmul" in op:
        return axis == 1 or (op != "RNN" and input == 1 and axis == 0)
    if op == "FullyConnected":
        return not input and (axis == 0 if node.get("flatten", True) else axis < rank - 1)
    if op == "dot":
        return not input and axis < rank - 1 and not node.get("transpose_a")
    return op in _BATCH_FIRST and axis == 0 and (rank > 2 or op != "_contrib_box_nms")


def _many(given: object) -> Iterable[int]:
    return given if isinstance(given, tuple) else (given,)
