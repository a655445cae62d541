"""Keep oneDNN's blocked layouts away from the operators that mishandle them.

MXNet skips a reshape that can be done in place, so the next oneDNN operator meets a blocked array under another shape.
It then fails or, like a softmax, takes the wrong axis.
"""

from __future__ import annotations

from netlink.graph import Graph, GraphBuilder, Node, Value, rewrite
from netlink.graph.graph import BATCH_NORMS, VARIABLE

_BLOCKING = {"Convolution", "Deconvolution"}
_KEEPING = {"Activation", "LeakyReLU", "Pooling", "LRN", "Concat", "elemwise_add", "add_n", "slice", *BATCH_NORMS}
_REORDERING_UP_TO_4D = {"Reshape", "reshape", "Flatten", "flatten", "expand_dims"}  # in the forward pass alone
_VIEWS = {"reshape_like", "squeeze", *_REORDERING_UP_TO_4D}


def around_faults(graph: Graph) -> Graph:
    blocked: dict[int, int] = {}  # the rank of each result that may be blocked
    for position, node in enumerate(graph.nodes):
        ranks = [blocked[value.node] for value in node.inputs if value.node in blocked]
        if node.op in _BLOCKING:
            blocked[position] = len(node.get("kernel")) + 2
        elif node.op in _KEEPING and ranks:
            blocked[position] = ranks[0]
    blocked_gradient: set[int] = set()
    for position, node in reversed(list(enumerate(graph.nodes))):
        if node.op in _BLOCKING:
            blocked_gradient.add(node.inputs[0].node)
        elif node.op in _KEEPING and position in blocked_gradient:
            blocked_gradient.update(value.node for value in node.inputs)

    has_volumes = any(isinstance(kernel := node.get("kernel"), tuple) and len(kernel) == 3 for node in graph.nodes)

    def rule(builder: GraphBuilder, node: Node, position: int) -> Value | None:
        if node.op == "Concat" and node.get("dim", 1) != 0 and position not in blocked:
            # From a first input with an axis of size 1, oneDNN may take a transposed layout for the result.
            return _plain_copy(builder, builder.add(node))
        if blocked and node.op == "slice" and _cuts_channels(node):
            # oneDNN's slice fails or crashes where it cuts through a block of channels.
            return builder.add(node._replace(inputs=(_plain_copy(builder, node.inputs[0]),)))
        if node.op not in _VIEWS:
            return None
        source, (x, *others) = graph.nodes[position].inputs[0].node, node.inputs
        if has_volumes or blocked.get(source, 0) > (4 if node.op in _REORDERING_UP_TO_4D else 0):
            x = _plain_copy(builder, x)
        view = builder.add(node._replace(inputs=(x, *others)))
        needs_plain_gradient = position in blocked_gradient and graph.nodes[source].op != VARIABLE
        return _plain_copy(builder, view) if needs_plain_gradient else view

    return rewrite(graph, rule)


def _cuts_channels(node: Node) -> bool:
    return any(isinstance(bounds := node.get(key), tuple) and any(bounds[1:2]) for key in ("begin", "end"))


def _plain_copy(builder: GraphBuilder, value: Value) -> Value:
    """This operator is not oneDNN's and never works in place, so its result and its gradient have the plain layout."""
    return builder.op("slice_axis", value, axis=0, begin=0, end="None")
