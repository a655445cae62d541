"""Several cards of one machine on the bridge, which takes a process for each."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator, Mapping
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from typing import Any

from netlink.engine.process import Worker
from netlink.engine.protocol import Meeting, RankLost, Target, TrainingJob
from netlink.engine.shares import Division
from netlink.engine.worker import BACKEND, SERVICE

_Call = tuple[Any, ...]  # a handle, a method and its arguments

_SECONDS_TO_LOAD = 300
_SECONDS_FOR_THE_CAUSE = 2  # a worker may report a lost peer before that peer's own failure arrives


class Crew(Worker):
    """The first card's worker, which leads those of the others. To its caller, it is one worker with all the cards."""

    def __init__(self, target: Target, threads: int, *, progress: bool = True) -> None:
        first, *others = (target._replace(gpu=card) for card in target.cards)
        threads = max(1, threads // len(target.cards))
        super().__init__(first, threads, progress=progress)
        self.target = target
        self._others = [Worker(each, threads, progress=progress) for each in others]
        self._folder = tempfile.TemporaryDirectory(prefix="netlink-", ignore_cleanup_errors=True)
        self._trainers: dict[int, tuple[tuple[int, ...], Division]] = {}
        self._pending: list[Future[Any]] = []
        self._method = ""

    def load_engine(self) -> None:
        members, handle = [self, *self._others], next(self._handles)
        path = os.path.join(self._folder.name, "store")
        with self.time_limit(_SECONDS_TO_LOAD):
            self._start_calls({k: (SERVICE, "start", *member._start) for k, member in enumerate(members)})
            self.receive()
            meetings = [Meeting(k, len(members), True, file=path) for k in range(len(members))]
            self._start_calls({k: (SERVICE, "create", handle, "group", each) for k, each in enumerate(meetings)})
            self.receive()

    @contextmanager
    def time_limit(self, seconds: float | None) -> Iterator[None]:
        with super().time_limit(seconds), ExitStack() as limits:
            for worker in self._others:
                limits.enter_context(worker.time_limit(seconds))
            yield

    def create(self, factory: str, argument: object) -> int:
        if not isinstance(argument, TrainingJob):
            return super().create(factory, argument)
        handle, devices = next(self._handles), argument.devices
        self._start_calls(dict.fromkeys(devices, (SERVICE, "create", handle, factory, argument)))
        self.receive()
        self._trainers[handle] = (devices, Division.of(argument.program.graph, len(devices)))
        return handle

    def release(self, handle: int) -> None:
        devices = self._trainers.pop(handle)[0] if handle in self._trainers else (0,)
        self._start_calls(dict.fromkeys(devices, (SERVICE, "release", handle)))
        self.receive()

    def send(self, handle: int, method: str, *arguments: Any) -> None:
        call = (handle, method, *arguments)
        if (handle, method) == (BACKEND, "free_cached_memory"):
            return self._start_calls(dict.fromkeys(range(1 + len(self._others)), call))
        if handle not in self._trainers:
            return super().send(handle, method, *arguments)
        devices, division = self._trainers[handle]
        if method == "run" and len(devices) > 1:
            batches, step, rates = arguments
            parts = {device: division.part(batches, device) for device in devices}
            self._start_calls({k: (handle, method, part, step, rates, weights) for k, (part, weights) in parts.items()})
        else:
            self._start_calls(dict.fromkeys(devices if method in ("capacity", "hold") else devices[:1], call))

    def receive(self) -> Any:
        if not self._pending:
            return super().receive()
        try:
            wait(self._pending, return_when=FIRST_EXCEPTION)
            wait(self._pending, _SECONDS_FOR_THE_CAUSE)
            if errors := [error for call in self._pending if call.done() and (error := call.exception())]:
                raise min(errors, key=lambda error: isinstance(error, RankLost))
        except BaseException:
            self.close()  # the others would wait for the one that failed
            wait(self._pending)
            self._pending = []
            self.close()
            raise
        answers, self._pending = [call.result() for call in self._pending], []
        self.sound = True
        return min(answers) if self._method == "capacity" else answers[0]

    def close(self) -> None:
        for worker in (self, *self._others):
            if self._pending:  # threads still read from the pipes
                worker._process.kill()
            else:
                Worker.close(worker)
        self._folder.cleanup()

    def disown(self) -> None:
        for worker in (self, *self._others):
            Worker.disown(worker)
        self._folder._finalizer.detach()  # type: ignore[attr-defined]

    def _start_calls(self, calls: Mapping[int, _Call]) -> None:
        members = [self, *self._others]
        self.sound, self._method = False, next(iter(calls.values()))[1]
        threads = ThreadPoolExecutor(len(calls), "netlink crew")
        self._pending = [threads.submit(_call_alone, members[device], call) for device, call in calls.items()]
        threads.shutdown(wait=False)


def _call_alone(worker: Worker, call: _Call) -> Any:
    Worker.send(worker, *call)
    return Worker.receive(worker)
