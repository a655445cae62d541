"""Rewrites that hold for every engine."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Mapping

import numpy as np

from netlink.graph.builder import GraphBuilder, rewrite
from netlink.graph.graph import BATCH_NORMS, Array, Graph, Node, Value

READ_ONLY_A_SHAPE = {"reshape_like", "zeros_like", "ones_like"}  # of their last input
_NAMING_THEIR_TYPE = {"Cast", "one_hot", "topk", "argsort"}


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


def computed_in(builder: GraphBuilder, node: Node, dtype: str) -> Value:
    """Add a node of a 32-bit graph so that it alone computes in another type."""
    inputs = tuple(builder.op("Cast", value, dtype=dtype) for value in node.inputs)
    return builder.op("Cast", builder.add(node._replace(inputs=inputs)), dtype="float32")


def all_in_float64(graph: Graph) -> Graph:
    """For a graph whose variables have 64 bits: tell the operators that do not take their type from an input."""

    def rule(builder: GraphBuilder, node: Node, _: int) -> Value | None:
        if (not node.inputs or node.op in _NAMING_THEIR_TYPE) and node.get("dtype") in (None, "float32"):
            return builder.add(node._replace(attrs={**node.attrs, "dtype": "float64"}))
        return None

    return rewrite(graph, rule)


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


def with_right_gradients(graph: Graph) -> Graph:
    """Replace the operators whose gradients MXNet gets wrong."""
    shape_uses = Counter(node.inputs[-1].node for node in graph.nodes if node.op in READ_ONLY_A_SHAPE)

    def rule(builder: GraphBuilder, node: Node, position: int) -> Value | None:
        if node.op in READ_ONLY_A_SHAPE:
            # MXNet skips an operator whose numbers nothing reads, yet runs its backward pass, on unset memory.
            source, (*others, model) = graph.nodes[position].inputs[-1].node, node.inputs
            if graph.nodes[source].inputs and shape_uses[source] == graph.uses[source]:
                return builder.add(node._replace(inputs=(*others, builder.op("negative", model))))
        if node.op == "SequenceLast" and not node.get("use_sequence_length"):  # it reads unset memory as the lengths
            axis = node.get("axis", 0)
            last = builder.op("slice_axis", node.inputs[0], axis=axis, begin=-1, end="None")
            return builder.op("squeeze", last, name=node.name, axis=axis)
        if node.op in ("max", "min", "max_axis", "min_axis"):
            return _extreme(builder, node)
        if node.op in ("prod", "nanprod"):
            return _product(builder, node)
        if node.op == "LeakyReLU" and node.get("act_type") == "prelu":
            return _parametric_ramp(builder, node)
        if node.op != "LeakyReLU" or node.get("act_type") != "selu":
            return None
        unscaled = builder.op("LeakyReLU", *node.inputs, act_type="elu", slope=1.6732632423543772)
        return builder.op("_mul_scalar", unscaled, name=node.name, scalar=1.0507009873554805)

    return rewrite(graph, rule)


def _parametric_ramp(builder: GraphBuilder, node: Node) -> Value:
    """MXNet writes the input's gradient over the one that it was given, and then reads that for the slopes'.

    So here the operator only spreads the slopes, over an array that gets no gradient.
    """
    op, (x, slopes) = builder.op, node.inputs
    negated = builder.add(node._replace(inputs=(op("negative", op("ones_like", x)), slopes)))
    return op("elemwise_sub", op("relu", x), op("elemwise_mul", op("_minimum_scalar", x, scalar=0), negated))


def _extreme(builder: GraphBuilder, node: Node) -> Value:
    """MXNet gives each of several equal extremes the whole gradient, which is too much if they are copies of one."""
    op, (x,) = builder.op, node.inputs
    keeping = node._replace(attrs={**node.attrs, "keepdims": "True"})
    is_extreme = op("broadcast_equal", x, builder.add(keeping))
    counts = builder.add(keeping._replace(op="sum", inputs=(is_extreme,)))
    shares = op("broadcast_div", op("where", is_extreme, x, op("zeros_like", x)), counts)
    return builder.add(node._replace(op="sum", inputs=(shares,)))


def _product(builder: GraphBuilder, node: Node) -> Value:
    """MXNet's slope is the product divided by each factor, which is NaN at a zero."""
    op, (x,) = builder.op, node.inputs
    is_zero = op("_equal_scalar", x, scalar=0)
    zeros, the_zero, others = (
        builder.add(node._replace(op=reduction, inputs=(value,)))
        for reduction, value in (
            ("sum", is_zero),
            ("sum", op("where", is_zero, x, op("zeros_like", x))),
            (node.op, op("elemwise_add", x, is_zero)),
        )
    )
    factor = op("where", op("_equal_scalar", zeros, scalar=1), the_zero, op("_equal_scalar", zeros, scalar=0))
    return op("elemwise_mul", others, factor)


def fold_batch_norms(graph: Graph, arrays: Mapping[str, Array]) -> Graph:
    """For evaluation, merge each batch normalization into the convolution or linear map that only it reads.

    The merged arrays become constants of the new graph.
    """
    values = {**arrays, **graph.constants}

    def rule(builder: GraphBuilder, node: Node, position: int) -> Value | None:
        if node.op != "BatchNorm" or node.get("axis", 1) != 1 or node.get("output_mean_var"):
            return None
        before = builder.nodes[node.inputs[0].node]
        is_convolution = before.op == "Convolution" and before.channels_first
        if not (is_convolution or (before.op == "FullyConnected" and before.get("flatten", True))):
            return None
        names = [builder.nodes[value.node].name for value in (*node.inputs[1:], *before.inputs[1:])]
        if graph.uses[graph.nodes[position].inputs[0].node] > 1 or not all(name in values for name in names):
            return None
        scaling, shift, mean, variance, weights, *biases = (values[name].astype(np.float64) for name in names)
        factor = (1 if node.get("fix_gamma", True) else scaling) / np.sqrt(variance + node.get("eps", 1e-3))
        merged = (weights.T * factor).T, (sum(biases) - mean) * factor + shift
        inputs = (before.inputs[0], *map(builder.constant, merged))
        return builder.add(before._replace(attrs={**before.attrs, "no_bias": "False"}, inputs=inputs))

    return rewrite(graph, rule)
