"""The graph that MXNet binds, which differs between the CPU and a GPU."""

from __future__ import annotations

from dataclasses import replace

from netlink.engine.mxnet.library import CPU, Context
from netlink.engine.mxnet.tuning import tuned
from netlink.engine.protocol import Program
from netlink.graph import Graph, GraphBuilder, Node, Value, rewrite
from netlink.graph.rewrites import all_in_float64, computed_in, pool_before_ramp

_PRODUCTS = {"FullyConnected", "Convolution", "Deconvolution"}


def graph_for(context: Context, program: Program, *, training: bool = True) -> Graph:
    if program.precision == "Real64":
        program = replace(program, graph=all_in_float64(program.graph))
    return tuned(program, training=training) if context.kind == CPU.kind else card_graph(program)


def card_graph(program: Program) -> Graph:
    graph = rewrite(pool_before_ramp(program.graph), _biased_variance)
    return rewrite(graph, _product_in_half) if program.precision == "Mixed" else graph


def _biased_variance(builder: GraphBuilder, node: Node, _: int) -> Value | None:
    """cuDNN keeps an unbiased moving variance, which would make another net than the CPU does."""
    if node.op == "BatchNorm":
        return builder.add(node._replace(attrs={**node.attrs, "cudnn_off": "True"}))
    return None


def _product_in_half(builder: GraphBuilder, node: Node, _: int) -> Value | None:
    """Only products have tensor cores to gain from. Arrays, sums, statistics and losses stay in 32 bits."""
    return computed_in(builder, node, "float16") if node.op in _PRODUCTS else None
