"""Workers are started on demand, lent to one caller at a time, and kept for the next."""

from __future__ import annotations

import atexit
import os
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakSet

from netlink.engine.cores import thread_count
from netlink.engine.process import Worker
from netlink.engine.protocol import Block, Feed, Program, Target
from netlink.engine.worker import BACKEND
from netlink.graph import Array

# Each worker computes on all cores, so more than a few at once would only cost memory. A GPU has just one.
_BRIEF_CALLS_AT_ONCE = 4
_SECONDS_TO_WAIT_FOR_A_BUSY_WORKER = 0.05  # most calls are shorter, and starting another takes longer
_TRAINERS_PER_CPU_WORKER = 50  # oneDNN's caches only grow, and once full they keep nothing new
_SECONDS_IDLE_ON_A_CARD = 60.0  # even with no arrays, a process holds hundreds of megabytes there


class _Shelf:
    """The workers of one target and thread count."""

    def __init__(self) -> None:
        self.idle: list[Worker] = []  # those that serve brief calls come last
        self.serving: WeakSet[Worker] = WeakSet()
        self.brief_calls = 0
        self.last_use = 0.0
        self.timer: threading.Timer | None = None


class _Pool:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.returned = threading.Condition(self.lock)
        self.waiting = 0
        self.workers: set[Worker] = set()
        self.shelves: defaultdict[tuple[Target, int], _Shelf] = defaultdict(_Shelf)
        self.reserved: set[Target] = set()

    def take(self, target: Target, *, brief: bool, progress: bool = True) -> tuple[_Shelf, Worker]:
        threads = thread_count()
        with self.lock:
            shelf = self.shelves[target, threads]
            idle = shelf.idle
            if brief:
                if not idle and shelf.brief_calls:
                    self._wait_for_turn(shelf, 1 if target.gpu else _BRIEF_CALLS_AT_ONCE)
                shelf.brief_calls += 1
                if idle:
                    return shelf, idle.pop()
            elif idle and not (target in self.reserved and len(idle) == 1 and idle[0] in shelf.serving):
                shelf.serving.discard(idle[0])
                return shelf, idle.pop(0)
        worker: Worker | None = None
        try:
            if target.gpu:
                self._vacate(target)
            if target.engine == "torch" and len(target.cards) > 1:
                from netlink.engine.crew import Crew

                worker = Crew(target, threads, progress=progress)
            else:
                worker = Worker(target, threads, progress=progress)
            with self.lock:
                self.workers.add(worker)
            worker.load_engine()
        except BaseException:
            if worker:
                worker.sound = False
            self.give_back(shelf, worker, brief=brief)
            raise
        return shelf, worker

    def give_back(self, shelf: _Shelf, worker: Worker | None, *, brief: bool) -> None:
        with self.lock:
            shelf.brief_calls -= brief
            if self.waiting:
                self.returned.notify_all()
            if worker is None:
                return
            is_worn = worker.trainers_made >= _TRAINERS_PER_CPU_WORKER and not worker.target.gpu
            if worker.sound and not is_worn and worker in self.workers and len(shelf.idle) < _BRIEF_CALLS_AT_ONCE:
                if brief:
                    shelf.serving.add(worker)
                shelf.idle.insert(len(shelf.idle) if brief else 0, worker)
                if worker.target.gpu:
                    shelf.last_use = time.monotonic()
                    self._watch(shelf)
                return
            self.workers.discard(worker)
        worker.close()

    def _vacate(self, target: Target) -> None:
        """End the idle workers of other targets on these cards. A card in exclusive mode admits one process."""
        ended = []
        with self.lock:
            for (other, _), shelf in self.shelves.items():
                if other != target and other not in self.reserved and set(other.cards) & set(target.cards):
                    ended += shelf.idle
                    shelf.idle.clear()
            self.workers.difference_update(ended)
        for worker in ended:
            worker.close()

    def _wait_for_turn(self, shelf: _Shelf, most: int) -> None:
        self.waiting += 1
        try:
            self.returned.wait_for(lambda: shelf.idle or not shelf.brief_calls, _SECONDS_TO_WAIT_FOR_A_BUSY_WORKER)
            self.returned.wait_for(lambda: shelf.idle or shelf.brief_calls < most)
        finally:
            self.waiting -= 1

    def _watch(self, shelf: _Shelf) -> None:
        if shelf.timer is None:
            left = shelf.last_use + _SECONDS_IDLE_ON_A_CARD - time.monotonic()
            shelf.timer = threading.Timer(left, self._leave_card, [shelf])
            shelf.timer.daemon = True
            shelf.timer.start()

    def _leave_card(self, shelf: _Shelf) -> None:
        with self.lock:
            shelf.timer = None
            if time.monotonic() < shelf.last_use + _SECONDS_IDLE_ON_A_CARD:
                return self._watch(shelf)
            kept = [worker for worker in shelf.idle[-1:] if worker.target in self.reserved]
            ended = [worker for worker in shelf.idle if worker not in kept]
            shelf.idle[:] = kept
            self.workers.difference_update(ended)
        for worker in ended:
            worker.close()


_pool = _Pool()


@contextmanager
def lease(target: Target, *, progress: bool = True) -> Iterator[Worker]:
    """Have a worker to oneself for a long task. Nobody waits behind it; `progress` is for a first download."""
    pool = _pool
    shelf, worker = pool.take(target, brief=False, progress=progress)
    try:
        yield worker
    finally:
        pool.give_back(shelf, worker, brief=False)


@contextmanager
def borrow(target: Target) -> Iterator[Worker]:
    """Have a worker for a brief task, which others may wait for."""
    pool = _pool
    shelf, worker = pool.take(target, brief=True)
    try:
        yield worker
    finally:
        pool.give_back(shelf, worker, brief=True)


def evaluate(target: Target, program: Program, feed: Feed | Block) -> list[Array]:
    """Evaluate on any free worker. This is `borrow` written out, since every call of a net pays for it."""
    pool = _pool
    shelf, worker = pool.take(target, brief=True)
    try:
        return worker.evaluate(program, feed)
    finally:
        pool.give_back(shelf, worker, brief=True)


def ask(target: Target, method: str, *arguments: object) -> Any:
    """Call a method of the `Backend` protocol, such as "gradients" or "shapes", on any free worker."""
    with borrow(target) as worker:
        return worker.call(BACKEND, method, *arguments)


def reserve(target: Target) -> None:
    """Until `shutdown`, keep one worker that has served brief calls for those alone, also on an idle card."""
    with _pool.lock:
        _pool.reserved.add(target)


def shutdown() -> None:
    """End the engine workers and free their memory. A busy one ends with its call; a later call starts a new one."""
    with _pool.lock:
        idle = [worker for shelf in _pool.shelves.values() for worker in shelf.idle]
        for shelf in _pool.shelves.values():
            shelf.idle.clear()
            if shelf.timer:
                shelf.timer.cancel()
                shelf.timer = None
        _pool.workers.clear()
        _pool.reserved.clear()
    for worker in idle:
        worker.close()


def _start_afresh() -> None:
    global _pool
    for worker in _pool.workers:
        worker.disown()
    _pool = _Pool()


atexit.register(shutdown)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
