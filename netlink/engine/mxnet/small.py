"""For small matrices, a call of oneDNN takes longer than the arithmetic. MXNet's own operators are quicker there."""

from __future__ import annotations

from math import prod

from netlink.engine.mxnet.executor import Shapes
from netlink.graph import Graph, GraphBuilder, Node, Value, rewrite

_MOST_PRODUCTS = 1 << 16  # also below the size from which OpenBLAS starts threads of its own
_MOST_NUMBERS = 1 << 11


def with_light_operators(graph: Graph, shapes: Shapes) -> Graph:
    """`shapes` are those of the nodes' first outputs, by name. Nodes that they leave out stay as they are."""

    def rule(builder: GraphBuilder, node: Node, position: int) -> Value | None:
        sources = graph.nodes[position].inputs[:1]
        given = shapes.get(graph.nodes[sources[0].node].name, ()) if sources and not sources[0].output else ()
        if len(given) != 2:
            return None
        if node.op == "FullyConnected" and prod(given) * node.get("num_hidden") <= _MOST_PRODUCTS:
            x, weights, *biases = node.inputs
            product = builder.op("dot", x, weights, transpose_b=True)
            return builder.op("broadcast_add", product, *biases) if biases else product
        if prod(given) > _MOST_NUMBERS:
            return None
        if node.op == "Activation" and node.get("act_type") == "relu":
            return builder.op("relu", *node.inputs)
        if node.op in ("softmax", "log_softmax") and node.get("temperature") is None:
            # oneDNN knows no temperature, so naming one keeps it out.
            return builder.add(node._replace(attrs={**node.attrs, "temperature": "1"}))
        return None

    return rewrite(graph, rule)
