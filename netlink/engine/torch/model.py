"""A program on a device: its interpreter and its arrays."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from netlink.engine.protocol import Feed, Program
from netlink.engine.torch.host import Host, as_array
from netlink.engine.torch.interpreter import Interpreter, Randomness
from netlink.graph import Array, Graph
from netlink.graph.rewrites import all_in_float64, as_in_evaluation, pool_before_ramp

_CHANNELS_LAST = (0, 2, 3, 1)


class Model:
    """With `randomness` it runs as in training, and without as in evaluation. It owns copies of the arrays."""

    def __init__(self, host: Host, program: Program, randomness: Randomness | None = None) -> None:
        graph = pool_before_ramp(program.graph if randomness else as_in_evaluation(program.graph))
        graph = all_in_float64(graph) if program.precision == "Real64" else graph
        mixed = program.precision == "Mixed" and host.has_bfloat16
        self.host = host
        self.dtype = torch.float64 if program.precision == "Real64" else torch.float32
        self.inputs = program.inputs
        self.interpreter = Interpreter(graph, host.device, randomness=randomness, mixed=mixed)
        self._kernels = _kernels(graph)
        self.arrays = {name: self._copy(name, array) for name, array in program.values.items()}

    def memory_order(self, name: str, rank: int) -> Sequence[int]:
        """An array's axes from the slowest to the fastest. Kernels with their channels last make their results so."""
        return _CHANNELS_LAST if rank == 4 and name in self._kernels else range(rank)

    def fed(self, feed: Feed) -> dict[str, Tensor]:
        return {name: self.host.staged(feed[name]).to(self.dtype) for name in self.inputs}

    def evaluate(self, feed: Feed) -> list[Array]:
        with torch.no_grad():
            return [as_array(output) for output in self.interpreter({**self.arrays, **self.fed(feed)})]

    def _copy(self, name: str, array: Array) -> Tensor:
        order = self.memory_order(name, array.ndim)
        tensor = torch.empty_permuted(array.shape, list(order), dtype=self.dtype, device=self.host.device)
        return tensor.copy_(self.host.resident(array))


def gradients_of(output: Tensor, variables: Sequence[Tensor], weights: Tensor) -> Sequence[Tensor]:
    """The gradients of the weighted sum of `output`, which are zero for the variables that it does not depend on."""
    if not output.requires_grad:
        return [torch.zeros_like(variable) for variable in variables]
    found = torch.autograd.grad(output, variables, weights, allow_unused=True)
    return [torch.zeros_like(v) if gradient is None else gradient for v, gradient in zip(variables, found, strict=True)]


def _kernels(graph: Graph) -> set[str]:
    return {graph.nodes[node.inputs[1].node].name for node in graph.nodes if node.op == "Convolution"}
