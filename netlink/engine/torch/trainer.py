"""Training on PyTorch."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor

from netlink.engine.protocol import Feed, Rows, TrainerState, TrainingJob
from netlink.engine.torch.host import Host, as_array
from netlink.engine.torch.model import Model
from netlink.engine.torch.step import Step
from netlink.engine.torch.updates import Parameters
from netlink.graph import Array

_KEPT_STEPS = 64


class TorchTrainer:
    """Has a step for each shape of batch, all on the same arrays. A call waits for the device once, at its end."""

    def __init__(self, host: Host, job: TrainingJob) -> None:
        self._host = host
        self._randomness = host.randomness(job.seed)
        self._model = Model(host, job.program, self._randomness)
        self._parameters = Parameters(self._model, job)
        self._statistics = job.program.graph.statistics
        self._record = host.recorder()
        self._steps: dict[object, Step] = {}
        self._held: dict[str, Tensor] = {}

    def capacity(self) -> int:
        return self._host.capacity()

    def hold(self, examples: Feed) -> None:
        self._steps.clear()  # they point into the examples held before
        self._held = {name: self._host.resident(examples[name]) for name in self._model.inputs}

    def run(self, batches: Rows | Sequence[Feed], step: int, rates: Array) -> Array:
        if not len(batches):
            return np.empty(0)
        coefficients = self._host.staged(self._parameters.coefficients(step, rates)).to(self._model.dtype)
        if isinstance(batches, Rows):
            losses = self._run_held(batches, step, coefficients)
        else:
            losses = [self._run_fed(feed, step + k, coefficients[k : k + 1]) for k, feed in enumerate(batches)]
        return as_array(torch.cat(losses))

    def arrays(self) -> dict[str, Array]:
        statistics = {name: as_array(self._model.arrays[name]) for name in self._statistics}
        return {**self._parameters.read_arrays(), **statistics}

    def state(self) -> TrainerState:
        return TrainerState(self.arrays(), self._parameters.read_moments())

    def _run_held(self, batches: Rows, first_step: int, coefficients: Tensor) -> list[Tensor]:
        order, bounds = self._host.staged(batches.order), batches.bounds
        losses = []
        end = 0
        for size, alike in groupby(np.diff(bounds).tolist()):
            step = self._step({name: (size, *column.shape[1:]) for name, column in self._held.items()}, held=True)
            begin, end = end, end + len(list(alike))
            for start in range(begin, end, step.page):
                stop = min(start + step.page, end)
                step.load(coefficients[start:stop], order[bounds[start] : bounds[stop]])
                for number in range(first_step + start, first_step + stop):
                    self._randomness.seek(number)
                    step.take()
                losses.append(step.losses(stop - start))
        return losses

    def _run_fed(self, feed: Feed, number: int, coefficients: Tensor) -> Tensor:
        step = self._step({name: feed[name].shape for name in self._model.inputs}, held=False)
        step.load(coefficients)
        for name, slot in step.inputs.items():
            slot.copy_(self._host.staged(feed[name]))
        self._randomness.seek(number)
        step.take()
        return step.losses(1)

    def _new_step(self, *arguments: Any) -> Step:
        return Step(*arguments)

    def _step(self, shapes: dict[str, tuple[int, ...]], held: bool) -> Step:
        key = (held, *shapes.values())
        step = self._steps.pop(key, None)
        if step is None:
            if len(self._steps) >= _KEPT_STEPS:
                del self._steps[next(iter(self._steps))]
            step = self._new_step(self._model, self._parameters, shapes, self._held if held else None, self._record)
        self._steps[key] = step
        return step
