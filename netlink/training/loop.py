"""The training loop: the one place that decides what happens between steps, for every engine and device."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from netlink.data.dataset import Dataset
from netlink.devices import Placement
from netlink.errors import DivergenceError
from netlink.graph import Array
from netlink.nets import evaluation
from netlink.nets.net import Net
from netlink.training.checkpoints import Checkpoints
from netlink.training.history import Snapshot
from netlink.training.measurement_names import direction
from netlink.training.measurements import measure
from netlink.training.plan import Plan
from netlink.training.progress import Display, RoundReport
from netlink.training.results import StopReason
from netlink.training.session import Chunk, Session
from netlink.training.stopping import Plateau, StoppingCriterion

MOST_ROUNDS = 10_000  # of a run with no limit of its own
SECONDS_BETWEEN_SNAPSHOTS = 30


class Guard:
    """What watches the device. The CPU is trusted, so this one only keeps time; guards.py has that of a GPU."""

    def steps(self, take: Callable[[], Array], chunk: Chunk) -> Array:
        """Take the steps of a chunk, and return their losses."""
        return take()

    def vouch(self, arrays: Mapping[str, Array], *, is_last: bool) -> None:
        """These arrays are about to be kept or returned."""

    def wants_snapshot(self, waited: float, last_took: float | None, for_checkpoint: bool) -> bool:
        return for_checkpoint or waited > SECONDS_BETWEEN_SNAPSHOTS

    def before_divergence(self) -> str:
        """The net is about to be blamed. Returns lines for the message."""
        return ""


class Loop:
    """Trains on from a snapshot. `last_good` is the latest one whose arrays were finite and vouched for.

    Each rank of a team runs this loop. Whatever comes from a clock, a signal or the user's functions passes through
    the team before it is acted on, so that all ranks take the same branches.
    """

    def __init__(
        self, plan: Plan, start: Snapshot, session: Session, placement: Placement, checkpoints: Checkpoints | None
    ) -> None:
        self.plan = plan
        self.last_good = start
        self.history = start.history.copy()
        self.session = session
        self.guard = Guard()
        self.setup_seconds = 0.0
        self.steps_per_round = len(session.batches.bounds) - 1
        self._options = options = plan.options
        self._team = session.team
        self._placement = placement
        self._checkpoints = checkpoints
        self._saves = self._team.led(checkpoints is not None)
        self._arrays: Mapping[str, Array] | None = start.state.arrays  # None while only the worker has the latest
        self._criterion = options.stopping_criterion
        if self._criterion is None and not options.has_limit:
            # The cross entropy of separable data falls for ever, by amounts that no longer matter.
            floor = 1e-4 if plan.prepared.objective.is_cross_entropy else 0
            self._criterion = StoppingCriterion(absolute_change=floor, relative_change=1e-4)
        self._judged = self._criterion.criterion if isinstance(self._criterion, StoppingCriterion) else "Loss"
        validation = plan.prepared.validation
        self._validator = validation and plan.prepared.objective.compile(validation, options.working_precision)
        criterion = self._criterion
        self._plateau = Plateau(criterion, self.steps_per_round) if isinstance(criterion, StoppingCriterion) else None
        self._snapshot_time = time.perf_counter()
        self._snapshot_took: float | None = None
        self._epoch = self._snapshot_time - self.history.seconds

    def run(self, display: Display, interrupt: threading.Event) -> StopReason:
        history, steps_before, team = self.history, self.history.steps, self._team
        self._epoch = time.perf_counter() - history.seconds
        reason = self._limit_reached()
        while reason is None:
            self._advance()
            if history.position == self.steps_per_round:
                self._close_round()
                if self._saves and self._guard_wants_snapshot(for_checkpoint=True):
                    self._take_snapshot()
                reason = team.led(None if team.rank else self._ask_callers(interrupt))
            if self._guard_wants_snapshot(for_checkpoint=False):
                self._take_snapshot()
            display.update(history, self._fraction_done())
            reason = reason or ("interrupted" if any(team.gathered(interrupt.is_set())) else self._limit_reached())
        # The checkpoint keeps an unfinished round open, so that resuming finishes it.
        if self._saves and self.last_good.history.steps < history.steps:
            self._take_snapshot(is_last=True)
        if history.position:
            self._close_round()
        if history.steps > steps_before:
            self.guard.vouch(self._present_arrays(), is_last=True)
        return reason

    def rehearse(self, steps: int) -> Iterator[None]:
        """Train until that many steps are done, with no word to the user. Yields after each few."""
        history = self.history
        while history.steps < steps and history.rounds < (self._options.max_training_rounds or math.inf):
            self._advance()
            if history.position == self.steps_per_round:
                self._close_round()
            yield
        self._present_arrays()

    def result(self) -> Net:
        """The best net, as rank 0 has it: processors of different kinds may round an update differently."""
        return self._net_with(self._team.shared(self._best_arrays()))

    def count_as_setup(self, seconds: float) -> None:
        self._epoch += seconds
        self.setup_seconds += seconds

    def best_net(self) -> Net:
        """The net that did best on the validation set, else the latest whose arrays are at hand."""
        return self._net_with(self._best_arrays())

    def _best_arrays(self) -> Mapping[str, Array]:
        return self.history.best_arrays or self._arrays or self.last_good.state.arrays

    def _advance(self) -> None:
        history, options = self.history, self._options
        chunk = self.session.next_chunk(history.rounds, history.position)
        if options.max_training_rounds:
            rounds = history.rounds + (history.position + np.arange(len(chunk))) / self.steps_per_round
            progress = rounds / options.max_training_rounds
        else:
            progress = np.full(len(chunk), min(history.seconds / options.seconds, 1))
        self._arrays = None
        place = (history.rounds, history.position, history.steps)
        rates = self.plan.rates(progress)
        if options.learning_rate_schedule:
            rates = np.array(self._team.led(rates.tolist()))
        losses = self.guard.steps(partial(self.session.run, chunk, *place, rates), chunk)
        for loss, size in zip(losses.tolist(), self.session.sizes(chunk), strict=True):
            if not math.isfinite(loss):
                raise self._divergence(f"the loss became {'NaN' if math.isnan(loss) else 'infinite'}")
            history.batch_losses.append(loss)
            history.open_loss += loss * size
            history.open_examples += size
            history.examples += size
            history.position += 1
        self._read_clock()

    def _read_clock(self) -> None:
        self.history.seconds = self._team.led(time.perf_counter() - self._epoch)

    def _close_round(self) -> None:
        history, prepared, team = self.history, self.plan.prepared, self._team
        if self._validator and prepared.validation:
            program = self._validator.program
            program = replace(program, arrays={**program.arrays, **self._present_arrays()})
            share, total = Dataset(prepared.validation.columns, prepared.validation.rows[team.rank :: team.size]), 0.0
            if len(share):
                losses = evaluation.run(self._validator._replace(program=program), share, self._placement)
                total = float(losses["Loss"].sum(dtype=np.float64))
            loss = sum(team.gathered(total)) / len(prepared.validation)
            if not math.isfinite(loss):
                raise self._divergence(f"the validation loss became {'NaN' if math.isnan(loss) else 'infinite'}")
            history.validation_losses.append(loss)
        if names := self._options.measurements:
            objective = prepared.objective.for_net(self._present_net())
            dataset = prepared.validation or prepared.training
            values = {} if team.rank else measure(objective, dataset, names, self._placement)
            for name, value in team.shared(values).items():
                history.measurements.setdefault(name, []).append(value)
        history.round_losses.append(history.open_loss / history.open_examples)
        history.position, history.open_loss, history.open_examples = 0, 0.0, 0
        if not prepared.validation:
            history.best_round = history.rounds
        elif not history.best_round or self._merit(history.rounds) > self._merit(history.best_round):
            history.best_round, history.best_arrays = history.rounds, self._present_arrays()
        self._read_clock()

    def _merit(self, round_number: int) -> tuple[float, float]:
        value = self.history.values_of(self._judged)[round_number - 1]
        merit = -math.inf if math.isnan(value) else direction(self._judged) * value
        return merit, -self.history.validation_losses[round_number - 1]

    def _ask_callers(self, interrupt: threading.Event) -> StopReason | None:
        history = self.history
        functions: dict[StopReason, object] = {
            "progress_function": self._options.progress_function,
            "stopping_criterion": self._criterion,
        }
        for reason, function in functions.items():
            if not callable(function):
                continue
            report = RoundReport(
                history.rounds,
                history.steps,
                history.seconds,
                history.round_losses[-1],
                history.validation_losses[-1] if history.validation_losses else None,
                {name: values[-1] for name, values in history.measurements.items()},
                self._present_net,
            )
            try:
                answer = function(report)
            except KeyboardInterrupt:
                interrupt.set()
                return None
            is_word = isinstance(answer, str) and answer.lower() in ("stop", "stoptraining")
            if report.stopped or is_word or answer is True or answer is np.True_:
                return reason
        return None

    def _limit_reached(self) -> StopReason | None:
        history, options = self.history, self._options
        if self._plateau and self._plateau.reached(history.values_of(self._judged)):
            return "plateau" if options.stopping_criterion is None else "stopping_criterion"
        if history.rounds >= (options.max_training_rounds or (math.inf if options.has_limit else MOST_ROUNDS)):
            return "max_training_rounds"
        return "time_goal" if history.seconds >= options.seconds else None

    def _fraction_done(self) -> float | None:
        history, options = self.history, self._options
        rounds = history.rounds + history.position / self.steps_per_round
        fraction = max(rounds / (options.max_training_rounds or math.inf), history.seconds / options.seconds)
        return min(fraction, 1) if options.has_limit else None

    def _guard_wants_snapshot(self, for_checkpoint: bool) -> bool:
        waited = time.perf_counter() - self._snapshot_time
        return self._team.led(self.guard.wants_snapshot(waited, self._snapshot_took, for_checkpoint))

    def _take_snapshot(self, is_last: bool = False) -> None:
        started = time.perf_counter()
        state = self.session.state()
        self._arrays = self._checked(state.arrays)
        self.guard.vouch(state.arrays, is_last=is_last)
        self.last_good = Snapshot(self.history.copy(), state)
        if self._checkpoints:
            self._checkpoints.save(self.last_good)
        self._snapshot_time = time.perf_counter()
        self._snapshot_took = self._snapshot_time - started

    def _present_arrays(self) -> Mapping[str, Array]:
        if self._arrays is None:
            self._arrays = self._checked(self.session.arrays())
        return self._arrays

    def _present_net(self) -> Net:
        return self._net_with(self._present_arrays())

    def _net_with(self, arrays: Mapping[str, Array]) -> Net:
        return self.plan.net.with_arrays({**self.plan.net.arrays, **arrays}, self.plan.program.dtype)

    def _checked(self, arrays: Mapping[str, Array]) -> Mapping[str, Array]:
        """A ReLU or a maximum can hide NaN from the loss, so the arrays are checked as well."""
        for name, array in arrays.items():
            if not np.isfinite(array).all():
                raise self._divergence(f'the array "{name}" became NaN or infinite')
        return arrays

    def _divergence(self, what: str) -> DivergenceError:
        history = self.history
        error = DivergenceError(
            f"Training diverged: {what} at batch {history.steps + 1}, in round {history.rounds + 1}.\n"
            f"{self.guard.before_divergence()}"
            f"Lower learning_rate (it was {self.plan.learning_rate:g}), scale the inputs and targets to about 1, "
            "or clip gradients, as in method=Adam(gradient_clipping=1). This error's `net` is the last sound one."
        )
        error.net = self.best_net()
        return error
