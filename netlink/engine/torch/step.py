"""The training step for one shape of batch.

All that differs from one step to the next lies in buffers that never move, at the row that a counter on the device
points to. So a step is the same tensor operations every time, and a card can replay it with no word from the host.
"""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor

from netlink.engine.torch.host import Action, Recorder
from netlink.engine.torch.interpreter import Shapes
from netlink.engine.torch.model import Model, gradients_of
from netlink.engine.torch.updates import Parameters

_PAGE_STEPS = 512
_PAGE_EXAMPLES = 1 << 18
# A shape's first steps are real ones, run plainly. They let cuDNN choose its kernels and allocate, which a capture
# forbids, and a shape that comes only once or twice is not worth capturing.
_PLAIN_STEPS = 2


class Step:
    """`load` up to `page` steps, `take` each, and read `losses`.

    With `held` examples each step gathers its own batch. Without, fill `inputs` before each.
    """

    def __init__(
        self,
        model: Model,
        parameters: Parameters,
        shapes: Shapes,
        held: Mapping[str, Tensor] | None,
        record: Recorder,
    ) -> None:
        size, device = next(iter(shapes.values()))[0], model.host.device
        self.page = max(1, min(_PAGE_STEPS, _PAGE_EXAMPLES // size))
        self._model = model
        self._parameters = parameters
        self._held = held
        self._record = record
        self._replay: Action | None = None
        self._taken = 0
        self._cursor = torch.zeros(1, dtype=torch.int64, device=device)
        self._rows = torch.zeros((self.page if held else 0, size), dtype=torch.int64, device=device)
        self._losses = torch.zeros((self.page, size), dtype=model.dtype, device=device)
        self._coefficients = self._losses.new_zeros((self.page, parameters.coefficient_count))
        self._shares = self._losses.new_full((size,), 1 / size)
        self.inputs = {} if held else {name: self._losses.new_zeros(shape) for name, shape in shapes.items()}

    def load(self, coefficients: Tensor, rows: Tensor | None = None) -> None:
        count = len(coefficients)
        self._cursor.zero_()
        self._coefficients[:count].copy_(coefficients)
        if rows is not None:
            self._rows[:count].copy_(rows.view(count, -1))

    def take(self) -> None:
        if self._taken == _PLAIN_STEPS and self._model.interpreter.capturable:
            self._replay = self._record(self._run)
        self._taken += 1
        (self._replay or self._run)()

    def losses(self, count: int) -> Tensor:
        """The mean loss of each of the first `count` steps since `load`."""
        return self._losses[:count].mean(1, dtype=torch.float64)

    def _run(self) -> None:
        self._compute_gradients()
        self._update()

    def _update(self) -> None:
        self._parameters.update(self._coefficients.index_select(0, self._cursor)[0])
        self._cursor.add_(1)

    def _compute_gradients(self) -> None:
        model, parameters, inputs = self._model, self._parameters, self.inputs
        if self._held:
            rows = self._rows.index_select(0, self._cursor)[0]
            inputs = {name: column.index_select(0, rows).to(model.dtype) for name, column in self._held.items()}
        (losses,) = model.interpreter({**model.arrays, **inputs})
        parameters.collect(gradients_of(losses, list(parameters.arrays.values()), self._shares))
        self._losses.index_copy_(0, self._cursor, losses.detach().to(model.dtype).unsqueeze(0))
