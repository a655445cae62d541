"""Notices changed files without hashing gigabytes at each start.

A verified file gets a stamp: its size, inode and times. A file whose stamp differs is hashed again, and stamped anew
if it is intact, as after the cache was copied. The stamps are in the paclet's receipt or, for someone who cannot write
there, in a note in their own cache.
"""

from __future__ import annotations

import os
import time
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from netlink.resources import cache
from netlink.resources.paclet import File, Paclet

RECEIPT = "receipt.json"
FORMAT = 1
CHUNK = 1 << 20
_ALWAYS_AFFORDABLE = 250_000_000  # bytes that are hashed in a fraction of a second


def locate(paclet: Paclet) -> tuple[Path | None, list[str]]:
    """Return the first intact copy of a paclet, if any, and what is wrong with the copies before it."""
    problems: list[str] = []
    for folder in cache.copies(paclet.key):
        if not (found := check(paclet, folder)):
            return folder, problems
        problems += found
    return None, problems


def check(paclet: Paclet, folder: Path, *, thorough: bool = False) -> list[str]:
    """Return what is wrong with one copy. A thorough check hashes every file, whatever its stamp."""
    receipt = cache.read_json(_note(folder)) or cache.read_json(folder / RECEIPT)
    known = receipt.get("stamps") if receipt.get("format") == FORMAT else None
    known = known if isinstance(known, dict) else {}
    same_boot = receipt.get("unflushed_in_boot") in (None, _boot())
    problems, stamps, hashed = [], {}, False
    for file in paclet.files:
        path = folder / file.path
        try:
            stamp, old = _stamp(file, path), known.get(file.path)
            if thorough or not ((same_boot and stamp == old) or _is_unrecordable_copy(paclet, stamp, old, same_boot)):
                hashed = True
                if stamp["size"] != file.size or sha256_of(path) != file.sha256:
                    problems.append(f"{path} has changed since it was verified")
                    continue
            stamps[file.path] = stamp
        except OSError as error:
            reason = "is missing" if isinstance(error, FileNotFoundError) else f"cannot be read ({error.strerror})"
            problems.append(f"{path} {reason}")
    if hashed:
        _remember(paclet, folder, stamps)
    return problems


def _is_unrecordable_copy(paclet: Paclet, stamp: dict[str, Any], old: Any, same_boot: bool) -> bool:
    """Say whether size and modification time must do.

    A read-only image gives files new inodes. With nowhere to note a new stamp, each start would hash it all again.
    """
    return (
        paclet.installed_size > _ALWAYS_AFFORDABLE
        and isinstance(old, dict)
        and (not same_boot or stamp["inode"] != old.get("inode"))
        and all(stamp[field] == old.get(field) for field in ("sha256", "size", "modified"))
        and cache.own_folder("checked") is None
    )


def seal(paclet: Paclet, folder: Path) -> None:
    """Stamp files that were verified as they were written."""
    # Whole even seconds survive any archive or filesystem, and a time in the past differs from that of any later write.
    past = int(time.time()) // 2 * 2 - 2
    for file in paclet.files:
        cache.share(folder / file.path)
        with suppress(OSError):
            os.utime(folder / file.path, (past, past))
    (folder / cache.IN_USE).touch()
    cache.share(folder / cache.IN_USE)
    # Flushing gigabytes takes longer than installing them. Only a crash can lose them, and a new boot follows a crash.
    if (boot := _boot()) is None:
        _flush(paclet, folder)
    stamps = {file.path: _stamp(file, folder / file.path) for file in paclet.files}
    cache.write_json(folder / RECEIPT, _receipt(paclet, stamps) | {"unflushed_in_boot": boot})


def sha256_of(path: Path) -> str:
    import hashlib

    digest = hashlib.sha256()
    with path.open("rb", buffering=0) as file:
        while chunk := file.read(CHUNK):
            digest.update(chunk)
    return digest.hexdigest()


def _remember(paclet: Paclet, folder: Path, stamps: dict[str, Any]) -> None:
    _flush(paclet, folder)
    if cache.write_json(folder / RECEIPT, _receipt(paclet, stamps)):
        with suppress(OSError):
            _note(folder).unlink()
    elif cache.own_folder("checked"):
        cache.write_json(_note(folder), _receipt(paclet, stamps))


def _receipt(paclet: Paclet, stamps: dict[str, Any]) -> dict[str, Any]:
    return {"format": FORMAT, "name": paclet.name, "version": paclet.version, "stamps": stamps}


def _stamp(file: File, path: Path) -> dict[str, Any]:
    status = path.stat()
    return {
        "sha256": file.sha256,
        "size": status.st_size,
        "modified": status.st_mtime_ns,
        "changed": status.st_ctime_ns,
        "inode": status.st_ino,
    }


def _note(folder: Path) -> Path:
    return cache.cache_dir() / "checked" / f"{folder.name}-{zlib.crc32(os.fsencode(folder)):08x}.json"


def _flush(paclet: Paclet, folder: Path) -> None:
    for file in paclet.files:
        with suppress(OSError), (folder / file.path).open("rb") as opened:
            os.fsync(opened.fileno())


def _boot() -> str | None:
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_bytes().decode().strip()
    return None
