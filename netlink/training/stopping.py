"""When a run has stopped getting better."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from netlink.errors import OptionError
from netlink.records import Record, brief, one_of, real, whole
from netlink.training.measurement_names import direction, measurement_name

# A small dataset makes short rounds, so the automatic patience is also counted in steps.
_PATIENT_ROUNDS = 5
_PATIENT_STEPS = 500


class StoppingCriterion(Record):
    """Stop when `criterion`, the "Loss" or a measurement, has not improved for `patience` rounds.

    An improvement must exceed both `absolute_change` and `relative_change` times the best value so far.
    """

    criterion: Any = "Loss"
    patience: int | None = None
    absolute_change: float = 0.0
    relative_change: float = 0.0

    def __post_init__(self) -> None:
        self.settle(
            criterion=measurement_name(self.criterion),
            patience=None if self.patience is None else whole("patience", self.patience, 0),
            absolute_change=real("absolute_change", self.absolute_change, 0),
            relative_change=real("relative_change", self.relative_change, 0),
        )
        if not direction(self.criterion):
            raise OptionError(f"{self.criterion} is not one number to improve, so it cannot be a stopping criterion.")


class Plateau:
    """Follows the values of a criterion, round by round."""

    def __init__(self, criterion: StoppingCriterion, steps_per_round: int) -> None:
        automatic = max(_PATIENT_ROUNDS, math.ceil(_PATIENT_STEPS / steps_per_round))
        self._patience = automatic if criterion.patience is None else max(1, criterion.patience)
        self._criterion = criterion
        self._sign = direction(criterion.criterion)
        self._seen = self._best_round = 0
        self._best = -math.inf

    def reached(self, values: Sequence[float]) -> bool:
        """`values` has one for each round so far."""
        for value in values[self._seen :]:
            self._seen += 1
            margin = max(self._criterion.absolute_change, self._criterion.relative_change * abs(value))
            if self._sign * value > self._best + margin:
                self._best, self._best_round = self._sign * value, self._seen
        return self._seen - self._best_round >= self._patience


def as_criterion(given: Any) -> StoppingCriterion | Callable[[Any], bool] | None:
    if given is None or isinstance(given, StoppingCriterion) or callable(given):
        return given
    if isinstance(given, (str, tuple)):
        return StoppingCriterion(given)
    if isinstance(given, Mapping):
        keys = StoppingCriterion.__dataclass_fields__
        return StoppingCriterion(**{one_of("A key of stopping_criterion", key, keys): given[key] for key in given})
    raise OptionError(
        f'stopping_criterion must be a name, a dict such as {{"criterion": "Loss", "patience": 5}} or a function, '
        f"but it is {brief(given)}."
    )
