"""Training on MXNet."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from netlink.engine.mxnet.arrays import NDArray
from netlink.engine.mxnet.card_graph import graph_for
from netlink.engine.mxnet.executor import Bindings, Shapes
from netlink.engine.mxnet.library import Context, Library
from netlink.engine.mxnet.passes import TrainingPass
from netlink.engine.mxnet.updates import ArrayGroup
from netlink.engine.protocol import HOST_CAPACITY, Feed, Rows, TrainerState, TrainingJob
from netlink.graph import Array


class MXNetTrainer:
    """Binds an executor for each shape of batch, all to the same arrays, so that no batch needs padding."""

    def __init__(self, library: Library, context: Context, job: TrainingJob) -> None:
        self._library = library
        self._context = context
        self._seed = job.seed
        self._dtype = job.program.dtype
        self._inputs = job.program.inputs
        self._graph = graph_for(context, job.program)
        self._groups = [ArrayGroup(library, context, job, m) for m in sorted(set(job.multipliers.values()))]
        self._gradients = {name: array for group in self._groups for name, array in group.gradients.items()}
        self._arrays = {name: array for group in self._groups for name, array in group.arrays.items()}
        for name, array in job.program.values.items():
            if name not in self._arrays:
                self._arrays[name] = NDArray.holding(library, context, array, self._dtype)
        self._passes: Bindings[TrainingPass] = Bindings()
        self._held: Feed = {}

    def capacity(self) -> int:
        return HOST_CAPACITY

    def hold(self, examples: Feed) -> None:
        self._held = {name: examples[name] for name in self._inputs}

    @np.errstate(all="ignore")  # the caller judges numbers that are not finite
    def run(self, batches: Rows | Sequence[Feed], step: int, rates: Array) -> Array:
        losses = []
        for training_pass, rate in zip(self._filled(batches), rates.tolist(), strict=True):
            training_pass.run(step)
            losses.append(training_pass.output.read())
            for group in self._groups:
                group.update(step, rate)
            step += 1
        sizes = np.array([len(batch) for batch in losses])
        return np.add.reduceat(np.concatenate(losses), np.cumsum(sizes) - sizes, dtype=np.float64) / sizes

    def arrays(self) -> dict[str, Array]:
        trained = {name: array for group in self._groups for name, array in group.read_arrays().items()}
        return {**trained, **{name: self._arrays[name].read() for name in self._graph.statistics}}

    def state(self) -> TrainerState:
        moments = {name: pair for group in self._groups for name, pair in group.read_moments().items()}
        return TrainerState(self.arrays(), moments)

    def _filled(self, batches: Rows | Sequence[Feed]) -> Iterator[TrainingPass]:
        return self._gathered(batches) if isinstance(batches, Rows) else self._fed(batches)

    def _gathered(self, batches: Rows) -> Iterator[TrainingPass]:
        size = 0
        for rows in batches:
            if len(rows) != size:
                size = len(rows)
                shapes = {name: (size, *column.shape[1:]) for name, column in self._held.items()}
                training_pass = self._passes.get(shapes, self._bind)
                slots = [(column, training_pass.inputs[name].host) for name, column in self._held.items()]
            for column, slot in slots:
                if column.dtype == slot.dtype:
                    column.take(rows, 0, slot, "clip")  # the default mode copies twice
                else:
                    slot[...] = column.take(rows, 0)
            yield training_pass

    def _fed(self, batches: Sequence[Feed]) -> Iterator[TrainingPass]:
        for feed in batches:
            training_pass = self._passes.get({name: feed[name].shape for name in self._inputs}, self._bind)
            for name, put in training_pass.inlets.items():
                put(feed[name])
            yield training_pass

    def _bind(self, shapes: Shapes, latest: TrainingPass | None) -> TrainingPass:
        return TrainingPass(
            self._library,
            self._context,
            self._graph,
            self._dtype,
            arrays=self._arrays,
            gradients=self._gradients,
            input_shapes=shapes,
            seed=self._seed,
            weight=1 / next(iter(shapes.values()))[0],
            sharing=latest,
        )
