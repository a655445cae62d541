"""ONNX files, made by following the table's operators with sizes left open."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from netlink.engine.protocol import Program
from netlink.engine.torch import EXAMPLE_SIZE, OnnxInput
from netlink.engine.torch.host import as_tensor
from netlink.engine.torch.interpreter import Interpreter, infer_shapes
from netlink.engine.torch.onnx_operators import OPSET, OVERRIDES
from netlink.errors import FormatError, ShapeError
from netlink.graph.rewrites import as_in_evaluation

# Their results' sizes or loops depend on the data.
_UNTRACEABLE = ("ctc", "multiboxdetection")
_EXAMPLE_BATCH = 3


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
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    except RuntimeError as error:
        raise FormatError(f"PyTorch cannot write this net as ONNX: {_gist(error)}") from error
    # Reversed, so that a size which several inputs share has the first one's name for it.
    pairs = reversed(list(zip(exported.model.graph.inputs, free, strict=True)))
    return _tidied(exported.model_proto, {str(x.shape[axis]): name for x, axes in pairs for axis, name in axes.items()})


def _example(described: OnnxInput) -> Tensor:
    sizes = [size if isinstance(size, int) else EXAMPLE_SIZE for size in described.shape[1:]]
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
        self._interpreter = Interpreter(graph, torch.device("cpu"), overrides=OVERRIDES)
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
