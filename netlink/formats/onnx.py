"""Write any net as an ONNX file. The bridge does the work in its worker, so there is no table of operators here."""

from __future__ import annotations

from importlib.util import find_spec
from pathlib import Path

from netlink import engine
from netlink.data.dataset import lengths_name
from netlink.data.shapes import VARYING
from netlink.engine import Program, Target
from netlink.engine.torch import EXAMPLE_SIZE, OnnxInput
from netlink.errors import FormatError, ResourceError, ShapeError
from netlink.formats.atomic import write_atomically
from netlink.graph import rewrite
from netlink.nets import Net
from netlink.nets.evaluation import program_of
from netlink.nets.imported import ImportedNet
from netlink.nets.imported.fitting import fit

_MAX_BYTES = 2000 << 20  # of arrays; an ONNX file is one protocol buffer, of under 2 GiB


def export_onnx(net: Net, path: Path) -> None:
    """The file takes a batch of any size of what the encoders give, under the ports' names, and has no decoders."""
    if missing := [name for name in ("torch", "onnx", "onnxscript") if find_spec(name) is None]:
        raise ResourceError(
            f'ONNX export needs {", ".join(missing)}. Run: pip install "torch>=2.9" "onnx>=1.16" "onnxscript>=0.5"'
        )
    if isinstance(net, ImportedNet) and _takes_many_sizes(net):
        inputs = [_described(net, port, variable) for port, variable in net.symbol.inputs.items()]
        try:
            _check_batch_first(net)
            content = _file(Program(net.symbol.graph, net.values), inputs)
        except ShapeError as error:
            raise ShapeError(
                "This net cannot be exported for every size. Give the shape of one example as `input=`."
            ) from error
    else:
        content = _file(_after_encoders(net), [_described(net, port, port) for port in net.input_ports])
    write_atomically(path, content)


def _file(program: Program, inputs: list[OnnxInput]) -> bytes:
    if (size := sum(4 * array.size for array in program.values.values())) > _MAX_BYTES:
        raise FormatError(f"An ONNX file holds {_MAX_BYTES >> 20:,} MiB of arrays, and this net has {size >> 20:,}.")
    return engine.ask(Target("torch", None), "onnx", program, inputs)


def _takes_many_sizes(net: ImportedNet) -> bool:
    is_initialized = net.values.keys() == net.symbol.array_shapes.keys()
    return bool(net.traced.pending) and is_initialized and None not in net.input_shapes.values()


def _check_batch_first(net: ImportedNet) -> None:
    """The graph is written as it came, so it must be one that the net runs with no rearranging of the batch."""
    shapes = {port: tuple(size or EXAMPLE_SIZE for size in shape or ()) for port, shape in net.input_shapes.items()}
    found = fit(net.symbol, shapes)
    for head in net.symbol.graph.outputs.values():
        place = found.places.get(head)
        if found.symbol is not net.symbol or place is None or place.axis != 0 or found.sizes[head][0] != 1:
            raise ShapeError("The graph's outputs do not have one row for each example.")


def _after_encoders(net: Net) -> Program:
    """The net's program, without the scaling that its encoders leave to the graph."""
    trace = net.traced
    program = program_of(net, trace)
    ports = {trace.builder.nodes[tensor.value.node].name: port for port, tensor in trace.inputs[()].items()}
    graph = program.graph.select({port: program.graph.outputs[port] for port in net.output_ports})
    graph = rewrite(graph, lambda builder, node, _: builder.variable(ports[node.name]) if node.name in ports else None)
    return Program(graph, program.arrays)


def _described(net: Net, port: str, variable: str) -> OnnxInput:
    shape, encoder = net.input_shapes[port] or (), net.encoder(port)
    sizes = [
        size if isinstance(size, int) else f"{port}_{'length' if size == VARYING else axis}"
        for axis, size in enumerate(shape, 1)
    ]
    holds_indices = encoder is not None and encoder.count is not None
    return OnnxInput(port, variable, ("batch", *sizes), holds_indices, lengths_name(variable))
