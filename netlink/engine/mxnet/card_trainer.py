"""Training on a GPU: whole runs of steps are queued, and only their losses are waited for."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from netlink.engine.mxnet.arrays import MOST_ELEMENTS, NDArray, storable
from netlink.engine.mxnet.library import Context, Library
from netlink.engine.mxnet.passes import TrainingPass
from netlink.engine.mxnet.queue import Fence, invoke
from netlink.engine.mxnet.trainer import MXNetTrainer
from netlink.engine.protocol import Feed, Rows, TrainingJob
from netlink.graph import Array

_SHARE_FOR_EXAMPLES = 4  # they may take one part in this many of the free memory
_SCALES = (1.0, 2.0**15, 2.0**24)  # of the loss: the least, the first and the most
_STEPS_TO_RAISE_SCALE = 2000


class CardTrainer(MXNetTrainer):
    def __init__(self, library: Library, context: Context, job: TrainingJob) -> None:
        super().__init__(library, context, job)
        self._empty = partial(NDArray.empty, library, context)
        self._resident: dict[str, NDArray] = {}
        self._fence = Fence(library, context, [array for group in self._groups for array in group.shared_memory])
        changing = [array for group in self._groups for array in group.state]
        changing += [self._arrays[name] for name in self._graph.statistics]
        self._scaler = LossScaler(changing) if job.program.precision == "Mixed" and self._groups else None

    def capacity(self) -> int:
        return min(self._library.free_memory(self._context) // _SHARE_FOR_EXAMPLES, MOST_ELEMENTS)

    def hold(self, examples: Feed) -> None:
        self._resident = {
            name: NDArray.holding(self._library, self._context, column, storable(column.dtype, self._dtype))
            for name, column in examples.items()
            if name in self._inputs
        }

    def run(self, batches: Rows | Sequence[Feed], step: int, rates: Array) -> Array:
        steps = partial(self._steps, batches, step, rates)
        return self._scaler.without_overflow(steps) if self._scaler else steps()

    def _steps(self, batches: Rows | Sequence[Feed], step: int, rates: Array) -> Array:
        losses: list[NDArray] = []  # on each card
        weights = []
        for position, (outputs, rate) in enumerate(zip(self._backward(batches, step), rates.tolist(), strict=True)):
            losses = losses or [NDArray.empty(self._library, o.context, rates.shape, self._dtype) for o, _ in outputs]
            for (output, _), means in zip(outputs, losses, strict=True):
                invoke("mean", [output], means.rows(position, position + 1))
            weights.append([weight for _, weight in outputs])
            self._fence()
            for group in self._groups:
                if self._scaler:
                    self._scaler.unscale(group.gradient)
                group.update(step + position, rate)
        return (np.column_stack([means.read() for means in losses]) * weights).sum(1)

    def _backward(self, batches: Rows | Sequence[Feed], step: int) -> Iterator[list[tuple[NDArray, float]]]:
        """Queue each batch's gradients in turn. Yields each card's losses, with its fraction of the batch."""
        for position, training_pass in enumerate(self._filled(batches)):
            if self._scaler:
                training_pass.scale_gradients(self._scaler.scale)
            self._fence()
            training_pass.run(step + position)
            yield [(training_pass.output, 1.0)]

    def _gathered(self, batches: Rows) -> Iterator[TrainingPass]:
        order = NDArray.holding(self._library, self._context, batches.order, np.int32)
        size = 0
        for start, stop in pairwise(batches.bounds):
            if stop - start != size:
                size = stop - start
                shapes = {name: (size, *self._resident[name].shape[1:]) for name in self._inputs}
                training_pass = self._passes.get(shapes, self._bind)
                slots = training_pass.inputs
                uncast = {
                    name: self._empty(shapes[name], column.dtype)
                    for name, column in self._resident.items()
                    if column.dtype != self._dtype
                }
            rows = order.rows(start, stop)
            for name, column in self._resident.items():
                invoke("take", [column, rows], uncast.get(name, slots[name]))
            for name, batch in uncast.items():
                invoke("Cast", [batch], slots[name], dtype=slots[name].dtype.name)
            yield training_pass


class LossScaler:
    """Multiplies the loss, so that small gradients survive 16 bits, by as much as large ones allow.

    Overflow is looked for once after a run of steps, which is then taken again at a lower scale. So no step waits
    for the verdict, and none is skipped.
    """

    def __init__(self, changing: Sequence[NDArray]) -> None:
        empty = partial(NDArray.empty, changing[0].library, changing[0].context)
        self.scale = _SCALES[1]
        self._copies = [(array, empty(array.shape, array.dtype)) for array in changing]
        self._finite = empty((1,), np.float32)
        self._clean_steps = 0

    def unscale(self, gradient: NDArray) -> None:
        invoke("all_finite", [gradient], self._finite, init_output=False)
        invoke("_mul_scalar", [gradient], gradient, scalar=1 / self.scale)

    def without_overflow(self, steps: Callable[[], Array]) -> Array:
        if self._clean_steps >= _STEPS_TO_RAISE_SCALE:
            self.scale, self._clean_steps = min(2 * self.scale, _SCALES[2]), 0
        for array, copy in self._copies:
            invoke("_copyto", [array], copy)
        while True:
            self._finite.write(np.ones(1))
            losses = steps()
            if self._finite.read()[0]:
                self._clean_steps += len(losses)
                return losses
            if self.scale <= _SCALES[0] or not np.isfinite(losses[0]):
                losses[-1] = np.nan  # clipping could hide the overflow from the caller
                return losses
            self.scale, self._clean_steps = max(self.scale / 4, _SCALES[0]), 0
            for array, copy in self._copies:
                invoke("_copyto", [copy], array)
