"""Reads the catalog: one TOML file per paclet, netlink's own and a site's."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from netlink.errors import ResourceError, suggest
from netlink.resources.paclet import File, Paclet, Wheel, parse_capability
from netlink.resources.platforms import current_platform, platform_named, system_has

FORMAT = 1

# Names become paths and pip arguments, so none may start with a dot or a dash.
_WORD = r"\w[\w.+-]*"
_PATH = rf"{_WORD}(/{_WORD})+"
_WHEEL = r"\w[\w.]*(-[\w.+!]+){4,5}\.whl"
_SHA256 = r"[0-9a-f]{64}"


def catalog(platform: str | None = None) -> dict[str, Paclet]:
    """Return the paclets of a platform (by default this machine's), by name."""
    platform = platform_named(platform)
    entries = (_read(path) for path in _files().values())
    return {entry[platform].name: entry[platform] for entry in entries if platform in entry}


def find(name: str, platform: str | None = None) -> Paclet:
    """Return one paclet, reading only its own file."""
    platform, files = platform or current_platform(), _files()
    if name not in files:
        raise ResourceError(f"There is no paclet {name!r}. {suggest(name, files)}")
    entry = _read(files[name])
    if platform not in entry:
        raise ResourceError(f"{name} does not exist for {platform}, only for {', '.join(entry)}.")
    return entry[platform]


def with_requirements(
    names: Iterable[str], platform: str | None = None, *, every_stand_in: bool = False
) -> tuple[Paclet, ...]:
    """Return the named paclets and all that they need, each after its requirements."""
    found: dict[str, Paclet] = {}

    def add(paclet: Paclet, dependents: tuple[str, ...]) -> None:
        if paclet.name in dependents:
            raise ResourceError(f"These paclets require each other: {', '.join(dependents)}.")
        stand_ins = [find(name, platform) for name in paclet.stand_ins]
        needed = [each for each in stand_ins if every_stand_in or not all(map(system_has, each.libraries))]
        needed += [found.get(name) or find(name, platform) for name in paclet.requires]
        for each in needed:
            add(each, (*dependents, paclet.name))
        found.setdefault(paclet.name, paclet)

    for name in names:
        add(find(name, platform), ())
    return tuple(found.values())


def _files() -> dict[str, Path]:
    folders = [shipped_catalog()]
    if site := os.environ.get("NETLINK_CATALOG"):
        folders.append(Path(os.path.expanduser(site)))
    files: dict[str, Path] = {}
    for folder in folders:
        try:
            names = sorted(os.listdir(folder))
        except OSError as error:
            label = "NETLINK_CATALOG" if folder != folders[0] else "netlink's catalog"
            raise ResourceError(
                f"{label} must be a readable folder of paclet files: {folder}: {error.strerror}."
            ) from None
        files |= {name[:-5]: folder / name for name in names if name.endswith(".toml") and name[0] != "."}
    return files


def shipped_catalog() -> Path:
    """Return the folder of netlink's own catalog: inside the installed package, or at the top of a checkout."""
    package = Path(__file__).parent
    return package / "paclets" if (package / "paclets").is_dir() else package.parents[1] / "resources"


def _read(path: Path) -> dict[str, Paclet]:
    import tomli

    try:
        top = tomli.loads(path.read_text(encoding="utf-8-sig"))
        if top["format"] != FORMAT:
            raise ValueError(f"it has format {top['format']!r}, and this netlink reads format {FORMAT}")
        if _text(top, "name", _WORD) != path.stem:
            raise ValueError(f"a paclet named {top['name']!r} belongs in {top['name']}.toml")
        _only(top, ("format", "name", "version", "description", "platforms"))
        entry = {platform_named(name): table for name, table in top["platforms"].items()}
        return {platform: _paclet(top, platform, table) for platform, table in entry.items()}
    except KeyError as error:
        raise ResourceError(f"The paclet file {path} lacks the key {error}.") from None
    except (OSError, ValueError, TypeError, AttributeError, ResourceError) as error:
        raise ResourceError(f"The paclet file {path} cannot be used: {str(error).rstrip('.')}.") from None


def _paclet(top: dict[str, Any], platform: str, table: dict[str, Any]) -> Paclet:
    _only(table, Paclet._fields[Paclet._fields.index("wheels") :])
    paclet = Paclet(
        name=top["name"],
        version=_text(top, "version", _WORD),
        platform=platform,
        description=str(top.get("description", "")),
        wheels=tuple(_wheel(wheel) for wheel in table["wheels"]),
        requires=_texts(table, "requires"),
        stand_ins=_texts(table, "stand_ins"),
        engine=table.get("engine"),
        preload=_texts(table, "preload"),
        system_libraries=_texts(table, "system_libraries"),
        capabilities=tuple(sorted(map(parse_capability, _texts(table, "capabilities")))),
        least_driver=_text(table, "least_driver", _WORD) if "least_driver" in table else None,
        least_cuda=_number(table, "least_cuda") if "least_cuda" in table else None,
    )
    paths = [file.path for file in paclet.files]
    if not paths or len(set(paths)) < len(paths):
        raise ValueError("it must list at least one file, and each path once")
    if unknown := {*paclet.preload, paclet.engine or paths[0]} - set(paths):
        raise ValueError(f"{unknown.pop()} is to be loaded, but is not among its files")
    return paclet


def _wheel(table: dict[str, Any]) -> Wheel:
    files = tuple(map(_file, table["files"]))
    return Wheel(_text(table, "filename", _WHEEL), _number(table, "size"), _text(table, "sha256", _SHA256), files)


def _file(table: dict[str, Any]) -> File:
    place = (_number(table, "offset"), _number(table, "crc32")) if "offset" in table else (None, None)
    member, path = _text(table, "member", ".+"), _text(table, "path", _PATH)
    return File(member, path, _number(table, "size"), _text(table, "sha256", _SHA256), *place)


def _only(table: dict[str, Any], keys: tuple[str, ...]) -> None:
    for key in table:
        if key not in keys:
            raise ValueError(f"the key {key!r} is unknown. {suggest(key, keys)}")


def _text(table: dict[str, Any], key: str, pattern: str) -> str:
    if not isinstance(table[key], str) or not re.fullmatch(pattern, table[key]):
        raise ValueError(f"{table[key]!r} is not a valid {key}")
    return table[key]


def _texts(table: dict[str, Any], key: str) -> tuple[str, ...]:
    values = table.get(key, [])
    if not isinstance(values, list) or not all(isinstance(value, str) for value in values):
        raise ValueError(f"{key} must be a list of strings")
    return tuple(values)


def _number(table: dict[str, Any], key: str) -> int:
    if not isinstance(table[key], int) or table[key] < 0:
        raise ValueError(f"{table[key]!r} is not a valid {key}")
    return table[key]
