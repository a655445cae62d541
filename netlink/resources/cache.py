"""Where paclets are kept, and how they enter and leave.

paclets/KEY/     a whole paclet; it appears by one rename, so a folder here is never half written
work/            installations under way, and what interrupted ones had downloaded
checked/, locks/ only save work
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from netlink.errors import ResourceError

IN_USE = "in-use.lock"


def cache_dir() -> Path:
    """Return the writable cache, which need not exist yet."""
    if folder := os.environ.get("NETLINK_CACHE_DIR"):
        return _absolute(folder)
    import platformdirs

    try:
        return _absolute(platformdirs.user_cache_dir("netlink", appauthor=False))
    except (RuntimeError, KeyError):  # a user with no home folder can still read NETLINK_RESOURCE_PATH
        return Path("/nonexistent/.cache/netlink")


def search_path() -> list[Path]:
    """Return the caches in the order in which they are searched."""
    read_only = os.environ.get("NETLINK_RESOURCE_PATH", "").split(os.pathsep)
    return list(dict.fromkeys([*map(_absolute, filter(None, read_only)), cache_dir()]))


def _absolute(folder: str) -> Path:
    return Path(os.path.realpath(os.path.expanduser(folder)))


def copies(key: str) -> list[Path]:
    """Return every folder that holds a paclet, intact or not."""
    return [folder for cache in search_path() if os.path.isdir(folder := cache / "paclets" / key)]


def make_folder(folder: Path) -> Path:
    """Create a folder that other users can read whatever the umask, since paclets are public files."""
    if not folder.is_dir():
        make_folder(folder.parent)
        with suppress(FileExistsError):
            folder.mkdir()
            share(folder)
    return folder


def share(path: Path) -> None:
    with suppress(OSError):  # some mounts have no modes
        path.chmod(path.stat().st_mode | (0o055 if path.is_dir() else 0o044))


def read_json(path: Path) -> dict[str, Any]:
    """Return what one of netlink's notes holds, or nothing if it is absent or damaged."""
    with suppress(OSError, ValueError):
        if isinstance(contents := json.loads(path.read_bytes()), dict):
            return contents
    return {}


def write_json(path: Path, contents: dict[str, Any]) -> bool:
    """Replace a note atomically, and say whether that was possible."""
    temporary = path.with_name(f".{path.name}.{os.urandom(6).hex()}")
    try:
        temporary.write_text(json.dumps(contents), encoding="utf-8")
        share(temporary)
        temporary.replace(path)
    except OSError:
        with suppress(OSError):
            temporary.unlink()
        return False
    return True


def own_folder(name: str = "") -> Path | None:
    """Return a folder in the writable cache, or `None` where nothing can be written."""
    with suppress(OSError):
        if os.access(folder := make_folder(cache_dir() / name), os.W_OK):
            return folder
    return None


def mark_in_use(folder: Path) -> None:
    """Hold a shared lock until this process ends. It needs no permission to write."""
    import fcntl

    try:
        descriptor = os.open(folder / IN_USE, os.O_RDONLY)
    except OSError:
        return
    with suppress(OSError):  # some network filesystems have no locks
        fcntl.flock(descriptor, fcntl.LOCK_SH)


@contextmanager
def unused(folder: Path) -> Iterator[bool]:
    """Say whether no worker uses a paclet, and keep new ones waiting meanwhile."""
    import fcntl

    descriptor, free = None, True
    try:
        descriptor = os.open(folder / IN_USE, os.O_RDWR if os.access(folder / IN_USE, os.W_OK) else os.O_RDONLY)
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        free = not isinstance(error, BlockingIOError)
    try:
        yield free
    finally:
        if descriptor is not None:
            os.close(descriptor)


@contextmanager
def explaining_disk_errors(doing: str, folder: Path, remedy: str) -> Iterator[None]:
    """Turn a full or read-only disk into a `ResourceError`."""
    try:
        yield
    except OSError as error:
        raise ResourceError(f"Cannot {doing} in {folder}: {error.strerror or error}.\n{remedy}") from error
