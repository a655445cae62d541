"""Workers are started on demand, lent to one caller at a time, and kept for the next."""

from __future__ import annotations

import atexit
import os
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from netlink.engine.cores import thread_count
from netlink.engine.process import Worker
from netlink.engine.protocol import Feed, Program, Target
from netlink.engine.worker import BACKEND
from netlink.graph import Array

# Each worker computes on all cores, so more than a few at once would only cost memory.
_BRIEF_CALLS_AT_ONCE = 4


class _Pool:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.brief_calls = threading.Semaphore(_BRIEF_CALLS_AT_ONCE)
        self.workers: dict[Worker, tuple[Target, int]] = {}
        self.idle: defaultdict[tuple[Target, int], list[Worker]] = defaultdict(list)

    def take(self, target: Target, progress: bool = True) -> Worker:
        kind = (target, thread_count())
        with self.lock:
            if self.idle[kind]:
                return self.idle[kind].pop()
        worker = Worker(*kind, progress=progress)
        with self.lock:
            self.workers[worker] = kind
        try:
            worker.load_engine()
        except BaseException:
            worker.sound = False
            self.give_back(worker)
            raise
        return worker

    def give_back(self, worker: Worker) -> None:
        with self.lock:
            kind = self.workers.get(worker)
            if kind and worker.sound and len(self.idle[kind]) < _BRIEF_CALLS_AT_ONCE:
                self.idle[kind].append(worker)
                return
            self.workers.pop(worker, None)
        worker.close()


_pool = _Pool()


@contextmanager
def lease(target: Target, *, progress: bool = True) -> Iterator[Worker]:
    """Have a worker to oneself for a long task. Nobody waits behind it; `progress` is for a first download."""
    pool = _pool
    worker = pool.take(target, progress)
    try:
        yield worker
    finally:
        pool.give_back(worker)


def evaluate(target: Target, program: Program, feed: Feed) -> list[Array]:
    """Evaluate one batch on any free worker."""
    pool = _pool
    with pool.brief_calls:
        worker = pool.take(target)
        try:
            return worker.evaluate(program, feed)
        finally:
            pool.give_back(worker)


def ask(target: Target, method: str, *arguments: object) -> Any:
    """Call a method of the `Backend` protocol, such as "gradients" or "shapes", on any free worker."""
    with _pool.brief_calls, lease(target) as worker:
        return worker.call(BACKEND, method, *arguments)


def shutdown() -> None:
    """End the engine workers and free their memory. A busy one ends with its call; a later call starts a new one."""
    with _pool.lock:
        idle = [worker for workers in _pool.idle.values() for worker in workers]
        _pool.idle.clear()
        _pool.workers.clear()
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
