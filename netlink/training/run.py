"""One call of NetTrain from its first step to its results. After a fault, that takes more than one worker."""

from __future__ import annotations

import time
from contextlib import closing
from typing import Any

from netlink.devices import Placement
from netlink.devices.placement import InWorker
from netlink.devices.problems import warn_every_time
from netlink.engine import TrainerState, lease
from netlink.engine.shares import Division
from netlink.nets.initialize import settled_seed
from netlink.nets.net import Net
from netlink.training.checkpoints import Checkpoints, identity_of, packed, unpacked
from netlink.training.history import History, Snapshot
from netlink.training.interrupts import deferred_interrupt
from netlink.training.loop import Loop
from netlink.training.options import Options
from netlink.training.plan import Plan
from netlink.training.preparation import prepare
from netlink.training.progress import display_for
from netlink.training.results import StopReason, TrainingResults
from netlink.training.session import Session
from netlink.training.team import ALONE, Team


class Run:
    def __init__(self, net: Net, data: Any, options: Options, called: float, team: Team = ALONE) -> None:
        """Read the data and any checkpoint. Only rank 0 opens the folder, which the others need not have."""
        self.checkpoints = None if options.checkpoint is None or team.rank else Checkpoints(options.checkpoint)
        drawn = team.led(settled_seed(self.checkpoints.seed if self.checkpoints else None))
        seed = drawn if options.random_seed is None else settled_seed(options.random_seed)
        self.plan = Plan(prepare(net, data, options, seed), options, seed)
        self.start = self._resumed(team) or Snapshot(History(self.plan.batch_size), TrainerState({}))
        self._called = called
        self._interrupted = False

    def warn_of_idle_devices(self, devices: int) -> None:
        size, division = self.start.history.batch_size, Division.of(self.plan.program.graph, devices)
        if division.busy(size) < devices:
            why = f", and batch normalization needs {division.fewest} examples on each" if division.fewest > 1 else ""
            message = (
                f"Only {division.busy(size)} of {devices} devices have work: batch_size is their total, {size}{why}. "
                f"Use a batch_size of {devices * division.fewest} or more."
            )
            warn_every_time(UserWarning(message))

    def on_cpu(self, start: Snapshot, placement: Placement) -> Net:
        plan = self.plan
        with lease(placement.target, progress=bool(plan.options.progress)) as worker:
            # A copy of the examples pays only if it is read several times.
            may_hold = plan.options.max_training_rounds not in (1, 2)
            session = Session(worker, plan.job(start.state), plan.batches(start.history.batch_size), may_hold=may_hold)
            with closing(session):
                return self.finish(Loop(plan, start, session, InWorker(worker), self.checkpoints), placement)

    def finish(self, loop: Loop, placement: Placement) -> Net:
        options = self.plan.options
        display = display_for(options.progress, options.has_limit)
        summary = "failed" if placement.device.number is None else f"failed on {placement.device}"
        # All that is not training counts as set-up, the steps that a fault has cost too.
        loop.setup_seconds = time.perf_counter() - self._called - (loop.history.seconds - self.start.history.seconds)
        try:
            with deferred_interrupt() as interrupt:
                try:
                    if self._interrupted:
                        interrupt.set()
                    reason = loop.run(display, interrupt)
                finally:
                    self._interrupted = interrupt.is_set()
            results = _results(loop, reason, placement)
            trained = loop.result()
            summary = results.summary()
        finally:
            display.close(summary)
        trained.settle(training=results)
        return trained

    def _resumed(self, team: Team) -> Snapshot | None:
        if not self.checkpoints and team.size == 1:
            return None
        identity, options = identity_of(self.plan), self.plan.options
        team.require_alike(
            {**identity, "max_training_rounds": options.max_training_rounds, "time_goal": options.time_goal}
        )
        snapshot = self.checkpoints.resume(self.plan, identity) if self.checkpoints else None
        stored = team.shared(snapshot and packed(snapshot))
        return unpacked(stored) if stored else None


def _results(loop: Loop, reason: StopReason, placement: Placement) -> TrainingResults:
    history = loop.history
    return TrainingResults(
        round_losses=history.round_losses,
        batch_losses=history.batch_losses,
        validation_losses=history.validation_losses,
        measurements=history.measurements,
        best_round=history.best_round,
        total_rounds=history.rounds,
        total_batches=history.steps,
        batch_size=history.batch_size,
        batches_per_round=loop.steps_per_round,
        learning_rate=loop.plan.learning_rate,
        random_seed=loop.plan.seed,
        examples_per_second=history.examples / history.seconds,
        setup_seconds=loop.setup_seconds,
        training_seconds=history.seconds,
        stop_reason=reason,
        device=placement.device,
        engine=placement.target.engine,
        fallback_reason=placement.fallback_reason,
        libraries=loop.session.worker.record_libraries(),
        ranks=loop.session.team.size,
    )
