"""The engine protocol on PyTorch."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence

import torch

from netlink.engine.protocol import Feed, Meeting, Program, Target, TrainingJob
from netlink.engine.torch import OnnxInput
from netlink.engine.torch.cuda import Card
from netlink.engine.torch.export import onnx_file
from netlink.engine.torch.group import Group
from netlink.engine.torch.host import Host, as_array
from netlink.engine.torch.interpreter import Shapes, infer_shapes
from netlink.engine.torch.model import Model, gradients_of
from netlink.engine.torch.rank_trainer import RankTrainer
from netlink.engine.torch.trainer import TorchTrainer
from netlink.graph import Array, Graph


class TorchBackend:
    def __init__(self, target: Target, runtime: object = None) -> None:
        self._host = Card() if target.gpu else Host()
        self._group: Callable[[], Group | None] = lambda: None

    def evaluator(self, program: Program) -> Model:
        return Model(self._host, program)

    def trainer(self, job: TrainingJob) -> TorchTrainer:
        if len(job.devices) == 1:
            return TorchTrainer(self._host, job)
        group = self._group()
        assert group is not None
        return RankTrainer(self._host, job, group)

    def group(self, meeting: Meeting) -> Group:
        """Beyond the protocol: join other workers. Until the group is released, jobs for several devices use it."""
        group = Group(meeting, self._host.device)
        self._group = weakref.ref(group)
        return group

    def free_cached_memory(self) -> None:
        self._host.free_cached_memory()

    def gradients(self, program: Program, feed: Feed, variables: Sequence[str]) -> tuple[Array, dict[str, Array]]:
        randomness = self._host.randomness(0)
        randomness.seek(0)
        model = Model(self._host, program, randomness)
        values = {**model.fed(feed), **model.arrays}
        wanted = [values[name].requires_grad_() for name in variables]
        (output,) = model.interpreter(values)
        gradients = gradients_of(output, wanted, torch.ones_like(output))
        return as_array(output), dict(zip(variables, map(as_array, gradients), strict=True))

    def shapes(self, graph: Graph, known: Shapes) -> dict[str, tuple[int, ...]]:
        return infer_shapes(graph, known)

    def onnx(self, program: Program, inputs: Sequence[OnnxInput]) -> bytes:
        """Beyond the protocol: only this engine writes ONNX."""
        return onnx_file(program, inputs)
