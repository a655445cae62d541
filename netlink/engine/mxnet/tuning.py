"""Rewrites that steer a graph around MXNet's slow or missing kernels."""

from __future__ import annotations

from dataclasses import replace

from netlink.engine.mxnet import processor
from netlink.engine.mxnet.blocking import pad_channels
from netlink.engine.mxnet.detours import around_faults
from netlink.engine.mxnet.kernels import around_onednn_kernels, around_own_kernels
from netlink.engine.protocol import Program
from netlink.errors import OptionError
from netlink.graph import Graph, GraphBuilder, Node, Value, rewrite
from netlink.graph.rewrites import fold_batch_norms, pool_before_ramp

_NO_FLOAT64 = {"LRN", "InstanceNorm", "CTCLoss", "ctc_loss", "_contrib_CTCLoss", "_contrib_ctc_loss"}


def tuned(program: Program, *, training: bool = True) -> Graph:
    """Return the graph to bind in place of the program's own."""
    if program.precision == "Real64":
        _check_float64(program.graph)
    graph = pool_before_ramp(program.graph)
    graph = rewrite(graph, _global_pooling_as_mean) if training else graph
    if program.precision == "Real64":
        return around_own_kernels(graph)
    graph = around_faults(around_onednn_kernels(graph, training=training))
    return pad_channels(graph, program.values, 16 if processor.has("AVX512F") else 8)


def for_evaluation(program: Program) -> Program:
    """Return a program with the same results in evaluation, and fewer steps."""
    return replace(program, graph=fold_batch_norms(program.graph, program.arrays))


def _check_float64(graph: Graph) -> None:
    for node in graph.nodes:
        if node.op in _NO_FLOAT64:
            raise OptionError(
                f'MXNet has no 64-bit {node.op} operator. Use working_precision="Real32" or engine="torch".'
            )


def _global_pooling_as_mean(builder: GraphBuilder, node: Node, _: int) -> Value | None:
    """As Pooling, it sends itself and the layers before it to oneDNN's reference kernels in the backward pass."""
    if node.op == "Pooling" and node.get("global_pool") and node.get("pool_type") == "avg" and node.channels_first:
        return builder.op("mean", *node.inputs, name=node.name, axis=(0, 1), exclude=True, keepdims=True)
    return None
