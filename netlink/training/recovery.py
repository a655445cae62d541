"""Training on a GPU, which may be slower than the CPU, run out of memory or fail at any moment."""

from __future__ import annotations

import math
import time
from contextlib import AbstractContextManager, closing

import numpy as np

from netlink.data.batches import ShuffledBatches, batch_bounds
from netlink.data.dataset import Dataset
from netlink.devices import Placement, trust
from netlink.devices.gpus import InCardWorker, OnCards, Undecided
from netlink.devices.problems import Fault, Problem
from netlink.devices.selftest import exercises_for
from netlink.engine import Feed, Worker, WorkerDied, lease
from netlink.engine.protocol import HOST_CAPACITY
from netlink.graph.rewrites import uses_batch_statistics
from netlink.nets.net import Net
from netlink.resources.transfer import say
from netlink.training.guards import CardGuard
from netlink.training.history import Snapshot
from netlink.training.loop import Loop
from netlink.training.plan import Plan
from netlink.training.run import Run
from netlink.training.session import Session

_TIMED_BATCHES = 256
_SECONDS_OF_TIMING = 0.2


def train_with_gpu(run: Run, start: Snapshot, placement: Placement) -> Net:
    """Finish the run on the card if that is possible, and else on the CPU from the last good state."""
    if isinstance(placement, Undecided):
        placement = _faster(run.plan, start, placement)
    if not isinstance(placement, OnCards):
        return run.on_cpu(start, placement)
    run.warn_of_idle_devices(cards := len(placement.cards))
    plan, size, may_hold = run.plan, start.history.batch_size, True
    least = 2 if uses_batch_statistics(plan.program.graph) else 1
    while True:
        resized, session, loop = _with_batch_size(start, size), None, None
        try:
            with _worker_for(plan, placement) as worker:
                session = Session(worker, plan.job(resized.state, cards), plan.batches(size), may_hold=may_hold)
                with closing(session):
                    loop = Loop(plan, resized, session, InCardWorker(worker, placement), run.checkpoints)
                    loop.guard = CardGuard(placement, loop)
                    return run.finish(loop, placement)
        except Fault as fault:
            problem = fault.problem
        if loop and loop.last_good is not resized:
            start = loop.last_good
        if problem.reason == "out_of_memory":
            if may_hold and (session is None or session.held_bytes > HOST_CAPACITY):
                may_hold = False
                continue
            if session and plan.options.batch_size is None and size // 2 >= least:
                size //= 2
                say(f"{problem.found}, so the batch size is now {size}", bool(plan.options.progress))
                continue
            if session and session.latest:
                feeds = (session.feed(session.latest, position) for position in range(len(session.latest)))
                largest = max(feeds, key=lambda feed: sum(column.size for column in feed.values()))
                problem = _what_would_fit(plan, start, placement, largest, least, problem)
        history = start.history
        doing = f"training on from batch {history.steps + 1}, in round {history.rounds + 1}," if history.steps else None
        return run.on_cpu(start, placement.give_up(problem, doing or "training"))


def _worker_for(plan: Plan, placement: OnCards) -> AbstractContextManager[Worker]:
    exercises = exercises_for(plan.program.graph)
    return trust.proven_worker(placement.together, exercises, progress=bool(plan.options.progress))


def _with_batch_size(start: Snapshot, size: int) -> Snapshot:
    """Other batches make another round, so an open one begins again, with the arrays that it has reached."""
    if size == start.history.batch_size:
        return start
    history = start.history.copy()
    history.batch_size, history.position, history.open_loss, history.open_examples = size, 0, 0.0, 0
    return Snapshot(history, start.state)


def _what_would_fit(
    plan: Plan, start: Snapshot, placement: OnCards, feed: Feed, least: int, problem: Problem
) -> Problem:
    """Try ever smaller parts of the batch that did not fit."""
    size = rows = len(next(iter(feed.values())))
    found = f"{problem.found} with batches of {rows}"
    while (size := size // 2) >= least:
        try:
            with _worker_for(plan, placement) as worker:
                session = Session(
                    worker, plan.job(start.state, len(placement.cards)), plan.batches(size), may_hold=False
                )
                with closing(session):
                    session.call("run", [{name: column[:size] for name, column in feed.items()}], 0, np.zeros(1))
                    session.arrays()  # a queued step fails only when its result is read
        except Fault as fault:
            if fault.problem.reason != "out_of_memory":
                return fault.problem
        else:
            remedy = f"Use batch_size={size}, which fits, or leave it out so that netlink finds a size."
            return problem._replace(found=found, remedy=remedy)
    return problem._replace(found=f"{found}, and no smaller batch fits")


def _faster(plan: Plan, start: Snapshot, undecided: Undecided) -> Placement:
    """Time the net itself on both. Nothing of those steps is kept."""
    card = undecided.candidate("training")
    cpu = Placement(card.cpu if card else undecided.target, fallback_reason=undecided.fallback_reason)
    if card is None:
        return cpu
    try:
        with _worker_for(plan, card) as worker:
            on_card = _seconds_per_step(worker, plan, start)
    except Fault as fault:
        if fault.problem.reason == "out_of_memory" and plan.options.batch_size is None:
            return card  # so large a net is no work for a CPU, and a smaller batch may fit
        return card.give_up(fault.problem, "training")
    with lease(cpu.target) as worker:
        try:
            # For a large net, a single step on the CPU can take minutes.
            with worker.time_limit(10 + 20 * on_card):
                on_cpu = _seconds_per_step(worker, plan, start)
        except WorkerDied:
            on_cpu = math.inf
    chosen = card if on_card < on_cpu else cpu
    slow = "far longer" if math.isinf(on_cpu) else f"{1e3 * on_cpu:.3g} ms"
    times = f"a step takes {1e3 * on_card:.3g} ms on {card.device} and {slow} on the CPU"
    say(f"{times}, so {chosen.device} trains", bool(plan.options.progress))
    return chosen


def _seconds_per_step(worker: Worker, plan: Plan, start: Snapshot) -> float:
    dataset = plan.prepared.training
    size = min(start.history.batch_size, len(dataset))
    count = min(len(dataset) // size, _TIMED_BATCHES, max(1, HOST_CAPACITY // (size * dataset.example_bytes))) * size
    batches = ShuffledBatches(Dataset(dataset.columns, dataset.rows[:count]), batch_bounds(count, size), plan.seed)
    best, spent, step = math.inf, 0.0, 0
    with closing(Session(worker, plan.job(start.state), batches)) as session:
        # The first steps bind, tune and capture, so it is the best of several calls that counts.
        for call in range(200):
            place = divmod(step, count // size)
            started = time.perf_counter()
            chunk = session.next_chunk(*place)
            session.run(chunk, *place, step, np.zeros(len(chunk)))
            seconds = time.perf_counter() - started
            best, spent, step = min(best, seconds / len(chunk)), spent + seconds * (call > 0), step + len(chunk)
            if call >= 4 and spent > _SECONDS_OF_TIMING:
                break
    return best
