"""Channel counts rounded up to oneDNN's blocks.

MXNet takes oneDNN's direct convolution only when no channel needs padding, and otherwise a slower one that also leaves
the poolings after it in a slow layout. Channels of zeros, cut off again at the end, change no result.
"""

from __future__ import annotations

from collections.abc import Mapping

from netlink.graph import Array, Graph, GraphBuilder, Node, Value, rewrite

_CHANNELWISE = {"Pooling", "Activation", "elemwise_add"}
_MOST_IMAGE_CHANNELS = 3  # oneDNN has a kernel of its own for a first layer
_MOST_WASTE = 3  # times the real arithmetic; beyond that, the slower kernel wins


def pad_channels(graph: Graph, arrays: Mapping[str, Array], block: int) -> Graph:
    padded: dict[Value, tuple[Value, int]] = {}  # for a value, the same with more channels, and how many are real

    def narrowed(builder: GraphBuilder, wide: Value, channels: int) -> Value:
        value = builder.op("slice_axis", wide, axis=1, begin=0, end=channels)
        padded[value] = (wide, channels)
        return value

    def convolution(builder: GraphBuilder, node: Node) -> Value | None:
        x, weights, *biases = node.inputs
        if node.get("num_group", 1) != 1 or not node.channels_first or builder.nodes[weights.node].name not in arrays:
            return None
        outputs, inputs, *kernel = arrays[builder.nodes[weights.node].name].shape
        more_outputs, more_inputs = -outputs % block, -inputs % block if x in padded else 0
        can_be_direct = (inputs + more_inputs) % block == 0 or inputs <= _MOST_IMAGE_CHANNELS
        waste = (1 + more_outputs / outputs) * (1 + more_inputs / inputs)
        # Multiples of 8 already have a direct kernel, of half the width.
        most_waste = _MOST_WASTE / 2 if outputs % 8 == 0 and not more_inputs else _MOST_WASTE
        if not can_be_direct or not 1 < waste <= most_waste:
            return None

        def extended(value: Value, axis: int, zeros: tuple[int, ...]) -> Value:
            if not zeros[axis]:
                return value
            return builder.op("Concat", value, builder.op("_zeros", shape=zeros), dim=axis, num_args=2)

        weights = extended(weights, 1, (outputs, more_inputs, *kernel))
        weights = extended(weights, 0, (more_outputs, inputs + more_inputs, *kernel))
        biases = [extended(bias, 0, (more_outputs,)) for bias in biases]
        attrs = {**node.attrs, "num_filter": str(outputs + more_outputs)}
        wide = builder.add(node._replace(attrs=attrs, inputs=(padded[x][0] if x in padded else x, weights, *biases)))
        return narrowed(builder, wide, outputs) if more_outputs else wide

    def rule(builder: GraphBuilder, node: Node, _: int) -> Value | None:
        if node.op == "Convolution":
            return convolution(builder, node)
        if node.op in _CHANNELWISE and node.channels_first and all(value in padded for value in node.inputs):
            wide = builder.add(node._replace(inputs=tuple(padded[value][0] for value in node.inputs)))
            return narrowed(builder, wide, padded[node.inputs[0]][1])
        return None

    return rewrite(graph, rule)
