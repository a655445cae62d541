"""Installs paclets into the writable cache."""

from __future__ import annotations

import functools
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from netlink.errors import ResourceError
from netlink.resources import cache, integrity, workspace
from netlink.resources.paclet import Paclet, Wheel
from netlink.resources.transfer import THREADS, Source, Transfers, check_free_space, chunks_of, say

ELSEWHERE = "Free some space, or set NETLINK_CACHE_DIR to a writable folder that has room."


class Installed(NamedTuple):
    """A paclet in a cache. `fetched` is false if it was there already."""

    name: str
    version: str
    folder: Path
    fetched: bool


def ensure(paclets: Sequence[Paclet], source: Source | None = None, *, progress: bool = True) -> list[Installed]:
    """Install those of the paclets that have no intact copy."""
    folders = {paclet: integrity.locate(paclet)[0] for paclet in paclets}
    fetched: dict[Paclet, Path] = {}
    if absent := [paclet for paclet in paclets if folders[paclet] is None]:
        problems = [problem for paclet in absent for problem in integrity.locate(paclet)[1]]
        for problem in problems:
            say(problem, progress)
        doing = f"install {', '.join(paclet.name for paclet in absent)}"
        try:
            with cache.explaining_disk_errors(doing, cache.cache_dir(), ELSEWHERE), ExitStack() as turns:
                for paclet in sorted(absent):  # in one order everywhere, so that installers cannot deadlock
                    turns.enter_context(workspace.turn_to_install(paclet, progress))
                    folders[paclet] = integrity.locate(paclet)[0]
                if absent := [paclet for paclet in absent if folders[paclet] is None]:
                    fetched = _fetch(absent, source, progress)
        except ResourceError as error:
            if problems:
                raise ResourceError(f"{'; '.join(problems)}, and fetching it again failed.\n{error}") from None
            raise
    return [Installed(each.name, each.version, folders[each] or fetched[each], each in fetched) for each in paclets]


def _fetch(paclets: list[Paclet], source: Source | None, progress: bool) -> dict[Paclet, Path]:
    from netlink.resources.sources import open_source

    source = source or open_source(None)
    names = ", ".join(paclet.name for paclet in paclets)
    jobs = sorted(((paclet, wheel) for paclet in paclets for wheel in paclet.wheels), key=lambda job: -job[1].size)
    remaining, published, lock = {paclet: len(paclet.wheels) for paclet in paclets}, {}, threading.Lock()
    transfers = Transfers(f"installing {names} from {source}", sum(wheel.size for _, wheel in jobs), progress)
    workspace.sweep()
    with workspace.workspace(keep_downloads=True) as work:
        # A wheel is deleted once it is unpacked, so only those under way need room.
        needed = sum(paclet.installed_size for paclet in paclets) + sum(wheel.size for _, wheel in jobs[:THREADS])
        resumed = sum(
            path.stat().st_size for _, wheel in jobs if (path := workspace.claim_partial(wheel.sha256, work)).exists()
        )
        check_free_space(cache.cache_dir(), needed - resumed, f"Installing {names}", ELSEWHERE)

        def stage(paclet: Paclet, wheel: Wheel) -> None:
            _take_files(wheel, source, work, work / paclet.key, transfers)
            with lock:
                remaining[paclet] -= 1
                if not remaining[paclet]:
                    published[paclet] = workspace.publish(paclet, work / paclet.key)

        transfers.run([functools.partial(stage, *job) for job in jobs])
    return published


def _take_files(wheel: Wheel, source: Source, work: Path, folder: Path, transfers: Transfers) -> None:
    from netlink.resources.pip_source import PipSource, installed_files
    from netlink.resources.unpack import unpack, write_file

    if isinstance(source, PipSource) and (paths := installed_files(wheel)):
        with suppress(ResourceError):  # altered since pip installed it, so download it after all
            for file, path in zip(wheel.files, paths, strict=True):
                with path.open("rb") as original:
                    write_file(file, chunks_of(original), folder, str(path), transfers)
            transfers.report(wheel.filename, wheel.size)
            return
    path = source.fetch(wheel, work, transfers)
    unpack(wheel, path, folder, transfers)
    if path.parent == work:
        path.unlink()
