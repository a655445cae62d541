"""Data that may not fit in memory: how much a cache may take, and reading from a mapped file."""

from __future__ import annotations

import mmap
import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from netlink.engine.cores import control_groups
from netlink.graph import Array

_ASSUMED_BYTES = 8 << 30  # where the system does not say
_LIMIT_FILES = ("memory.max", "memory/memory.limit_in_bytes")  # of control groups, versions 2 and 1


@cache
def cache_bytes() -> int:
    """A quarter of the machine's memory, or of what a container or a cluster job allows."""
    limits = []
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with suppress(OSError):
        limits += group_limits(Path("/sys/fs/cgroup"), Path("/proc/self/cgroup").read_text())
    return min(limits, default=_ASSUMED_BYTES) // 4


def read_ahead(array: Array, rows: Array) -> None:
    """Ask for these rows of a mapped file, all at once. Else the system reads far around each one, in turn."""
    mapping: Any = array
    while isinstance(mapping, np.ndarray):
        mapping = mapping.base
    if not (isinstance(mapping, mmap.mmap) and hasattr(mmap, "MADV_WILLNEED") and array.flags.c_contiguous):
        return
    size = array.nbytes // len(array)
    starts = array.ctypes.data - np.frombuffer(mapping, np.uint8).ctypes.data + rows.astype(np.int64) * size
    with suppress(OSError):  # it is only advice
        for start in starts.tolist():
            mapping.madvise(mmap.MADV_WILLNEED, start - start % mmap.PAGESIZE, size + start % mmap.PAGESIZE)


def group_limits(root: Path, membership: str) -> list[int]:
    """The memory limits of the control groups named in `membership` and of their parents."""
    limits = []
    for _, group in control_groups(membership):
        for file in map(Path, _LIMIT_FILES):
            with suppress(OSError, ValueError):  # a group with no limit has no such file, or says "max"
                limits.append(int((root / file.parent / group / file.name).read_text()))
    return limits
