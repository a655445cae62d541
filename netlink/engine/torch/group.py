"""The workers that train one net together, over torch.distributed."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from netlink.engine.protocol import Meeting, RankLost
from netlink.engine.torch.meeting import meet

_INLINE = 248  # bytes of a message that travel with its length; most need no second exchange
_SECONDS_BETWEEN_BEATS = 0.5
_SECONDS_OF_GRACE = 2
_DONE = b"done"


class Group:
    """Every rank must make the same calls in the same order. They raise RankLost when another rank is gone."""

    def __init__(self, meeting: Meeting, device: torch.device) -> None:
        self.rank, self._size = meeting.rank, meeting.size
        self._leaving, self._farewell = threading.Event(), b""
        self._why = ""
        self._watcher: threading.Thread | None = None
        try:
            store, address = meet(meeting)
            self._messages = self._tensors = _gloo(store, "messages", meeting, address, meeting.patience)
            if meeting.silence:
                beats = _gloo(store, "beats", meeting, address, meeting.silence)
                self._watcher = threading.Thread(target=self._watch, args=(beats, meeting.silence), daemon=True)
                self._watcher.start()
        except (RuntimeError, OSError) as error:
            place = meeting.file or f"{meeting.host}:{meeting.port}"
            raise RankLost(f"the ranks could not meet at {place} ({_gist(error)})") from error
        self._nccl = (store, meeting) if device.type == "cuda" and dist.is_nccl_available() else None

    def gather(self, message: bytes) -> list[bytes]:
        """Each rank's message."""
        with self._together():
            return _gathered(self._messages, message)

    def broadcast(self, message: bytes) -> bytes:
        """Rank 0's message."""
        with self._together():
            head = _head(message)
            self._messages.broadcast([head]).wait()
            if (length := _length(head)) <= _INLINE:
                return head.numpy()[8 : 8 + length].tobytes()
            body = _padded(message, length)
            self._messages.broadcast([body]).wait()
            return body.numpy().tobytes()

    def add_up(self, tensor: Tensor) -> None:
        # Not before the first step, when it is settled that every rank has a card.
        if self._nccl:
            self._tensors, self._nccl = _nccl(*self._nccl), None
        with self._together():
            self._tensors.allreduce([tensor]).wait()

    def copy_from_first(self, tensor: Tensor) -> None:
        with self._together():
            self._tensors.broadcast([tensor]).wait()

    def leave(self, failure: str = "") -> None:
        """Wait for the others to finish, or tell them why this rank does not."""
        self._farewell = f"rank {self.rank} failed with {failure}".encode(errors="replace") if failure else _DONE
        self._leaving.set()
        if self._watcher:
            self._watcher.join()
        if not failure and self._tensors is not self._messages and hasattr(self._tensors, "shutdown"):
            self._tensors.shutdown()
        del self._messages, self._tensors, self._nccl

    @contextmanager
    def _together(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            if self._watcher:
                self._watcher.join(_SECONDS_OF_GRACE / 2)
            raise RankLost(self._why or f"the exchange with the other ranks failed ({_gist(error)})") from error

    def _watch(self, beats: Any, silence: float) -> None:
        """A rank may be slow for long, but its worker always beats. NCCL alone would wait for a dead one."""
        while not self._why:
            self._leaving.wait(_SECONDS_BETWEEN_BEATS)
            try:
                words = _gathered(beats, self._farewell)
            except RuntimeError as error:
                fate = f"has been silent for {silence:g} s" if "timed out" in str(error).lower() else "has died"
                self._why = f"another rank {fate} ({_gist(error)})"
                break
            if set(words) == {_DONE}:
                return
            self._why = next((word.decode() for word in words if word not in (b"", _DONE)), "")
        if not self._leaving.wait(_SECONDS_OF_GRACE):
            # Nothing else gets the main thread out of a collective.
            print(RankLost.MARK, *self._why.split(), file=sys.stderr, flush=True)
            os._exit(1)


def _gloo(store: Any, name: str, meeting: Meeting, address: str, seconds: float) -> Any:
    gloo = dist.ProcessGroupGloo
    options = gloo._Options()
    # By default it listens wherever the machine's name points.
    interfaces = [each for each in os.environ.get("GLOO_SOCKET_IFNAME", "").split(",") if each]
    with _patient_threads():
        options._devices = [gloo.create_device(interface=each) for each in interfaces] or [gloo.create_device(address)]
    options._timeout = timedelta(seconds=seconds)
    options._threads = len(options._devices)
    return gloo(dist.PrefixStore(name, store), meeting.rank, meeting.size, options)


@contextmanager
def _patient_threads() -> Iterator[None]:
    """Threads that start in the block do not push another off its core when they wake.

    Gloo's polling thread spins while the sending one holds a lock, so on a shared core each exchange took milliseconds.
    """
    with ExitStack() as stack:
        if sys.platform == "linux" and os.sched_getscheduler(0) == os.SCHED_OTHER:
            with suppress(OSError):
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
                stack.callback(os.sched_setscheduler, 0, os.SCHED_OTHER, os.sched_param(0))
        yield


def _nccl(store: Any, meeting: Meeting) -> Any:
    if meeting.one_machine:
        # NCCL prefers any other interface to loopback, even when it copies from card to card.
        os.environ.setdefault("NCCL_SOCKET_IFNAME", "=lo")
        os.environ.setdefault("NCCL_IB_DISABLE", "1")
    options = dist.ProcessGroupNCCL.Options()
    options._timeout = timedelta(seconds=meeting.patience)
    return dist.ProcessGroupNCCL(dist.PrefixStore("nccl", store), meeting.rank, meeting.size, options)


def _gathered(group: Any, message: bytes) -> list[bytes]:
    def of_all(own: Tensor) -> list[Tensor]:
        each = [torch.empty_like(own) for _ in range(group.size())]
        group.allgather([each], [own]).wait()
        return each

    heads = of_all(_head(message))
    lengths = list(map(_length, heads))
    bodies = [head[8:] for head in heads] if max(lengths) <= _INLINE else of_all(_padded(message, max(lengths)))
    return [body.numpy()[:length].tobytes() for body, length in zip(bodies, lengths, strict=True)]


def _head(message: bytes) -> Tensor:
    return _padded(len(message).to_bytes(8, "little") + message[:_INLINE], 8 + _INLINE)


def _length(head: Tensor) -> int:
    return int.from_bytes(head.numpy()[:8].tobytes(), "little")


def _padded(message: bytes, length: int) -> Tensor:
    return torch.from_numpy(np.frombuffer(bytearray(message.ljust(length, b"\0")), np.uint8))


def _gist(error: Exception) -> str:
    return str(error).rpartition("] ")[2].partition(". ")[0].strip()[:200] if str(error)[:1] == "[" else str(error)
