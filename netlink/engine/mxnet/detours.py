"""Keep oneDNN's blocked layouts away from the operators that mishandle them.

MXNet skips a reshape that can be done in place, so the next oneDNN operator meets a blocked array under another shape.
It then fails or, like a softmax, takes the wrong axis.
"""

from __future__ import annotations

from netlink.graph import Graph, GraphBuilder, Node, Value, rewrite
from netlink.graph.graph import BATCH_NORMS, VARIABLE
from netlink.graph.rewrites import READ_ONLY_A_SHAPE

_BLOCKING = {"Convolution", "Deconvolution"}
_REORDERING_UP_TO_4D = {"Reshape", "reshape", "Flatten", "flatten", "expand_dims"}  # in the forward pass alone
_VIEWS = {"reshape_like", "squeeze", *_REORDERING_UP_TO_4D}
_PLAIN_ONLY = {"softmax", "log_softmax", "BlockGrad", "Cast", *_VIEWS}
# Any other operator may hand a layout on, forward or backward: if it is not oneDNN's, then by working in place.
_UNBLOCKING = {"FullyConnected", "RNN", "Pad", "SwapAxis", "transpose", "slice_axis", "sum", "mean", *_PLAIN_ONLY}


def around_faults(graph: Graph) -> Graph:
    blocked, blocked_gradient = _blocked_ranks(graph)
    has_volumes = any(isinstance(kernel := node.get("kernel"), tuple) and len(kernel) == 3 for node in graph.nodes)

    def rule(builder: GraphBuilder, node: Node, position: int) -> Value | None:
        if node.op == "Concat" and node.get("dim", 1) != 0 and position not in blocked:
            # From a first input with an axis of size 1, oneDNN may take a transposed layout for the result.
            return plain_copy(builder, builder.add(node))
        if blocked and node.op == "slice" and _cuts_channels(node):
            # oneDNN's slice fails or crashes where it cuts through a block of channels.
            return builder.add(node._replace(inputs=(plain_copy(builder, node.inputs[0]),)))
        if blocked and node.op in READ_ONLY_A_SHAPE and builder.nodes[node.inputs[-1].node].op != VARIABLE:
            # The memory of an input that nothing reads any more may by now hold a blocked array of another size.
            node = node._replace(inputs=(*node.inputs[:-1], builder.op("logical_not", node.inputs[-1])))
            if node.op not in _VIEWS:
                return builder.add(node)
        rank = blocked.get(position) or blocked_gradient.get(position)
        reshapes_inside = node.op in BATCH_NORMS and rank and (rank, node.get("axis", 1)) != (4, 1)
        if node.op not in _PLAIN_ONLY and not reshapes_inside:
            return None
        source, (x, *others) = graph.nodes[position].inputs[0].node, node.inputs
        most_rank = 4 if node.op in _REORDERING_UP_TO_4D else 0
        if (has_volumes and node.op in _VIEWS) or blocked.get(source, 0) > most_rank:
            x = plain_copy(builder, x)
        result = builder.add(node._replace(inputs=(x, *others)))
        is_view_of_variable = node.op in _VIEWS and graph.nodes[source].op == VARIABLE
        return plain_copy(builder, result) if position in blocked_gradient and not is_view_of_variable else result

    return rewrite(graph, rule)


def _blocked_ranks(graph: Graph) -> tuple[dict[int, int], dict[int, int]]:
    """The rank of each node's result that may be blocked, and of each whose gradient may be."""
    results: dict[int, int] = {}
    gradients: dict[int, int] = {}
    for position, node in enumerate(graph.nodes):
        ranks = [results[value.node] for value in node.inputs if value.node in results]
        if node.op in _BLOCKING:
            results[position] = len(node.get("kernel")) + 2
        elif node.op not in _UNBLOCKING and ranks:
            results[position] = ranks[0]
    for position, node in reversed(list(enumerate(graph.nodes))):
        if node.op in _BLOCKING or (node.op == "Pooling" and node.get("kernel")):
            gradients[node.inputs[0].node] = len(node.get("kernel")) + 2
        elif node.op not in _UNBLOCKING and position in gradients:
            gradients.update({value.node: gradients[position] for value in node.inputs})
    return results, gradients


def _cuts_channels(node: Node) -> bool:
    return any(isinstance(bounds := node.get(key), tuple) and any(bounds[1:2]) for key in ("begin", "end"))


def plain_copy(builder: GraphBuilder, value: Value) -> Value:
    """This operator is not oneDNN's and never works in place, so its result and its gradient have the plain layout."""
    return builder.op("slice_axis", value, axis=0, begin=0, end="None")
