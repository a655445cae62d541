"""Ways around faults in MXNet's use of oneDNN, for training and evaluation alike."""

from __future__ import annotations

from netlink.graph import Graph, GraphBuilder, Node, Value, rewrite

_RESHAPING = ("Reshape", "Flatten", "expand_dims", "squeeze", "reshape_like")


def around_faults(graph: Graph) -> Graph:
    """Hand some operators their input in the plain layout, as MXNet writes it when it does not work in place."""
    ranks = {len(kernel) for node in graph.nodes if isinstance(kernel := node.get("kernel"), tuple)}

    def rule(builder: GraphBuilder, node: Node, _: int) -> Value | None:
        # A reshaped volume keeps oneDNN's description of its five axes, so that a softmax takes the wrong one.
        is_reshaped_volume = 3 in ranks and node.op in _RESHAPING
        # oneDNN's slice fails or crashes where it cuts through a block of channels.
        if not is_reshaped_volume and not (ranks and node.op == "slice" and _cuts_channels(node)):
            return None
        plain = builder.op("slice_axis", node.inputs[0], axis=0, begin=0, end="None")
        return builder.add(node._replace(inputs=(plain, *node.inputs[1:])))

    return rewrite(graph, rule)


def _cuts_channels(node: Node) -> bool:
    return any(isinstance(bounds := node.get(key), tuple) and any(bounds[1:2]) for key in ("begin", "end"))
