"""Evaluation on the CPU in 32 bits: keep activations in oneDNN's layout, and visit them as seldom as possible.

MXNet's own choice of what to fuse gives wrong results on real models, so the few safe cases are spelled out here.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from netlink.engine.mxnet.executor import Shapes
from netlink.graph import Array, Graph, GraphBuilder, Node, Value, rewrite

# Each binding keeps a copy of a fused convolution's weights. With more than these, the ReLU's share of time is small.
_MOST_FUSED_WEIGHTS = 1 << 18
_LARGEST_PIXEL = 255  # a larger shift, if it came after the sum, would cost too many digits

Arrays = Mapping[str, Array]
Known = Callable[[Value], Array | None]


def streamlined(graph: Graph, arrays: Arrays) -> Graph:
    """The same results in fewer or quicker steps. Arrays that are merged become constants of the new graph."""
    joined = (_joined_arrays,) * 2  # weights are padded on two axes
    for rule in (*joined, _scaling_in_weights, _shift_in_biases, _split_prelu):
        graph = _applied(rule, graph, arrays)
    return graph


def with_ramps_in_norms(graph: Graph, shapes: Shapes) -> Graph:
    """Join each batch normalization of images to the ReLU that alone reads it."""

    def rule(builder: GraphBuilder, node: Node, position: int) -> Value | None:
        if (node.op, node.get("act_type")) != ("Activation", "relu"):
            return None
        norm, source = builder.nodes[node.inputs[0].node], graph.nodes[position].inputs[0]
        if norm.op != "BatchNorm" or source.output or graph.uses[source.node] > 1:
            return None
        is_of_images = len(shapes.get(norm.name, ())) == 4 and norm.get("axis", 1) == 1
        return builder.add(norm._replace(op="_contrib_BatchNormWithReLU", name=node.name)) if is_of_images else None

    return rewrite(graph, rule)


def fused_json(graph: Graph, sizes: Mapping[str, int]) -> str:
    """The graph's text, with each convolution and the steps that alone read it as one oneDNN primitive.

    `sizes` are those of the arrays that never change.
    """
    content = json.loads(graph.to_json())
    sole_readers = {v.node: at for at, node in enumerate(graph.nodes) for v in node.inputs if graph.uses[v.node] == 1}
    for position, node in enumerate(graph.nodes):
        if node.op != "Convolution" or len(node.get("kernel")) != 2 or not node.channels_first:
            continue
        names = [graph.nodes[value.node].name for value in node.inputs[1:]]
        steps, options = _followers(graph, sole_readers, position)
        if not steps or not all(name in sizes for name in names):
            continue
        # MXNet's own `clip` leaves oneDNN's layout, which costs more than the convolution.
        if graph.nodes[steps[0]].op == "clip" or sizes[names[0]] <= _MOST_FUSED_WEIGHTS:
            # This leaves the nodes before the last unread. Of two convolutions that meet in a sum, the later takes it.
            content["nodes"][steps[-1]].update(_primitive(graph, [position, *steps]), attrs=options)
    return json.dumps(content, ensure_ascii=False)


def _followers(graph: Graph, sole_readers: Mapping[int, int], position: int) -> tuple[list[int], dict[str, str]]:
    """The nodes that can join a convolution, and the primitive's options: an activation, or a sum and perhaps one."""
    if (first := sole_readers.get(position)) is None:
        return [], {}
    if _is_fusable(graph.nodes[first]):
        return [first], {"with_act": "true"}
    if graph.nodes[first].op != "elemwise_add":
        return [], {}
    if (second := sole_readers.get(first)) is None or not _is_fusable(graph.nodes[second]):
        return [first], {"with_sum": "true"}
    return [first, second], {"with_sum": "true", "with_postsum_act": "true"}


def _primitive(graph: Graph, chain: list[int]) -> dict[str, object]:
    """The entry of a symbol file that stands for nodes of which each reads the one before."""
    inner, inputs = GraphBuilder(), list[Value]()
    result: tuple[Value, ...] = ()
    for node in (graph.nodes[position] for position in chain):
        others = [value for value in node.inputs if value.node not in chain]
        variables = [inner.variable(f"input{slot}") for slot, _ in enumerate(others, len(inputs))]
        result = (inner.add(node._replace(inputs=(*result, *variables))),)
        inputs += others
    subgraph = json.loads(inner.build({"result": result[0]}).to_json())
    return {"op": "_sg_mkldnn_conv", "inputs": [[*value, 0] for value in inputs], "subgraphs": [subgraph]}


def _is_fusable(node: Node) -> bool:
    if node.op == "clip":
        return node.get("a_min") == 0 and 0 < node.get("a_max") < np.inf
    kind = node.get("act_type", "leaky")
    return (node.op, kind) in (("Activation", "relu"), ("LeakyReLU", "leaky"))


def _applied(rule: Callable[[GraphBuilder, Node, Known], Value | None], graph: Graph, arrays: Arrays) -> Graph:
    values = {**arrays, **graph.constants}

    def known(builder: GraphBuilder, value: Value) -> Array | None:
        source = builder.nodes[value.node]
        return np.zeros(source.get("shape"), np.float32) if source.op == "_zeros" else values.get(source.name)

    return rewrite(graph, lambda builder, node, _: rule(builder, node, partial(known, builder)))


def _joined_arrays(builder: GraphBuilder, node: Node, known: Known) -> Value | None:
    """Weights that are padded in the graph would be padded and reordered again for each batch."""
    parts = [part for part in map(known, node.inputs) if part is not None] if node.op == "Concat" else []
    if not parts or len(parts) < len(node.inputs):
        return None
    return builder.constant(np.concatenate(parts, node.get("dim", 1)))


def _scaling_in_weights(builder: GraphBuilder, node: Node, known: Known) -> Value | None:
    """Merge the scaling of pixels into the convolution that reads them."""
    if node.op != "Convolution" or (weights := known(node.inputs[1])) is None:
        return None
    data, factor = node.inputs[0], 1.0
    while (before := builder.nodes[data.node]).op in ("_mul_scalar", "_div_scalar") and before.get("scalar"):
        data, factor = before.inputs[0], factor * before.get("scalar") ** (1 if before.op == "_mul_scalar" else -1)
    if factor == 1 or not 1e-6 < abs(factor) < 1e6:
        return None
    return builder.add(node._replace(inputs=(data, builder.constant(weights * factor), *node.inputs[2:])))


def _shift_in_biases(builder: GraphBuilder, node: Node, known: Known) -> Value | None:
    """Merge the centring of pixels into the convolution that reads them, unless it pads them."""
    if node.op != "Convolution" or any(node.get("pad") or ()):
        return None
    before, arrays = builder.nodes[node.inputs[0].node], [known(value) for value in node.inputs[1:]]
    sign = {"_plus_scalar": 1, "_minus_scalar": -1}.get(before.op)
    fixed = [array for array in arrays if array is not None]
    if not sign or len(fixed) < len(arrays) or not abs(before.get("scalar")) <= _LARGEST_PIXEL:
        return None
    weights, *biases = (array.astype(np.float64) for array in fixed)
    shifted = builder.constant(sum(biases) + sign * before.get("scalar") * weights.reshape(len(weights), -1).sum(1))
    inputs = (before.inputs[0], node.inputs[1], shifted)
    return builder.add(node._replace(attrs={**node.attrs, "no_bias": "False"}, inputs=inputs))


def _split_prelu(builder: GraphBuilder, node: Node, known: Known) -> Value | None:
    """MXNet's PReLU takes longer than the convolution before it. It is `a x + (1 - a) relu(x)`, all in oneDNN."""
    if node.op != "LeakyReLU" or node.get("act_type") != "prelu" or (slopes := known(node.inputs[1])) is None:
        return None
    x = node.inputs[0]
    if slopes.size == 1:
        return builder.op("LeakyReLU", x, act_type="leaky", slope=slopes.item())
    before = builder.nodes[x.node]
    if before.op != "Convolution" or len(before.get("kernel")) != 2 or slopes.shape != (before.get("num_filter"),):
        return None

    def scaled(value: Value, factors: Array) -> Value:
        parts = map(builder.constant, (factors, 0 * factors, 0 * factors, np.full_like(factors, 0.75)))
        return builder.op("BatchNorm", value, *parts, eps=0.25, fix_gamma=False, use_global_stats=True)

    return builder.op(
        "elemwise_add", scaled(x, slopes), scaled(builder.op("Activation", x, act_type="relu"), 1 - slopes)
    )
