"""Evaluation on the CPU in 32 bits: keep activations in oneDNN's layout, and visit them as seldom as possible.

MXNet's own choice of what to fuse gives wrong results on real models, so the few safe cases are spelled out here.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from netlink.graph import Array, Graph, GraphBuilder, Node, Value, rewrite

# Each binding keeps a copy of a fused convolution's weights. With more than these, the ReLU's share of time is small.
_MOST_FUSED_WEIGHTS = 1 << 17

Arrays = Mapping[str, Array]
Known = Callable[[Value], Array | None]


def streamlined(graph: Graph, arrays: Arrays) -> Graph:
    """The same results in fewer or quicker steps. Arrays that are merged become constants of the new graph."""
    for rule in (_joined_arrays, _joined_arrays, _scaling_in_weights, _split_prelu):  # weights are padded on two axes
        graph = _applied(rule, graph, arrays)
    return graph


def fused_json(graph: Graph, sizes: Mapping[str, int]) -> str:
    """The graph's text, with each convolution and the activation that alone reads it as one oneDNN primitive.

    `sizes` are those of the arrays that never change.
    """
    content = json.loads(graph.to_json())
    entries = content["nodes"]
    for position, node in enumerate(graph.nodes):
        if not _is_fusable(node) or graph.uses[source := node.inputs[0].node] > 1:
            continue
        before = graph.nodes[source]
        names = [graph.nodes[value.node].name for value in before.inputs[1:]]
        if before.op != "Convolution" or len(before.get("kernel")) != 2 or before.get("layout", "NCHW") != "NCHW":
            continue
        # MXNet's own `clip` leaves oneDNN's layout, which costs more than the convolution.
        if not all(name in sizes for name in names) or (node.op != "clip" and sizes[names[0]] > _MOST_FUSED_WEIGHTS):
            continue
        inner = GraphBuilder()
        inputs = tuple(inner.variable(f"input{slot}") for slot in range(len(before.inputs)))
        result = inner.add(node._replace(inputs=(inner.add(before._replace(inputs=inputs)),)))
        entries[position].update(
            op="_sg_mkldnn_conv",
            attrs={"with_act": "true"},
            inputs=entries[source]["inputs"],  # which leaves the convolution's own node unread
            subgraphs=[json.loads(inner.build({"result": result}).to_json())],
        )
    return json.dumps(content, ensure_ascii=False)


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
