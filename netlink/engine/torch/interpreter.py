"""Run a graph, operator by operator."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from netlink.engine.torch.operators import OPERATORS, READ_ON_HOST, Operator
from netlink.errors import EngineError, ShapeError
from netlink.graph import Graph, Node, Value
from netlink.graph.graph import BATCH_NORMS, VARIABLE

Shapes = Mapping[str, tuple[int, ...]]

# In mixed precision these compute in 16 bits, and those after them stay in 16 bits if that is what they are given.
# All others compute in 32 bits, so losses, sums and indices lose nothing.
_NARROWED = {"Convolution", "Deconvolution", "FullyConnected", "dot", "batch_dot"}
_INDIFFERENT = {"Activation", "Concat", "Flatten", "Pooling", "Reshape", "elemwise_add", "transpose", *BATCH_NORMS}


class Randomness(Protocol):
    """The numbers of a graph's random nodes in training."""

    def seek(self, step: int) -> None: ...

    def dropout(self, node: Node, x: Tensor) -> Tensor: ...

    def uniform(self, node: Node, x: Tensor) -> Tensor: ...


class _Instruction(NamedTuple):
    position: int
    node: Node
    function: Operator
    finished: tuple[int, ...]  # the nodes that nothing reads after this one


class Interpreter:
    """Without `randomness`, dropout does nothing. `overrides` take the place of operators in the table."""

    def __init__(
        self,
        graph: Graph,
        device: torch.device,
        *,
        randomness: Randomness | None = None,
        mixed: bool = False,
        overrides: Mapping[str, Operator] | None = None,
    ) -> None:
        table: dict[str, Operator] = {
            **OPERATORS,
            "Dropout": randomness.dropout if randomness else lambda node, x: x,
            "_random_uniform_like": randomness.uniform if randomness else lambda node, x: torch.rand_like(x),
            **(overrides or {}),
        }
        operators = {position: node for position, node in enumerate(graph.nodes) if node.op != VARIABLE}
        if missing := sorted({node.op for node in operators.values()} - table.keys()):
            raise EngineError(f'The torch engine has no operator {", ".join(missing)}. Try engine="mxnet".')
        self.graph = graph
        self.capturable = READ_ON_HOST.isdisjoint(node.op for node in operators.values())
        self._mixed = mixed
        self._variables = [(position, node.name) for position, node in enumerate(graph.nodes) if node.op == VARIABLE]
        last_reader = {value.node: position for position, node in operators.items() for value in node.inputs}
        last_reader.update((value.node, -1) for value in graph.outputs.values())
        self._instructions = []
        for position, node in operators.items():
            function = table[node.op] if node.inputs else partial(table[node.op], device=device)
            if mixed and node.op not in _INDIFFERENT:
                function = partial(_in_precision, torch.bfloat16 if node.op in _NARROWED else torch.float32, function)
            finished = tuple({value.node for value in node.inputs if last_reader[value.node] == position})
            self._instructions.append(_Instruction(position, node, function, finished))

    def __call__(self, variables: Mapping[str, Tensor]) -> list[Tensor]:
        try:
            outputs = self.run(variables)
        except _Misfit as misfit:
            # PyTorch has one class for wrong shapes and for a failing card; a run with no numbers tells them apart.
            infer_shapes(self.graph, {name: tuple(variables[name].shape) for _, name in self._variables})
            raise EngineError(str(misfit)) from misfit
        return [_converted(output, torch.float32) for output in outputs] if self._mixed else outputs

    def run(self, variables: Mapping[str, Tensor]) -> list[Tensor]:
        """The same, with failures left undiagnosed."""
        results = {position: (variables[name],) for position, name in self._variables}
        for position, node, function, finished in self._instructions:
            inputs = [results[source][output] for source, output in node.inputs]
            try:
                result = function(node, *inputs)
            except (RuntimeError, ValueError, IndexError, AssertionError) as error:
                raise _Misfit(node, inputs, error) from error
            results[position] = result if isinstance(result, tuple) else (result,)
            for source in finished:
                del results[source]
        return [results[source][output] for source, output in self.graph.outputs.values()]


def infer_shapes(graph: Graph, known: Shapes) -> dict[str, tuple[int, ...]]:
    """Return the shape of each node's first output, by name. Nothing is allocated or computed."""
    known = {**{name: array.shape for name, array in graph.constants.items()}, **known}
    if unknown := [name for name in graph.variables if name not in known]:
        raise ShapeError(f"The graph needs the shapes of {', '.join(unknown)}.")
    meta = torch.device("meta")
    everything = Graph(graph.nodes, {node.name: Value(position) for position, node in enumerate(graph.nodes)})
    try:
        outputs = Interpreter(everything, meta).run({n: torch.empty(known[n], device=meta) for n in graph.variables})
    except _Misfit as misfit:
        raise ShapeError(f"The shapes do not fit the graph. {misfit}") from misfit
    return {name: tuple(output.shape) for name, output in zip(everything.outputs, outputs, strict=True)}


class _Misfit(RuntimeError):
    def __init__(self, node: Node, inputs: list[Tensor], error: Exception) -> None:
        shapes = ", ".join(str(tuple(x.shape)) for x in inputs)
        super().__init__(f"Node {node.name!r} ({node.op}) failed on {shapes}: {error}")


def _in_precision(dtype: torch.dtype, function: Operator, node: Node, *inputs: Tensor) -> Tensor:
    return function(node, *(_converted(x, dtype) for x in inputs))


def _converted(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x.to(dtype) if x.dtype in (torch.float32, torch.bfloat16) else x
