"""Rewrites that hold for every engine."""

from __future__ import annotations

from collections.abc import Container

from netlink.graph.builder import GraphBuilder, rewrite
from netlink.graph.graph import BATCH_NORMS, Graph, Node, Value


def freeze_statistics(graph: Graph, frozen: Container[str]) -> Graph:
    """Make batch normalizations whose moving statistics are in `frozen` use them, and leave them as they are."""

    def rule(builder: GraphBuilder, node: Node, _: int) -> Value | None:
        if node.op in BATCH_NORMS and builder.nodes[node.inputs[3].node].name in frozen:
            return builder.add(node._replace(attrs={**node.attrs, "use_global_stats": "True"}))
        return None

    return rewrite(graph, rule)


def as_in_evaluation(graph: Graph) -> Graph:
    """Return a graph that gives this one's evaluation results in training mode, where gradients can be taken."""
    without_dropout = rewrite(graph, lambda builder, node, _: node.inputs[0] if node.op == "Dropout" else None)
    return freeze_statistics(without_dropout, graph.statistics)


def uses_batch_statistics(graph: Graph) -> bool:
    """Whether an example's result in training depends on its batch mates."""
    return any(node.op in BATCH_NORMS and not node.get("use_global_stats", False) for node in graph.nodes)


def pool_before_ramp(graph: Graph) -> Graph:
    """Swap ReLU and a maximum pooling after it: the result is the same, and the ReLU has fewer numbers to visit."""

    def rule(builder: GraphBuilder, node: Node, position: int) -> Value | None:
        if node.op != "Pooling" or node.get("pool_type", "max") != "max":
            return None
        ramp = builder.nodes[node.inputs[0].node]
        if ramp.get("act_type") != "relu" or graph.uses[graph.nodes[position].inputs[0].node] > 1:
            return None
        return builder.add(ramp._replace(inputs=(builder.add(node._replace(inputs=ramp.inputs)),)))

    return rewrite(graph, rule)
