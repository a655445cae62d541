"""The dropout between the layers of a stacked RNN, which oneDNN ignores."""

from __future__ import annotations

from itertools import accumulate, pairwise

from netlink.graph import GraphBuilder, Node, Value

_GATES = {"gru": 3, "lstm": 4}


def layer_by_layer(graph: GraphBuilder, node: Node, features: int) -> list[Value]:
    """Return the outputs of the same RNN as single layers, with a Dropout node between each two."""
    x, parameters, *states = node.inputs
    size, count, ways = node.get("state_size"), node.get("num_layers"), 2 if node.get("bidirectional") else 1
    rows = ways * _GATES.get(node.attrs["mode"], 1) * size
    # The weights of all the layers come first, and then their biases.
    lengths = [rows * (width + size) for width in (features, *[ways * size] * (count - 1))] + [2 * rows] * count
    parts = [graph.op("slice_axis", parameters, axis=0, begin=b, end=e) for b, e in pairwise([0, *accumulate(lengths)])]
    layers = []
    for level in range(count):
        if level:
            x = graph.op("Dropout", x, name=f"{node.name}:dropout{level}", p=node.get("p"))
        arrays = graph.op("Concat", parts[level], parts[count + level], dim=0, num_args=2)
        first = [graph.op("slice_axis", s, axis=0, begin=level * ways, end=(level + 1) * ways) for s in states]
        x = graph.add(node._replace(attrs={**node.attrs, "num_layers": "1", "p": "0"}, inputs=(x, arrays, *first)))
        layers.append(x.node)
    slots = range(1, 1 + len(states)) if node.get("state_outputs") else ()
    return [x, *(graph.op("Concat", *(Value(n, slot) for n in layers), dim=0, num_args=count) for slot in slots)]
