"""Training on PyTorch as one of several ranks. All take the same update, so their arrays stay alike."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from netlink.engine.protocol import Feed, Rows, TrainingJob
from netlink.engine.shares import job_for
from netlink.engine.torch.group import Group
from netlink.engine.torch.host import Action, Host, as_array
from netlink.engine.torch.step import Step
from netlink.engine.torch.trainer import TorchTrainer
from netlink.graph import Array


class RankTrainer(TorchTrainer):
    def __init__(self, host: Host, job: TrainingJob, group: Group) -> None:
        super().__init__(host, job_for(job, group.rank))
        self._group = group
        self._weights: Iterator[float] = iter(())

    def run(self, batches: Rows | Sequence[Feed], step: int, rates: Array, weights: Array) -> Array:  # type: ignore[override]
        """`batches` are this rank's shares, and `weights` the fraction of its whole batch that each stands for."""
        self._weights = iter(weights.tolist())
        losses = self._host.resident(super().run(batches, step, rates) * weights)
        self._group.add_up(losses)
        # Training never reads the moving statistics, so once in a call is enough.
        if statistics := [self._model.arrays[name] for name in sorted(self._statistics)]:
            flat = torch.cat([array.flatten() for array in statistics])
            self._group.copy_from_first(flat)
            for array, first in zip(statistics, flat.split([array.numel() for array in statistics]), strict=True):
                array.copy_(first.view_as(array))
        return as_array(losses)

    def _new_step(self, *arguments: Any) -> Step:
        return _SharedStep(self._add_gradients, *arguments)

    def _add_gradients(self) -> None:
        self._group.add_up(self._parameters.gradient.mul_(next(self._weights)))


class _SharedStep(Step):
    """Only the passes are replayed on a card. The exchange and the update follow them plainly."""

    def __init__(self, exchange: Action, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._exchange = exchange

    def take(self) -> None:
        super().take()
        self._exchange()
        self._update()

    def _run(self) -> None:
        self._compute_gradients()
