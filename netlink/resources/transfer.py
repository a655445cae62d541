"""What all sources share: running transfers side by side, their progress, and checking what arrives."""

from __future__ import annotations

import os
import queue
import re
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Protocol

from netlink.errors import ResourceError
from netlink.resources.integrity import CHUNK
from netlink.resources.paclet import Wheel, size_text

if TYPE_CHECKING:
    from tqdm import tqdm

THREADS = 3  # the largest wheel is a third of the GPU set: with more threads it gets less, and ends last and alone
Location = str | os.PathLike[str] | None  # a folder, a bundle, a URL, or the default source


class Cancelled(Exception):
    """Ends a transfer because another one failed, or the user interrupted."""


class BadTransfer(ResourceError):
    """A download has the wrong hash, which a second one may not have."""


class Source(Protocol):
    """Somewhere to get wheels. It prints as a description that holds no credentials."""

    def read(self, wheel: Wheel, work: Path, transfers: Transfers) -> Iterator[bytes]:
        """Yield a wheel's bytes, and raise before the end unless they have the pinned size and hash."""


class Transfers:
    """Runs jobs side by side under one progress display, and stops them all when one fails."""

    def __init__(self, title: str, total: int, progress: bool) -> None:
        self._title, self._total, self._progress = title, total, progress
        self._done: dict[str, int] = {}
        self._stopped = threading.Event()
        self._bar: tqdm | None = None
        self._last_line = time.monotonic()

    def report(self, name: str, done: int) -> None:
        """Note how many bytes of one transfer have arrived."""
        self._done[name] = max(done, self._done.get(name, 0))
        self.pause(0)

    def pause(self, seconds: float) -> None:
        """Wait, and raise `Cancelled` if there is no point in going on."""
        if self._stopped.wait(seconds) if seconds else self._stopped.is_set():
            raise Cancelled

    def run(self, jobs: Sequence[Callable[[], object]]) -> None:
        waiting = list(reversed(jobs))
        outcomes: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()

        def work() -> None:
            while not self._stopped.is_set():
                try:
                    job = waiting.pop()
                except IndexError:
                    return
                try:
                    job()
                    outcomes.put(None)
                except BaseException as error:
                    outcomes.put(error)

        # These are daemons and not a pool, so that Ctrl-C need not wait for a silent server.
        threads = [threading.Thread(target=work, daemon=True) for _ in range(THREADS)]
        self._open_display()
        try:
            for thread in threads:
                thread.start()
            remaining = len(jobs)
            while remaining:
                try:
                    if error := outcomes.get(timeout=0.2):
                        raise error
                    remaining -= 1
                except queue.Empty:
                    pass
                self._show()
        finally:
            self._stopped.set()
            for thread in filter(threading.Thread.is_alive, threads):
                thread.join(0.5)
            if self._bar is not None:
                self._bar.close()

    def _open_display(self) -> None:
        say(f"{self._title} ({size_text(self._total)})" if self._total else self._title, self._progress)
        if self._progress and sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules):
            from tqdm import tqdm

            self._bar = tqdm(total=self._total or None, unit="B", unit_scale=True, leave=False)

    def _show(self) -> None:
        done = sum(list(self._done.values()))
        if self._bar is not None:
            self._bar.update(done - self._bar.n)
        elif time.monotonic() - self._last_line > 10:
            self._last_line = time.monotonic()
            say(f"  {size_text(done)} so far", self._progress)


def receive(
    source: Source, wheel: Wheel, work: Path, transfers: Transfers, take: Callable[[Iterator[bytes]], object]
) -> None:
    """Hand a wheel's bytes to `take`, which must read them all and trust none until then."""

    def counted() -> Iterator[bytes]:
        done = 0
        for chunk in source.read(wheel, work, transfers):
            transfers.report(wheel.filename, done := done + len(chunk))
            yield chunk

    try:
        take(counted())
    except BadTransfer:  # what an earlier run left, or one mishap, must not condemn the server's copy
        take(counted())


def save(path: Path, chunks: Iterable[bytes]) -> None:
    with path.open("wb") as file:
        file.writelines(chunks)


def say(message: str, progress: bool = True) -> None:
    if progress and sys.stderr is not None:
        print(f"netlink: {message}", file=sys.stderr, flush=True)


def chunks_of(file: IO[bytes]) -> Iterator[bytes]:
    while chunk := file.read(CHUNK):
        yield chunk


def checked(chunks: Iterable[bytes], size: int, sha256: str, what: str) -> Iterator[bytes]:
    """Pass on no more than the pinned size, and raise at the end unless it was the pinned file."""
    import hashlib

    digest, seen = hashlib.sha256(), 0
    for chunk in chunks:
        seen += len(chunk)
        if seen > size:
            raise ResourceError(f"{what} is longer than the pinned {size:,} bytes, so it was altered.")
        digest.update(chunk)
        yield chunk
    if seen < size:
        raise ResourceError(f"{what} is truncated or altered: it has {seen:,} of the pinned {size:,} bytes.")
    if digest.hexdigest() != sha256:
        raise ResourceError(wrong_hash(what, sha256, digest.hexdigest()))


def wrong_hash(what: str, pinned: str, found: str) -> str:
    return f"{what} was damaged or altered.\n  pinned SHA-256: {pinned}\n  found:          {found}"


def check_free_space(folder: Path, needed: int, doing: str, remedy: str) -> None:
    if (free := shutil.disk_usage(folder).free) < needed:
        raise ResourceError(
            f"{doing} needs {size_text(needed)} of free space in {folder}, which has {size_text(free)}.\n{remedy}"
        )


def is_offline() -> bool:
    return os.environ.get("NETLINK_OFFLINE", "").strip().lower() not in ("", "0", "false", "no", "off")


def without_credentials(text: str) -> str:
    """Remove the user, the password and the query from every URL in a text.

    >>> without_credentials("from https://ann:p@ss/w@mirror.example/w?token=1 today")
    'from https://mirror.example/w today'
    """
    text = re.sub(r"://\S*@", "://", re.sub(r"(/[^\s?]*)\?\S*", r"\1", text))
    return re.sub(r"://[^\s/:\[]*:(?!\d+\b)\S*", "://…", text)  # what is left of a password that holds a ?
