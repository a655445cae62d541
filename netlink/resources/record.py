"""The load record: which libraries a process really mapped, and where each came from."""

from __future__ import annotations

import ctypes
import functools
import os
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from netlink.resources import cache
from netlink.resources.runtime import Runtime
from netlink.resources.versions import reported_version

FORMAT = 1


@dataclass(frozen=True)
class Library:
    """A mapped file. Its origin is a paclet's name, `driver`, `pip` or `system`."""

    path: str
    version: str | None
    origin: str


def mapped_libraries(runtime: Runtime | None) -> tuple[Library, ...]:
    """Return the shared libraries in this process, those of paclets first. Python's extension modules are left out."""
    return _describe(runtime, tuple(_loaded_names()))


def record_loaded(libraries: Iterable[Library]) -> None:
    """Store the libraries of a run for `loaded()`, if the cache can be written."""
    if folder := cache.own_folder():
        cache.write_json(folder / "loaded.json", {"format": FORMAT, "libraries": [vars(each) for each in libraries]})


def loaded() -> tuple[Library, ...]:
    """Return the libraries that the latest run mapped; none if no run is on record."""
    with suppress(KeyError, TypeError):
        entries = cache.read_json(cache.cache_dir() / "loaded.json")["libraries"]
        return tuple(Library(each["path"], each["version"], each["origin"]) for each in entries)
    return ()


@functools.lru_cache(maxsize=1)
def _describe(runtime: Runtime | None, names: tuple[bytes, ...]) -> tuple[Library, ...]:
    # NVIDIA's wheels have their library's own version, which the name of its file may understate.
    pinned = {
        os.path.realpath(folder / file.path): (paclet.name, wheel.version if "nvidia" in wheel.project else None)
        for paclet, folder in (runtime.installed if runtime else ())
        for wheel in paclet.wheels
        for file in wheel.files
    }
    libraries = {}
    for name in map(os.fsdecode, names):
        if not os.path.dirname(name) or re.search(r"\.(cpython-[^/]*\.so|abi3\.so|pyd|exe)$", name):
            continue
        path = os.path.realpath(name)
        in_name = re.search(r"\.so\.([\d.]+)$", path)
        origin, pinned_version = pinned.get(path) or (_origin(path), None)
        version = reported_version(name) or pinned_version or (in_name[1] if in_name else None)
        libraries[path] = Library(path, version, origin)
    rank = {"driver": 1, "pip": 2, "system": 3}
    return tuple(sorted(libraries.values(), key=lambda each: (rank.get(each.origin, 0), each.origin, each.path)))


def _origin(path: str) -> str:
    if re.match(r"libcuda\.|libcudadebugger\.|libnvidia-|libdxcore\.|nvcuda", os.path.basename(path)):
        return "driver"
    return "pip" if re.search(r"[/\\](site|dist)-packages[/\\]", path) else "system"


class _Link(ctypes.Structure):
    """The public start of the loader's `struct link_map`."""

    _fields_ = (
        ("address", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("dynamic", ctypes.c_void_p),
        ("next", ctypes.c_void_p),
    )


def _loaded_names() -> list[bytes]:
    """Ask the loader itself, which is quicker than reading /proc and also works where that is not mounted."""
    if sys.platform == "win32":
        kernel, needed, modules = ctypes.WinDLL("kernel32"), ctypes.c_ulong(), (ctypes.c_void_p * 4096)()
        kernel.K32EnumProcessModules(ctypes.c_void_p(-1), modules, ctypes.sizeof(modules), ctypes.byref(needed))
        name = ctypes.create_unicode_buffer(32768)
        handles = (ctypes.c_void_p(module) for module in modules if module)
        return [os.fsencode(name.value) for handle in handles if kernel.GetModuleFileNameW(handle, name, len(name))]
    process = ctypes.CDLL(None)
    if sys.platform == "darwin":
        process._dyld_get_image_name.restype = ctypes.c_char_p
        return [process._dyld_get_image_name(index) or b"" for index in range(1, process._dyld_image_count())]
    names, address = [], process._handle  # a handle is the address of its link
    while address:
        link = _Link.from_address(address)
        names.append(link.name or b"")
        address = link.next
    return names
