"""ONNX files, made by following the table's operators with sizes left open."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from netlink.engine.protocol import Program
from netlink.engine.torch import OnnxInput
from netlink.engine.torch.host import as_tensor
from netlink.engine.torch.interpreter import Interpreter, infer_shapes
from netlink.engine.torch.operators.sequences import GATES, rnn_cells
from netlink.errors import FormatError, ShapeError
from netlink.graph import Node
from netlink.graph.rewrites import as_in_evaluation

_OPSET = 18
# Their results' sizes or loops depend on the data.
_UNTRACEABLE = ("ctc", "box_nms", "box_non_maximum", "multiboxdetection")
_EXAMPLE_BATCH, _EXAMPLE_SIZE = 3, 256

# By MXNet's mode: ONNX's operator, the order of its gates among MXNet's, and its activation where there is a choice.
_RECURRENCES = {
    "lstm": ("LSTM", (0, 3, 1, 2), None),
    "gru": ("GRU", (1, 0, 2), None),
    "rnn_tanh": ("RNN", (0,), "Tanh"),
    "rnn_relu": ("RNN", (0,), "Relu"),
}


def onnx_file(program: Program, inputs: Sequence[OnnxInput]) -> bytes:
    if found := sorted({n.op for n in program.graph.nodes if any(part in n.op.lower() for part in _UNTRACEABLE)}):
        raise FormatError(f"ONNX export has no {', '.join(found)}. Export the part before it, from `net.take`.")
    module = _Module(program, inputs).eval()
    examples = [_example(each) for each in inputs]
    infer_shapes(program.graph, {name: tuple(x.shape) for name, x in module.variables(examples).items()})
    free = [{axis: size for axis, size in enumerate(each.shape) if isinstance(size, str)} for each in inputs]
    try:
        traced = torch.export.export(
            module,
            (examples,),
            dynamic_shapes=([dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for axes in free],),
            strict=False,
        )
    except (RuntimeError, ValueError) as error:
        raise ShapeError(
            f"The net cannot be traced with its batch size and lengths left open: {_gist(error)}"
        ) from error
    try:
        exported = torch.onnx.export(
            traced,
            input_names=[each.name for each in inputs],
            output_names=list(program.graph.outputs),
            opset_version=_OPSET,
            dynamo=True,
            verbose=False,
        )
    except RuntimeError as error:
        raise FormatError(f"PyTorch cannot write this net as ONNX: {_gist(error)}") from error
    # Reversed, so that a size which several inputs share has the first one's name for it.
    pairs = reversed(list(zip(exported.model.graph.inputs, free, strict=True)))
    return _tidied(exported.model_proto, {str(x.shape[axis]): name for x, axes in pairs for axis, name in axes.items()})


def _example(described: OnnxInput) -> Tensor:
    sizes = [size if isinstance(size, int) else _EXAMPLE_SIZE for size in described.shape[1:]]
    return torch.zeros(_EXAMPLE_BATCH, *sizes, dtype=torch.int64 if described.holds_indices else torch.float32)


def _gist(error: BaseException) -> str:
    return _gist(error.__cause__) if error.__cause__ else " ".join(str(error).split())[:400]


def _tidied(model: Any, size_names: Mapping[str, str]) -> bytes:
    graph = model.graph
    values = [*graph.input, *graph.output, *graph.value_info]
    for value in values:
        for axis in value.type.tensor_type.shape.dim:
            if axis.dim_param in size_names:
                axis.dim_param = size_names[axis.dim_param]
    for part in (graph, *graph.node, *values):
        del part.metadata_props[:]  # stack traces, with paths on this machine
    return model.SerializeToString()


class _Module(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, program: Program, inputs: Sequence[OnnxInput]) -> None:
        super().__init__()
        graph = as_in_evaluation(program.graph)
        self._interpreter = Interpreter(graph, torch.device("cpu"), overrides={"RNN": _recurrence})
        self._inputs = inputs
        self._keys = {name: re.sub(r"\W", "_", f"array{k}_{name}", flags=re.A) for k, name in enumerate(program.values)}
        for name, array in program.values.items():
            self.register_buffer(self._keys[name], as_tensor(array).float())

    def variables(self, inputs: list[Tensor]) -> dict[str, Tensor]:
        variables = {name: self.get_buffer(key) for name, key in self._keys.items()}
        for described, x in zip(self._inputs, inputs, strict=True):
            variables[described.variable] = x.float()
            if described.lengths in self._interpreter.graph.variables:
                variables[described.lengths] = torch.ones(x.shape[:2]).sum(1)
        return variables

    def forward(self, inputs: list[Tensor]) -> list[Tensor]:
        # An output needs a value of its own to bear its name, even if it is an input or another output.
        return [output.clone() for output in self._interpreter.run(self.variables(inputs))]


def _recurrence(node: Node, x: Tensor, parameters: Tensor, *states: Tensor) -> tuple[Tensor, ...]:
    """RNN as ONNX's own operators. PyTorch would unroll it, and so fix the length."""
    mode, size = node.attrs["mode"], node.get("state_size")
    op, order, activation = _RECURRENCES[mode]
    ways, (steps, batch, _) = 2 if node.get("bidirectional") else 1, x.shape
    options = {"hidden_size": size, "direction": "bidirectional" if ways == 2 else "forward"}
    options |= {"activations": [activation] * ways} if activation else {}
    options |= {"linear_before_reset": 1} if mode == "gru" else {}

    def reordered(array: Tensor) -> Tensor:
        gates = array.chunk(GATES[mode])
        return torch.cat([gates[gate] for gate in order])

    cells = rnn_cells(node, x, parameters)
    finals = []
    for first in range(0, len(cells), ways):
        arrays = [torch.stack(list(map(reordered, pair))) for pair in zip(*cells[first : first + ways], strict=True)]
        initial = [state[first : first + ways].expand(ways, batch, size) for state in states]
        y, *final = torch.onnx.ops.symbolic_multi_out(
            op,
            [x, arrays[0], arrays[1], torch.cat(arrays[2:], 1), None, *initial],
            options,
            dtypes=[x.dtype] * (1 + len(states)),
            shapes=[(steps, ways, batch, size), *[(ways, batch, size)] * len(states)],
            version=_OPSET,
        )
        x = y.transpose(1, 2).flatten(2)
        finals.append(final)
    return (x, *map(torch.cat, zip(*finals, strict=True)))
