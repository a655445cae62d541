"""What tells a broken GPU from a net that diverges or fits perfectly, on either engine."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from typing import NoReturn

import numpy as np

from netlink.devices import trust
from netlink.devices.gpus import OnCards
from netlink.devices.placement import InWorker
from netlink.devices.selftest import exercises_for
from netlink.engine import Feed, lease
from netlink.engine.shares import Division
from netlink.errors import DivergenceError
from netlink.graph import Array
from netlink.training.loop import SECONDS_BETWEEN_SNAPSHOTS, Guard, Loop
from netlink.training.session import Chunk, Session

_NEGLIGIBLE = 1e-3  # a loss that may be another device's zero
_DISAGREEMENT = 0.1  # of a loss: far beyond rounding, even in 16 bits
_DRAWS = 8  # for a net with dropout, whose masks may differ between devices
_RANDOM = {"Dropout", "_random_uniform_like"}
_SECONDS_BETWEEN_CHECKS_OF_ZEROS = 30.0
_SECONDS_TO_REPLAY = 60.0
_STEPS_OF_DRIFT = 20  # rounding moves the course of a run by some steps
_SECONDS_FOR_A_SNAPSHOT = 0.05  # until one has been timed
# A snapshot includes a self-test, so it waits for this many times what the last one took.
_PATIENCE_FOR_CHECKPOINTS, _PATIENCE = 10, 50


class CardGuard(Guard):
    """Raises Fault when the card is shown to be wrong."""

    def __init__(self, placement: OnCards, loop: Loop) -> None:
        self._placement = placement
        self._session = loop.session
        self._loop = loop
        self._exercises = exercises_for(loop.plan.program.graph)
        self._doubt: tuple[Feed, int] | None = None  # a batch whose loss was zero, and its step
        self._zeros_checked = -np.inf
        self._zeros_explained = False
        self._not_finite: tuple[Feed, int] | None = None

    def steps(self, take: Callable[[], Array], chunk: Chunk) -> Array:
        step = self._loop.history.steps
        losses = take() if self._session.latest else self._first_step(take)
        if (bad := np.flatnonzero(~np.isfinite(losses))).size:
            self._not_finite = (self._session.feed(chunk, bad[0]), step + int(bad[0]))
        elif (zeros := np.flatnonzero(losses == 0)).size:
            self._doubt = (self._session.feed(chunk, zeros[-1]), step + int(zeros[-1]))
            self._settle_doubt()
        return losses

    def vouch(self, arrays: Mapping[str, Array], *, is_last: bool) -> None:
        self._self_test()
        self._settle_doubt(now=is_last)
        if self._session.latest and not any(array.any() for array in arrays.values()):
            self._compare(self._session.feed(self._session.latest, 0), self._loop.history.steps)

    def wants_snapshot(self, waited: float, last_took: float | None, for_checkpoint: bool) -> bool:
        if for_checkpoint:
            return waited >= _PATIENCE_FOR_CHECKPOINTS * (last_took or 0)
        return waited >= min(_PATIENCE * (last_took or _SECONDS_FOR_A_SNAPSHOT), SECONDS_BETWEEN_SNAPSHOTS)

    def before_divergence(self) -> str:
        plan, step = self._loop.plan, self._loop.history.steps
        self._self_test()
        if self._replay(step + step // 10 + _STEPS_OF_DRIFT) is not None:
            if plan.program.precision == "Mixed" and self._placement.target.engine == "mxnet":
                return 'The CPU does not diverge there, so 16 bits overflowed: use working_precision="Real32".\n'
            self._condemn(f"it reached NaN or infinity by batch {step + 1}, and the CPU does not on the same batches")
        if self._not_finite and plan.program.precision != "Mixed":
            self._compare(*self._not_finite)
        return ""

    def _first_step(self, take: Callable[[], Array]) -> Array:
        """It binds, tunes and compiles, which is set-up."""
        started = time.perf_counter()
        with trust.explaining_a_wait(self._placement.together, bool(self._loop.plan.options.progress)):
            losses = take()
        self._loop.count_as_setup(time.perf_counter() - started)
        return losses

    def _self_test(self) -> None:
        trust.check(self._session.worker, self._placement.together, self._exercises)

    def _settle_doubt(self, now: bool = False) -> None:
        """A net that fits perfectly gives zeros for the rest of the run, so they are checked only now and then."""
        if not self._doubt or not (now or time.monotonic() > self._zeros_checked + _SECONDS_BETWEEN_CHECKS_OF_ZEROS):
            return
        (feed, step), self._doubt = self._doubt, None
        self._self_test()
        # The devices agree now. If the batch is far from fitted, the zero may have been a passing fault.
        if self._compare(feed, step) > _NEGLIGIBLE and not self._zeros_explained:
            losses = self._replay(step + 1 + _STEPS_OF_DRIFT)
            if losses is not None and min(losses[max(0, step - _STEPS_OF_DRIFT) :]) > _NEGLIGIBLE:
                self._condemn(f"it gave a loss of 0 for batch {step + 1}, and the CPU gives {losses[step]:.4g}")
            self._zeros_explained = True
        self._zeros_checked = time.monotonic()

    def _compare(self, feed: Feed, step: int) -> float:
        """Give one batch to the run's own trainer and to one on the CPU in the same state. Return the CPU's loss."""
        plan, session = self._loop.plan, self._session
        state = session.state()
        job = plan.job(state)
        if session.devices > 1 and (fewest := Division.of(job.program.graph, session.devices).fewest) > 1:
            # Shares are normalized apart, so only a batch that is not divided is the same on the CPU.
            feed = {name: column[: 2 * fewest - 1] for name, column in feed.items()}
        draws = _DRAWS if any(node.op in _RANDOM for node in plan.program.graph.nodes) else 1
        arguments = ([feed] * draws, step, np.zeros(draws))
        on_card = session.call("run", *arguments)
        with lease(self._placement.cpu) as worker:
            trainer = worker.create("trainer", job)
            on_cpu = worker.call(trainer, "run", *arguments)
            worker.release(trainer)
        if np.isfinite(on_cpu).all():
            margin = _NEGLIGIBLE + _DISAGREEMENT * np.abs(on_cpu).max()
            if not (on_card.min() <= on_cpu.max() + margin and on_cpu.min() <= on_card.max() + margin):
                self._condemn(f"for one batch it gives a loss of {on_card[0]:.4g}, and the CPU gives {on_cpu[0]:.4g}")
        session.restart(plan.job(state, session.devices))  # those steps have changed the moments
        return float(on_cpu.min())

    def _replay(self, steps: int) -> Sequence[float] | None:
        """Each batch's loss when the CPU goes on from the last good state. None if it diverges or takes too long."""
        plan, start, cpu = self._loop.plan, self._loop.last_good, self._placement.cpu
        if plan.prepared.generate is not None:  # those batches are gone
            return None
        deadline = time.monotonic() + _SECONDS_TO_REPLAY
        with lease(cpu) as worker, suppress(DivergenceError):
            session = Session(worker, plan.job(start.state), plan.batches(start.history.batch_size))
            with closing(session):
                loop = Loop(plan, start, session, InWorker(worker), None)
                for _ in loop.rehearse(steps):
                    if time.monotonic() > deadline:
                        return None
                return loop.history.batch_losses
        return None

    def _condemn(self, mistake: str) -> NoReturn:
        raise trust.condemned(self._session.worker, self._placement.together, mistake)
