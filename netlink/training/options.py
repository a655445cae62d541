"""NetTrain's options, checked before any work starts."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from netlink.engine import Precision
from netlink.errors import OptionError
from netlink.nets.evaluation import PRECISIONS
from netlink.records import brief, check_function, one_of, real, whole
from netlink.training.measurement_names import measurement_names
from netlink.training.methods import Method, as_method
from netlink.training.stopping import StoppingCriterion, as_criterion


@dataclass
class Options:
    """The arguments of NetTrain, which says what they mean."""

    max_training_rounds: int | None
    time_goal: Any
    batch_size: int | None
    learning_rate: float | None
    method: Method
    learning_rate_schedule: Callable[[float], float] | None
    learning_rate_multipliers: Any
    loss_function: Any
    validation_set: Any
    stopping_criterion: StoppingCriterion | Callable[[Any], bool] | None
    measurements: Any
    progress_function: Callable[[Any], object] | None
    progress: bool
    checkpoint: Any
    working_precision: Precision
    random_seed: int | None
    target_device: Any
    fallback: bool | None
    engine: str | None
    round_length: int | None
    target: Any
    features: Any

    def __post_init__(self) -> None:
        for name in ("max_training_rounds", "batch_size", "round_length"):
            if getattr(self, name) is not None:
                setattr(self, name, whole(name, getattr(self, name)))
        check_function("learning_rate_schedule", self.learning_rate_schedule, "the progress, from 0 to 1")
        check_function("progress_function", self.progress_function, "a report of the round")
        if callable(self.stopping_criterion):
            check_function("stopping_criterion", self.stopping_criterion, "a report of the round")
        if self.time_goal is not None:
            seconds = self.time_goal.total_seconds() if isinstance(self.time_goal, timedelta) else self.time_goal
            self.time_goal = real("time_goal, in seconds,", seconds, positive=True)
        if self.learning_rate is not None:
            self.learning_rate = real("learning_rate", self.learning_rate, 0)
        if self.learning_rate_schedule is not None and not self.has_limit:
            raise OptionError("learning_rate_schedule needs max_training_rounds or time_goal, to measure progress by.")
        if not isinstance(self.learning_rate_multipliers, (Mapping, list, type(None))):
            raise OptionError("learning_rate_multipliers must be a dict of layer to multiplier, or a list of pairs.")
        if self.progress not in (True, False, None):
            raise OptionError(f"progress must be True or False, but it is {brief(self.progress)}.")
        self.method = as_method(self.method)
        self.working_precision = one_of("working_precision", self.working_precision, PRECISIONS)
        self.stopping_criterion = as_criterion(self.stopping_criterion)
        names = [] if self.measurements is None else measurement_names(self.measurements)
        if isinstance(self.stopping_criterion, StoppingCriterion):
            names.append(self.stopping_criterion.criterion)
        self.measurements = [name for name in dict.fromkeys(names) if name != "Loss"]

    @property
    def has_limit(self) -> bool:
        return self.max_training_rounds is not None or self.time_goal is not None

    @property
    def seconds(self) -> float:
        return self.time_goal or math.inf
