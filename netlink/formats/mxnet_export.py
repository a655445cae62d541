"""Write any net as an MXNet checkpoint."""

from __future__ import annotations

import json
import re
from pathlib import Path

from netlink.data.dataset import lengths_name
from netlink.data.shapes import is_varying
from netlink.formats.atomic import write_atomically
from netlink.formats.mxnet_arrays import array_file
from netlink.formats.mxnet_import import prefix_of
from netlink.graph import Array, Graph, GraphBuilder, Node, Value, rewrite
from netlink.graph.graph import VARIABLE
from netlink.nets import Net
from netlink.nets.evaluation import program_of
from netlink.nets.imported import ImportedNet
from netlink.nets.imported.symbol import unused
from netlink.records import whole

# MXNet's initializers and optimizers tell what an array is by the end of its name.
_ENDINGS = {"weights": "weight", "biases": "bias", "scaling": "gamma", "moving_variance": "moving_var"}


def export_mxnet(net: Net, path: Path, epoch: int = 0) -> None:
    """Write `NAME-symbol.json` and `NAME-0000.params`. The graph takes what the encoders give, and has no decoders."""
    arrays_path = Path(f"{prefix_of(path)}-{whole('epoch', epoch, 0):04d}.params")
    if isinstance(net, ImportedNet) and net.traced.pending and net.values.keys() == net.symbol.array_shapes.keys():
        graph, arrays = rewrite(net.symbol.graph, _plain_softmax), net.values  # the file takes many sizes too
    else:
        graph, arrays = _standalone(net)
    stored = {f"{'aux' if name in graph.statistics else 'arg'}:{name}": array for name, array in arrays.items()}
    # MXNet cannot infer every array's shape from the input's.
    nodes = (n._replace(attrs={"__shape__": str(arrays[n.name].shape)}) if n.name in arrays else n for n in graph.nodes)
    graph = Graph(tuple(nodes), graph.outputs)
    write_atomically(arrays_path, array_file(stored))
    write_atomically(path, json.dumps(json.loads(graph.to_json()), indent=2, ensure_ascii=False).encode())


def _standalone(net: Net) -> tuple[Graph, dict[str, Array]]:
    trace = net.traced
    program = program_of(net, trace)
    source, values = program.graph, program.values
    builder, taken, arrays = GraphBuilder(), set[str](), {}

    def claim(name: str) -> str:
        taken.add(name := unused(name, taken))
        return name

    def traced_name(value: Value) -> str:
        return trace.builder.nodes[value.node].name

    # The encoders' scaling is left out, so the file's inputs stand where that ends.
    replaced: dict[str, Value] = {}
    for port, tensor in trace.inputs[()].items():
        name = claim("data" if len(net.input_ports) == 1 else _tidy(port))
        replaced[traced_name(tensor.value)] = data = builder.variable(name)
        shape = (0, *(size if isinstance(size, int) else 0 for size in tensor.sizes))
        builder.nodes[data.node] = builder.nodes[data.node]._replace(attrs={"__shape__": str(shape)})
        if is_varying(tensor.sizes):
            replaced[lengths_name(port)] = _full_lengths(builder, data, claim(f"{name}_lengths"))

    preferred = {
        traced_name(tensor.value): "_".join(path)
        for path, _, part in reversed(list(net.walk()))
        for tensor in trace.outputs.get(path, {}).values()
        if path and not part.children and not isinstance(part, ImportedNet)
    }
    if len(net.output_ports) > 1:
        preferred.update({source.nodes[source.outputs[port].node].name: port for port in net.output_ports})
    copies: list[Value] = []

    def moved(value: Value) -> Value:
        return Value(copies[value.node].node, value.output) if value.output else copies[value.node]

    for node in source.nodes:
        if node.name in replaced:
            copies.append(replaced[node.name])
        elif node.op != VARIABLE:
            name = claim(_tidy(preferred.get(node.name, node.name)))
            copies.append(builder.add(node._replace(name=name, inputs=tuple(map(moved, node.inputs)))))
        else:
            owner, _, ending = node.name.rpartition("/")
            name = claim(_tidy(f"{owner}/{_ENDINGS.get(ending, ending)}"))
            copies.append(builder.variable(name))
            if node.name in values:
                arrays[name] = values[node.name]
    outputs = {port: moved(source.outputs[port]) for port in net.output_ports}
    for port, value in outputs.items():
        if builder.nodes[value.node].op == VARIABLE:  # Gluon refuses a graph whose output is its input
            outputs[port] = builder.op("_copy", value, name=claim(_tidy(port.lower())))
    graph = builder.build(outputs)
    return graph, {name: arrays[name] for name in graph.variables if name in arrays}


def _plain_softmax(builder: GraphBuilder, node: Node, _: int) -> Value | None:
    """With oneDNN, MXNet takes this operator along the last axis of an example, and not over all of it."""
    if node.op != "SoftmaxActivation" or node.get("mode") == "channel":
        return None
    before = builder.nodes[node.inputs[0].node]
    if before.op in ("FullyConnected", "Flatten") and before.get("flatten", True):
        return builder.op("softmax", *node.inputs, name=node.name)
    flat = builder.op("Flatten", *node.inputs, name=f"{node.name}_flat")
    return builder.op(
        "reshape_like", builder.op("softmax", flat, name=f"{node.name}_all"), *node.inputs, name=node.name
    )


def _full_lengths(builder: GraphBuilder, data: Value, name: str) -> Value:
    """MXNet's callers give no lengths, so every sequence is as long as the batch."""
    steps = builder.op("Reshape", data, name=f"{name}_steps", shape=(0, 0, -1))
    first = builder.op("slice_axis", steps, name=f"{name}_first", axis=2, begin=0, end=1)
    return builder.op("sum", builder.op("ones_like", first, name=f"{name}_ones"), name=name, axis=(1, 2))


def _tidy(name: str) -> str:
    """
    >>> _tidy("block/0/:Convolution:17"), _tidy("@tied/weight"), _tidy(":_mulscalar0")
    ('block_0_Convolution', 'tied_weight', '_mulscalar0')
    """
    return re.sub(r"[^\w.-]+", "_", re.sub(r"^[/:@]+|(?<=[^/]):\d+(?=:|$)", "", name)) or "node"
