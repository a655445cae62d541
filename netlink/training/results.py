"""What a run leaves on `trained.training`."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any, Literal

from netlink.devices import Device
from netlink.errors import Reason
from netlink.resources import Library
from netlink.training.curves import Curves, plot, svg

StopReason = Literal[
    "max_training_rounds", "time_goal", "plateau", "stopping_criterion", "progress_function", "interrupted"
]


@dataclass(frozen=True, repr=False)
class TrainingResults:
    """Rounds count from 1. A round that a time goal or Ctrl-C cut short counts too."""

    round_losses: list[float]
    batch_losses: list[float]
    validation_losses: list[float]
    measurements: dict[Any, list[Any]]
    best_round: int  # the one whose net was returned
    total_rounds: int
    total_batches: int
    batch_size: int
    learning_rate: float
    random_seed: int
    examples_per_second: float
    setup_seconds: float
    training_seconds: float
    stop_reason: StopReason
    device: Device
    engine: str
    fallback_reason: Reason | None
    libraries: tuple[Library, ...]
    batches_per_round: int
    ranks: int = 1  # the processes that torchrun started; `device` is this one's

    def summary(self) -> str:
        if not self.total_rounds:
            return f"stopped before the first step ({self.stop_reason})"
        losses = f"loss {self.round_losses[self.best_round - 1]:.4g}"
        if self.validation_losses:
            losses += (
                f" and validation loss {self.validation_losses[self.best_round - 1]:.4g} at round {self.best_round}"
            )
        ranks = f", {self.ranks} ranks" * (self.ranks > 1)
        return (
            f"{self.total_rounds} round{'s' * (self.total_rounds > 1)} in {self.training_seconds:.3g} s "
            f"on {self.device} ({self.engine}{ranks}), {losses}; stopped by {self.stop_reason}"
        )

    def plot(self, ax: Any = None) -> Any:
        """Draw the loss curves with matplotlib, on `ax` or in a new figure, and return the figure.

        Given a path instead, save the figure there.
        """
        if not isinstance(ax, (str, os.PathLike)):
            return plot(self._curves(), self.summary(), ax)
        figure = self.plot()
        figure.savefig(ax)
        return figure

    def _repr_svg_(self) -> str:
        return svg(self._curves(), self.summary())

    def _curves(self) -> Curves:
        return Curves.of(
            self.batch_losses, self.round_losses, self.validation_losses, self.batches_per_round, self.best_round
        )

    def __repr__(self) -> str:
        return f"<TrainingResults: {self.summary()}>"
