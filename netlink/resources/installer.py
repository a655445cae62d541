"""Installs paclets into the writable cache."""

from __future__ import annotations

import functools
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from netlink.errors import ResourceError
from netlink.resources import cache, integrity, workspace
from netlink.resources.paclet import Paclet, Wheel
from netlink.resources.transfer import THREADS, Location, Source, Transfers, check_free_space, receive, say

ELSEWHERE = "Free some space, or set NETLINK_CACHE_DIR to a writable folder that has room."


class Installed(NamedTuple):
    """A paclet in a cache. `fetched` is false if it was there already."""

    name: str
    version: str
    folder: Path
    fetched: bool


def ensure(paclets: Sequence[Paclet], location: Location = None, *, progress: bool = True) -> list[Installed]:
    """Install those of the paclets that have no intact copy."""
    located = {paclet: integrity.locate(paclet) for paclet in paclets}
    folders = {paclet: folder for paclet, (folder, _) in located.items()}
    fetched: dict[Paclet, Path] = {}
    if absent := [paclet for paclet in paclets if folders[paclet] is None]:
        problems = [problem for paclet in absent for problem in located[paclet][1]]
        for problem in problems:
            say(problem, progress)
        doing = f"install {', '.join(paclet.name for paclet in absent)}"
        try:
            with cache.explaining_disk_errors(doing, cache.cache_dir(), ELSEWHERE), ExitStack() as turns:
                for paclet in sorted(absent):  # in one order everywhere, so that installers cannot deadlock
                    turns.enter_context(workspace.turn_to_install(paclet, progress))
                    folders[paclet] = integrity.locate(paclet)[0]
                if absent := [paclet for paclet in absent if folders[paclet] is None]:
                    fetched = _fetch(absent, location, progress)
        except ResourceError as error:
            if problems:
                raise ResourceError(f"{'; '.join(problems)}, and fetching it again failed.\n{error}") from None
            raise
    return [Installed(each.name, each.version, folders[each] or fetched[each], each in fetched) for each in paclets]


def _fetch(paclets: list[Paclet], location: Location, progress: bool) -> dict[Paclet, Path]:
    from netlink.resources.sources import open_source

    names = ", ".join(paclet.name for paclet in paclets)
    users: dict[str, list[tuple[Paclet, Wheel]]] = {}  # two paclets may take their files from one wheel
    for paclet in paclets:
        for wheel in paclet.wheels:
            users.setdefault(wheel.sha256, []).append((paclet, wheel))
    wheels = sorted((group[0][1] for group in users.values()), key=lambda wheel: -wheel.size)
    remaining, published, lock = {paclet: len(paclet.wheels) for paclet in paclets}, {}, threading.Lock()
    workspace.sweep()
    with workspace.workspace(keep_downloads=True) as work:
        source = open_source(location, paclets, work, progress)
        _check_room(paclets, wheels, work, f"Installing {names}")
        transfers = Transfers(f"installing {names} from {source}", sum(wheel.size for wheel in wheels), progress)

        def stage(sha256: str) -> None:
            _take_files([(wheel, work / paclet.key) for paclet, wheel in users[sha256]], source, work, transfers)
            for paclet, _ in users[sha256]:
                with lock:
                    remaining[paclet] -= 1
                    if not remaining[paclet]:
                        published[paclet] = workspace.publish(paclet, work / paclet.key)

        transfers.run([functools.partial(stage, wheel.sha256) for wheel in wheels])
    return published


def _check_room(paclets: list[Paclet], largest_first: list[Wheel], work: Path, doing: str) -> None:
    partials = [workspace.claim_partial(wheel.sha256, work) for wheel in largest_first]
    # Only the wheels that are under way can be on the disk.
    needed = sum(paclet.installed_size for paclet in paclets) + sum(wheel.size for wheel in largest_first[:THREADS])
    needed -= sum(path.stat().st_size for path in partials if path.exists())
    check_free_space(cache.cache_dir(), needed, doing, ELSEWHERE)


def _take_files(takers: list[tuple[Wheel, Path]], source: Source, work: Path, transfers: Transfers) -> None:
    """Put the files of one wheel into the folder of each paclet that takes some."""
    from netlink.resources.pip_source import PipSource
    from netlink.resources.unpack import copy_installed, unpack

    if isinstance(source, PipSource) and all(copy_installed(wheel, folder, transfers) for wheel, folder in takers):
        return
    wheel = takers[0][0]
    receive(source, wheel, work, transfers, lambda chunks: unpack(takers, chunks, work, transfers))
