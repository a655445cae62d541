"""Copy an imported graph into a trace."""

from __future__ import annotations

from collections.abc import Mapping
from math import prod

from netlink.data.shapes import Shape
from netlink.errors import OptionError
from netlink.graph import Node, Value
from netlink.graph.graph import BATCH_NORMS, VARIABLE
from netlink.nets.imported.fitting import Fit
from netlink.nets.imported.randomness import DRAWS, drawn, randomized_ramp
from netlink.nets.imported.stacks import layer_by_layer
from netlink.nets.operations.indices import require_indices
from netlink.nets.tracing import Scope, Tensor


def splice(scope: Scope, fit: Fit, variables: Mapping[str, Value]) -> dict[str, Tensor]:
    """Return the outputs, by port, each with the batch as its first axis."""
    symbol, trace, inputs = fit.symbol, scope.trace, set(fit.symbol.inputs.values())
    if fit.mixer is not None:
        if trace.training:
            raise OptionError(
                f"The imported net cannot be trained, since its node {fit.mixer!r} may mix the examples of a batch. "
                "Use `take` to cut it before that node."
            )
        trace.one_at_a_time = True
    copies: dict[Value, Value] = {}

    def moved(value: Value) -> Value:
        return copies.get(value) or Value(copies[Value(value.node)].node, value.output)

    for position, node in enumerate(symbol.nodes):
        sizes = fit.sizes[Value(position)]
        if node.op != VARIABLE:
            copy = node._replace(name="/".join((*scope.path, f":{node.name}")), inputs=tuple(map(moved, node.inputs)))
            if node.op == "RNN" and node.get("p") and trace.training:
                results = layer_by_layer(scope.graph, copy, fit.sizes[node.inputs[0]][-1])
            else:
                results = [_copied(scope, copy, len(sizes))]
            keeps_statistics = node.op in BATCH_NORMS and not node.get("use_global_stats")
            if keeps_statistics and scope.batch is None and prod(sizes) == sizes[node.get("axis", 1)]:
                trace.need_batch_mates.add(scope.node(copy.inputs[3]).name)
            trace.numbers += prod(sizes) if position in symbol.data_nodes else 0
        elif fit.mixer is not None and node.name in inputs:
            # Any larger batch is then an error, in an exported file too.
            results = [scope.op("Reshape", variables[node.name], shape=sizes)]
        else:
            results = [variables[node.name]]
        copies.update({Value(position, slot): result for slot, result in enumerate(results)})
    example = variables[next(iter(symbol.inputs.values()))]
    return {
        port: Tensor(_batch_first(scope, fit, head, moved(head), example), fit.example_shape(head))
        for port, head in symbol.graph.outputs.items()
    }


def _copied(scope: Scope, node: Node, rank: int) -> Value:
    graph = scope.graph
    if node.op == "_copy" or (node.op == "Dropout" and not (scope.trace.training and node.get("p", 0.5))):
        return node.inputs[0]
    if node.op in DRAWS:
        return drawn(scope, node)
    if (node.op, node.get("act_type")) == ("LeakyReLU", "rrelu"):
        return randomized_ramp(scope, node)
    if node.op == "RNN" and node.get("p"):  # the gradients of an evaluation are taken in training mode
        node = node._replace(attrs={**node.attrs, "p": "0"})
    if node.op == "SoftmaxActivation":
        # As `softmax` it is one that the losses know, and take the exact logarithm of.
        if rank == 2 or node.get("mode") == "channel":
            return graph.op("softmax", *node.inputs, name=node.name, axis=1 if rank > 2 else -1)
        flat = scope.op("softmax", scope.op("Flatten", *node.inputs), axis=-1)
        node = Node("reshape_like", node.name, {}, (flat, *node.inputs))
    if node.op == "reshape_like" and scope.node(node.inputs[0]).op == "softmax":
        # Without the copy, the losses would take it for a softmax along the new last axis.
        return graph.op("_copy", scope.op(node.op, *node.inputs, **node.attrs), name=node.name)
    if node.op == "Embedding":
        indices = node.inputs[0]
        while scope.node(indices).op in ("SwapAxis", "transpose", "Reshape", "fix"):
            indices = scope.node(indices).inputs[0]
        if scope.node(indices).op == VARIABLE:
            require_indices(scope, Tensor(indices, None), node.get("input_dim"))
    return graph.add(node)


def _batch_first(scope: Scope, fit: Fit, head: Value, value: Value, example: Value) -> Value:
    sizes, shape, place = fit.sizes[head], fit.example_shape(head), fit.places.get(head)
    if place is None:
        value = scope.op("Reshape", value, shape=(1, *shape))
        if fit.mixer is not None:
            return value
        # It does not depend on the examples, like a detector's anchors: each gets a copy.
        column = scope.op("slice_axis", scope.op("Flatten", example), axis=1, begin=0, end=1)
        zeros = scope.op("Reshape", scope.op("zeros_like", column), shape=(-1, *(1,) * len(shape)))
        return scope.op("broadcast_add", value, zeros)
    if place.axis == 0 and sizes[0] == 1:
        return value
    before = prod(sizes[: place.axis]) * place.outer
    last = scope.node(value)
    if last.op == "softmax" and last.get("axis", -1) == -1 and not last.inputs[1:] and place.axis < len(sizes) - 1:
        # The softmax stays last, where training looks for it.
        return scope.graph.add(last._replace(inputs=(_gathered(scope, last.inputs[0], before, shape),)))
    return _gathered(scope, value, before, shape)


def _gathered(scope: Scope, value: Value, before: int, shape: Shape) -> Value:
    if before > 1:
        split = scope.op("Reshape", value, shape=(before, -1, prod(shape) // before))
        value = scope.op("SwapAxis", split, dim1=0, dim2=1)
    return scope.op("Reshape", value, shape=(-1, *shape))
