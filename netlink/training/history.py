"""How far a run has come. With the trainer's state, this is all that resuming needs."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from netlink.engine import TrainerState
from netlink.graph import Array


@dataclass
class History:
    batch_size: int
    position: int = 0  # batches done in the present round
    open_loss: float = 0.0  # their examples' losses, added up
    open_examples: int = 0
    examples: int = 0
    seconds: float = 0.0
    batch_losses: list[float] = field(default_factory=list)
    round_losses: list[float] = field(default_factory=list)
    validation_losses: list[float] = field(default_factory=list)
    measurements: dict[Any, list[Any]] = field(default_factory=dict)
    best_round: int = 0  # from 1
    best_arrays: Mapping[str, Array] = field(default_factory=dict)

    @property
    def steps(self) -> int:
        return len(self.batch_losses)

    @property
    def rounds(self) -> int:
        return len(self.round_losses)

    def values_of(self, name: Any) -> list[Any]:
        """The loss or a measurement, by round: on the validation set if there is one."""
        return (self.validation_losses or self.round_losses) if name == "Loss" else self.measurements.get(name, [])

    def copy(self) -> History:
        lists = {name: copy.copy(value) for name, value in vars(self).items() if isinstance(value, list)}
        return replace(self, measurements={name: values.copy() for name, values in self.measurements.items()}, **lists)  # type: ignore[arg-type]


class Snapshot(NamedTuple):
    history: History
    state: TrainerState
