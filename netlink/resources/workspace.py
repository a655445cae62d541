"""Private folders in the cache, where a paclet is put together before one rename publishes it.

Locks only keep two installers from doing the same work. Some shared filesystems ignore them, so nothing else rests
on them: no two processes ever write to one file.
"""

from __future__ import annotations

import os
import shutil
import socket
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from netlink.resources import cache, integrity
from netlink.resources.paclet import Paclet
from netlink.resources.transfer import say

_ABANDONED_AFTER = 3600  # seconds without a write, for an installer on another host
_LONGEST_WAIT = 1800  # seconds, after which an installer does the work itself


@contextmanager
def workspace(*, keep_downloads: bool = False) -> Iterator[Path]:
    """Give a new folder. If an error ends the block, partial downloads in it can be kept for the next try."""
    folder = cache.make_folder(cache.cache_dir() / "work") / f"{_host()}-{os.getpid()}-{os.urandom(6).hex()}"
    folder.mkdir()
    try:
        yield folder
    except BaseException as error:
        if keep_downloads and not isinstance(error, OSError):  # a full disk needs its space back
            for partial in folder.glob("*.part"):
                with suppress(OSError):
                    partial.replace(folder.parent / partial.name)
        raise
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def sweep(*, downloads: bool = False) -> None:
    """Delete what dead installers left. Their partial downloads are kept, unless `downloads` is set."""
    work = cache.cache_dir() / "work"
    for folder in work.glob("*-*-*"):
        with suppress(OSError, ValueError):
            if _is_abandoned(folder):
                for partial in folder.glob("*.part"):
                    partial.replace(work / partial.name)
                shutil.rmtree(folder)
    for partial in work.glob("*.part") if downloads else ():
        partial.unlink(missing_ok=True)


def claim_partial(name: str, folder: Path) -> Path:
    """Return the path for a download in a workspace, holding whatever an earlier try left of it."""
    path = folder / f"{name}.part"
    with suppress(OSError):
        if os.access(folder.parent / path.name, os.R_OK | os.W_OK):
            (folder.parent / path.name).rename(path)
    return path


def publish(paclet: Paclet, staged: Path) -> Path:
    """Move a whole paclet into the cache, in place of a damaged copy if there is one."""
    integrity.seal(paclet, staged)
    target = cache.make_folder(cache.cache_dir() / "paclets") / paclet.key
    for attempts_left in range(3, -1, -1):
        try:
            staged.rename(target)
            break
        except OSError:
            if not integrity.check(paclet, target):  # another installer was quicker
                break
            if not attempts_left:
                raise
            discard(target)
    return target


def discard(folder: Path) -> None:
    """Take a folder out of the cache in one step, then delete it."""
    with workspace() as trash, suppress(FileNotFoundError):
        folder.rename(trash / folder.name)


@contextmanager
def turn_to_install(paclet: Paclet, progress: bool) -> Iterator[None]:
    """Wait until no other process is installing a paclet."""
    import filelock

    lock = filelock.FileLock(cache.make_folder(cache.cache_dir() / "locks") / f"{paclet.key}.lock")
    with suppress(OSError, NotImplementedError):  # no locks here, another user's lock file, or too long a wait
        try:
            lock.acquire(timeout=0)
        except filelock.Timeout:
            say(f"waiting for another process that is installing {paclet.name}", progress)
            lock.acquire(timeout=_LONGEST_WAIT)
    try:
        yield
    finally:
        lock.release()


def _is_abandoned(folder: Path) -> bool:
    host, process, _ = folder.name.split("-")
    if host == _host():
        try:
            os.kill(int(process), 0)
        except ProcessLookupError:
            return True
        except PermissionError:
            pass
    return time.time() - max(path.lstat().st_mtime for path in [folder, *folder.rglob("*")]) > _ABANDONED_AFTER


def _host() -> str:
    """Name the scope in which a process number means something; containers can share a host name."""
    scope = socket.gethostname()
    with suppress(OSError):
        scope += os.readlink("/proc/self/ns/pid")
    return f"{zlib.crc32(scope.encode()):08x}"
