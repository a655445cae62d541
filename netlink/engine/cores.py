"""How many threads an engine should compute with."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from netlink.errors import OptionError


def thread_count() -> int:
    """The cores that this process may use, capped by NETLINK_THREADS, else by OMP_NUM_THREADS."""
    if cap := os.environ.get("NETLINK_THREADS"):
        if not cap.strip().isdecimal() or int(cap) < 1:
            raise OptionError(f"NETLINK_THREADS must be a whole number from 1, but it is {cap!r}.")
    else:
        cap = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    cores = _usable_cores()
    return min(cores, int(cap) or cores) if cap.strip().isdecimal() else cores


@cache
def _usable_cores() -> int:
    if sys.platform != "linux":
        return os.cpu_count() or 1
    with suppress(OSError):
        quota = cgroup_limit(Path("/sys/fs/cgroup"), Path("/proc/self/cgroup").read_text())
        return min(_physical_cores(), quota or sys.maxsize)
    return _physical_cores()


def _physical_cores() -> int:
    processors = os.sched_getaffinity(0)
    try:
        topology = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
        return len({Path(topology.format(number)).read_text() for number in processors})
    except OSError:
        return len(processors)


def cgroup_limit(root: Path, membership: str) -> int | None:
    """The tightest CPU quota, in whole cores, of the control groups named in `membership` and of their parents."""
    limits = []
    for controllers, group in control_groups(membership):
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        # A group with no quota has no such file, or says "max" or -1.
        with suppress(OSError, ValueError):
            text = " ".join((root / controllers / group / name).read_text() for name in files)
            quota, period = map(int, text.split())
            if quota > 0:
                limits.append(max(1, quota // period))
    return min(limits, default=None)


def control_groups(membership: str) -> Iterator[tuple[str, Path]]:
    """Each group that the text of /proc/self/cgroup names, and each of its parents, with its controllers."""
    for line in membership.splitlines():
        _, controllers, name = line.split(":", 2)
        group = Path(name.lstrip("/"))
        for part in (group, *group.parents):
            yield controllers, part
