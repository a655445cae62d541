"""How much memory a cache of decoded examples may take."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

_ASSUMED_BYTES = 8 << 30  # where the system does not say
_LIMIT_FILES = ("memory.max", "memory/memory.limit_in_bytes")  # of control groups, versions 2 and 1


def cache_bytes() -> int:
    """A quarter of the machine's memory, or of what a container or a cluster job allows."""
    limits = []
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with suppress(OSError):
        limits += group_limits(Path("/sys/fs/cgroup"), Path("/proc/self/cgroup").read_text())
    return min(limits, default=_ASSUMED_BYTES) // 4


def group_limits(root: Path, membership: str) -> list[int]:
    """The memory limits of the control groups named in `membership` and of their parents."""
    limits = []
    for line in membership.splitlines():
        group = Path(line.split(":", 2)[2].lstrip("/"))
        for part in (group, *group.parents):
            for file in map(Path, _LIMIT_FILES):
                with suppress(OSError, ValueError):  # a group with no limit has no such file, or says "max"
                    limits.append(int((root / file.parent / part / file.name).read_text()))
    return limits
