"""The parent's side of one worker process."""

from __future__ import annotations

import itertools
import os
import signal
import subprocess
import sys
import threading
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from typing import Any, cast

from netlink import resources
from netlink.engine.channel import Channel, shared_memory
from netlink.engine.protocol import Block, Feed, Program, Target
from netlink.engine.worker import BACKEND, SERVICE
from netlink.errors import EngineError
from netlink.graph import Array

BACKENDS = {
    "mxnet": "netlink.engine.mxnet.backend:MXNetBackend",
    "torch": "netlink.engine.torch.backend:TorchBackend",
}

# A fresh interpreter that never imports the user's main module, so scripts need no __main__ guard.
_BOOTSTRAP = "import sys; sys.path[:] = sys.argv[2:]; from netlink.engine.worker import main; main(sys.argv[1])"
_KEEPING_NOTHING = ("evaluate", "run")  # of their arguments, once they return
_KEPT_EVALUATORS = 16
_ROUTINE_NOTICES = ("MXNet start using engine", "subgraph backend is not in use")
_PIPE_BYTES = 1 << 20
_WSL_DRIVER = "/usr/lib/wsl/lib"
_SECONDS_TO_LOAD_FOR_A_CARD = 300  # a broken driver can hang


class WorkerDied(EngineError):
    """The process has ended."""


class Worker:
    """A running engine. One thread uses it at a time, with at most one request outstanding."""

    def __init__(self, target: Target, threads: int, *, progress: bool = True) -> None:
        runtime = resources.require(target.paclet, progress=progress) if target.paclet else None
        self.target = target
        self.sound = True  # False once a request has failed or was abandoned, or the process has ended
        self.proven: set[str] = set()  # the parts of the self-test that this very process has passed
        self.trainers_made = 0
        self._overdue: float | None = None
        self._handles = itertools.count(2)
        self._evaluators: dict[weakref.ref[Program], int] = {}
        self._recorded = False
        shared = shared_memory()
        self._process = subprocess.Popen(
            [sys.executable, "-c", _BOOTSTRAP, "" if shared is None else str(shared), *map(os.path.abspath, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
            pass_fds=() if shared is None else (shared,),
            env=_environment(target, threads, runtime),
            # Ctrl-C at the terminal is the parent's to handle.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        pipes = cast("list[FileIO]", [self._process.stdout, self._process.stdin, self._process.stderr])
        _widen(pipes[:2])
        self._channel = Channel(pipes[0], pipes[1], shared)
        self._errors = pipes[2]
        self._output: deque[bytes] = deque(maxlen=16)
        self._listener = threading.Thread(target=self._listen, name="netlink worker output", daemon=True)
        self._listener.start()
        self._start = (BACKENDS[target.engine], target, runtime)

    @property
    def pid(self) -> int:
        return self._process.pid

    def load_engine(self) -> None:
        with self.time_limit(_SECONDS_TO_LOAD_FOR_A_CARD if self.target.gpu else None):
            self.call(SERVICE, "start", *self._start)

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    @contextmanager
    def time_limit(self, seconds: float | None) -> Iterator[None]:
        """End the process if the block takes longer, so that the call under way raises EngineError."""

        def end() -> None:
            self._overdue = seconds
            self._process.kill()

        timer = threading.Timer(seconds or 0, end)
        timer.daemon = True
        if seconds is not None:
            timer.start()
        try:
            yield
        finally:
            timer.cancel()

    def send(self, handle: int, method: str, *arguments: object) -> None:
        """Start a call, so that the caller can work while the engine does. `receive` must follow."""
        self.sound = False
        try:
            self._channel.send((handle, method, arguments), lend=method in _KEEPING_NOTHING)
        except OSError:
            raise self._death() from None

    def receive(self) -> Any:
        try:
            succeeded, result = self._channel.receive()
        except (EOFError, OSError):
            raise self._death() from None
        # CUDA errors stick to a process, so a worker whose engine has failed is not lent again.
        self.sound = not isinstance(result, EngineError)
        if not succeeded:
            raise result
        return result

    def call(self, handle: int, method: str, *arguments: object) -> Any:
        self.send(handle, method, *arguments)
        return self.receive()

    def create(self, factory: str, argument: object) -> int:
        """Make a "trainer" or an "evaluator" in the worker, and return its handle."""
        handle = next(self._handles)
        self.trainers_made += factory == "trainer"
        self.call(SERVICE, "create", handle, factory, argument)
        return handle

    def release(self, handle: int) -> None:
        self.call(SERVICE, "release", handle)

    def free_card(self) -> None:
        """Give back the memory of a GPU, but for the little that the process itself needs there."""
        while self._evaluators:
            self.release(self._evaluators.popitem()[1])
        self.call(BACKEND, "free_cached_memory")

    def evaluate(self, program: Program, feed: Feed | Block) -> list[Array]:
        """The worker keeps the programs used last, so each is sent and bound once. A block's outputs are joined."""
        key = weakref.ref(program)
        handle = self._evaluators.pop(key, None)
        if handle is None:
            for old in list(self._evaluators):
                if old() is None or len(self._evaluators) >= _KEPT_EVALUATORS:
                    self.release(self._evaluators.pop(old))
            handle = self.create("evaluator", program)
        self._evaluators[key] = handle
        request = (SERVICE, "evaluate", handle) if type(feed) is Block else (handle, "evaluate")
        outputs = self.call(*request, feed)
        if not self._recorded:
            self.record_libraries()
        return outputs

    def record_libraries(self) -> tuple[resources.Library, ...]:
        """Return the libraries that the worker has mapped, and keep them for `netlink resources loaded`."""
        libraries = self.call(SERVICE, "libraries")
        resources.record_loaded(libraries)
        self._recorded = True
        return libraries

    def close(self) -> None:
        self.sound = False
        self._process.kill()
        self._process.wait()
        self._channel.close()

    def disown(self) -> None:
        """In a forked child, let go of the parent's worker without disturbing it."""
        self.sound = False
        self._process.returncode = 0
        self._channel.close()
        self._errors.close()

    def _listen(self) -> None:
        with self._errors:
            while text := self._errors.read(4096):
                self._output.append(text)

    def _death(self) -> WorkerDied:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(2)
        self.close()
        self._listener.join(1)
        status = self._process.returncode
        how = f"was ended by signal {-status} ({signal.strsignal(-status)})" if status < 0 else f"exited with {status}"
        if self._overdue is not None:
            how = f"gave no answer within {self._overdue:g} s"
        elif status == -9:
            how += ", which often means that the system ran out of memory"
        lines = b"".join(self._output).decode(errors="replace").strip().splitlines()
        lines = [line for line in lines if not any(notice in line for notice in _ROUTINE_NOTICES)][-20:]
        said = "Its last output:\n  " + "\n  ".join(lines) if lines else "It printed nothing."
        return WorkerDied(f"The {self.target.engine} worker {how}. The next call starts a new one. {said}")


def _environment(target: Target, threads: int, runtime: resources.Runtime | None) -> dict[str, str]:
    # Settings left over from another MXNet installation could switch a wrong result back on.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MXNET_")}
    environment["CUDA_VISIBLE_DEVICES"] = target.gpu or ""
    environment.update(dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), str(threads)))
    environment.update(target.settings)
    if target.gpu and os.path.isdir(_WSL_DRIVER):  # some distributions do not tell the loader of it
        environment["LD_LIBRARY_PATH"] = ":".join(filter(None, [environment.get("LD_LIBRARY_PATH"), _WSL_DRIVER]))
    return runtime.environment(environment) if runtime else environment


def _widen(pipes: list[FileIO]) -> None:
    if sys.platform == "linux":
        import fcntl

        for pipe in pipes:
            with suppress(PermissionError):  # the user's allowance of pipe memory is spent
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
