"""The commands that look after the cache: list, install, verify, remove and prune."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from netlink.errors import ResourceError, suggest
from netlink.resources import cache, integrity, pins, workspace
from netlink.resources.installer import Installed, ensure
from netlink.resources.paclet import Paclet
from netlink.resources.platforms import PLATFORMS, current_platform
from netlink.resources.runtime import is_installed
from netlink.resources.selection import Gpus, Names, flatten, for_gpus
from netlink.resources.sources import bundled_names
from netlink.resources.transfer import Location, say

_NOT_YOURS = "Only someone who can write to that cache can change it."


class Listed(NamedTuple):
    """A paclet of the catalog, with the folder of its intact copy if it has one."""

    paclet: Paclet
    state: Literal["installed", "absent", "damaged"]
    folder: Path | None

    @property
    def name(self) -> str:
        return self.paclet.name

    @property
    def installed(self) -> bool:
        return self.folder is not None


class Pruned(NamedTuple):
    removed: list[Path]
    in_use: list[Path]


def list_paclets() -> list[Listed]:
    """Return this platform's paclets and their state."""
    listed = []
    for paclet in pins.catalog().values():
        folder, problems = integrity.locate(paclet)
        listed.append(Listed(paclet, "installed" if folder else "damaged" if problems else "absent", folder))
    return listed


def install(
    *names: Names,
    source: Location = None,
    gpu: Gpus = None,
    progress: bool = True,
) -> list[Installed]:
    """Install paclets with all that they require, and what cards of the capability `gpu` need.

    With neither, install all that a bundle holds. From another source, install what this machine can use.
    """
    platform = current_platform()
    selection = for_gpus(gpu, platform)
    for capability in selection.bridged:
        say(
            f"a GPU of capability {capability} needs no paclet, but a CUDA build of PyTorch: `pip install torch`",
            progress,
        )
    wanted: Iterable[str] = flatten(names) + selection.names
    if not wanted and not selection.bridged:
        bundled = bundled_names(source)
        wanted = bundled if bundled is not None else _usable_paclets()
    return ensure(pins.with_requirements(wanted), source, progress=progress)


def verify(*names: Names, repair: bool = False, source: Location = None, progress: bool = True) -> list[Installed]:
    """Hash every file of the named paclets, or of all installed ones.

    Raises `ResourceError` naming each changed or missing file, unless `repair` can fetch its paclet again.
    """
    if wanted := flatten(names):
        paclets = list(pins.with_requirements(wanted))
    else:
        paclets = [paclet for paclet in pins.catalog().values() if cache.copies(paclet.key)]
    findings = {
        folder: integrity.check(paclet, folder, thorough=True)
        for paclet in paclets
        for folder in cache.copies(paclet.key)
    }
    problems = [problem for found in findings.values() for problem in found]
    problems += [f"{paclet.name} is not installed" for paclet in paclets if not cache.copies(paclet.key)]
    if problems and not repair:
        raise ResourceError("\n".join([*problems, "Run `netlink resources verify --repair`."]))
    results = ensure(paclets, source, progress=progress)
    in_effect = {result.folder: result.fetched for result in results}
    for folder in (folder for folder, found in findings.items() if found and not in_effect.get(folder)):
        if folder in in_effect and (still := integrity.check(_paclet_in(folder, paclets), folder, thorough=True)):
            raise ResourceError("\n".join([*still, _NOT_YOURS]))
        if folder not in in_effect and not (folder.parents[1] == cache.cache_dir() and _delete(folder)):
            say(f"{folder} is still damaged, and is passed over. {_NOT_YOURS}", progress)
    return results


def remove(*names: Names) -> list[Path]:
    """Delete every version of the named paclets from the writable cache, and return their folders.

    Raises `ResourceError` for any that a live worker uses, after deleting the others.
    """
    known = {paclet.key: paclet.name for platform in PLATFORMS for paclet in pins.catalog(platform).values()}
    present = {
        folder: known.get(folder.name) or cache.read_json(folder / integrity.RECEIPT).get("name")
        for folder in _folders()
    }
    wanted = flatten(names)
    for name in wanted:
        if name in present.values():
            continue
        if name not in known.values():
            raise ResourceError(f"There is no paclet {name!r}. {suggest(name, known.values())}")
        for elsewhere in (folder for key in known if known[key] == name for folder in cache.copies(key)):
            raise ResourceError(f"{name} is in the read-only cache {elsewhere.parents[1]}. {_NOT_YOURS}")
    outcome = _delete_unused(folder for folder, name in present.items() if name in wanted)
    if outcome.in_use:
        busy = ", ".join(str(present[folder]) for folder in outcome.in_use)
        raise ResourceError(f"Not removed, because in use by a running program: {busy}.\nTry again when it has ended.")
    return outcome.removed


def prune() -> Pruned:
    """Delete partial downloads, and the paclets that the catalog no longer pins, unless a live worker uses them."""
    pinned = {paclet.key for platform in PLATFORMS for paclet in pins.catalog(platform).values()}
    outcome = _delete_unused(folder for folder in _folders() if folder.name not in pinned)
    with cache.explaining_disk_errors("delete partial downloads", cache.cache_dir(), _NOT_YOURS):
        workspace.sweep(downloads=True)
    for note in (cache.cache_dir() / "checked").glob("*.json"):
        if note.name.rpartition("-")[0] not in pinned:
            with suppress(OSError):
                note.unlink()
    return outcome


def _paclet_in(folder: Path, paclets: list[Paclet]) -> Paclet:
    return next(paclet for paclet in paclets if paclet.key == folder.name)


def _folders() -> list[Path]:
    everything = sorted((cache.cache_dir() / "paclets").glob("*"))
    return [folder for folder in everything if re.fullmatch(r".+-.+-[0-9a-f]{8}", folder.name)]


def _delete_unused(folders: Iterable[Path]) -> Pruned:
    outcome = Pruned([], [])
    for folder in folders:
        (outcome.removed if _delete(folder) else outcome.in_use).append(folder)
    return outcome


def _delete(folder: Path) -> bool:
    with (
        cache.explaining_disk_errors(f"remove {folder.name}", folder.parents[1], _NOT_YOURS),
        cache.unused(folder) as free,
    ):
        if free:
            workspace.discard(folder)
        return free


def _usable_paclets() -> list[str]:
    engines = [paclet for paclet in pins.catalog().values() if paclet.engine]
    if all(is_installed(paclet.name) for paclet in engines):  # asking the driver can take seconds, and adds nothing
        return [paclet.name for paclet in engines]
    from netlink.devices import usable_paclets

    return usable_paclets()
