"""One call of NetTrain from its first step to its results. After a fault, that takes more than one worker."""

from __future__ import annotations

import time
from contextlib import closing

from netlink.devices import Placement
from netlink.devices.placement import InWorker
from netlink.engine import lease
from netlink.nets.net import Net
from netlink.training.checkpoints import Checkpoints
from netlink.training.history import Snapshot
from netlink.training.interrupts import deferred_interrupt
from netlink.training.loop import Loop
from netlink.training.plan import Plan
from netlink.training.progress import display_for
from netlink.training.results import StopReason, TrainingResults
from netlink.training.session import Session


class Run:
    def __init__(self, plan: Plan, start: Snapshot, checkpoints: Checkpoints | None, called: float) -> None:
        self.plan = plan
        self.checkpoints = checkpoints
        self._called = called
        self._seconds_before = start.history.seconds  # of the calls that a checkpoint has from earlier
        self._interrupted = False

    def on_cpu(self, start: Snapshot, placement: Placement) -> Net:
        plan = self.plan
        with lease(placement.target, progress=bool(plan.options.progress)) as worker:
            session = Session(worker, plan.job(start.state), plan.batches(start.history.batch_size))
            with closing(session):
                return self.finish(Loop(plan, start, session, InWorker(worker), self.checkpoints), placement)

    def finish(self, loop: Loop, placement: Placement) -> Net:
        options = self.plan.options
        display = display_for(options.progress, options.has_limit)
        summary = "failed" if placement.device.number is None else f"failed on {placement.device}"
        # All that is not training counts as set-up, the steps that a fault has cost too.
        loop.setup_seconds = time.perf_counter() - self._called - (loop.history.seconds - self._seconds_before)
        try:
            with deferred_interrupt() as interrupt:
                try:
                    if self._interrupted:
                        interrupt.set()
                    reason = loop.run(display, interrupt)
                finally:
                    self._interrupted = interrupt.is_set()
            results = _results(loop, reason, placement)
            summary = results.summary()
        finally:
            display.close(summary)
        trained = loop.best_net()
        trained.settle(training=results)
        return trained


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
    )
