"""A set of installed paclets that belong together, and how a worker loads it."""

from __future__ import annotations

import ctypes
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from netlink.errors import ResourceError
from netlink.resources import cache, integrity, pins
from netlink.resources.paclet import Paclet

# For each library: its package on Debian and Ubuntu, and on Fedora and RHEL.
_PACKAGES = {
    "libgcc_s.so.1": ("libgcc-s1", "libgcc"),
    "libgomp.so.1": ("libgomp1", "libgomp"),
    "libquadmath.so.0": ("libquadmath0", "libquadmath"),
    "libstdc++.so.6": ("libstdc++6", "libstdc++"),
    "libz.so.1": ("zlib1g", "zlib"),
}


@dataclass(frozen=True, repr=False)
class Runtime:
    """Verified paclets with their folders, each after those that it requires."""

    installed: tuple[tuple[Paclet, Path], ...]

    def __repr__(self) -> str:
        return f"Runtime({', '.join(self.paclets)})"

    @property
    def paclets(self) -> tuple[str, ...]:
        """The paclets' names with their versions. Equal tuples mean equal files."""
        return tuple(paclet.key for paclet, _ in self.installed)

    def environment(self, base: Mapping[str, str]) -> dict[str, str]:
        """Return the environment for a worker: `base`, with the paclets' libraries ahead of all others."""
        environment = dict(base)
        # An engine finds its neighbours by itself, and its old OpenBLAS must not replace the one that NumPy asks for.
        folders = [str(folder / "lib") for paclet, folder in self.installed if not paclet.engine]
        if usable := [folder for folder in folders if not re.search("[:;]", folder)]:
            environment["LD_LIBRARY_PATH"] = ":".join(filter(None, [*usable, base.get("LD_LIBRARY_PATH")]))
        if "LD_PRELOAD" in base:
            ours = {_stem(library) for paclet, _ in self.installed for library in paclet.libraries}
            others = [path for path in re.split("[: ]", base["LD_PRELOAD"]) if _stem(path) not in ours]
            environment["LD_PRELOAD"] = ":".join(others)
        return environment

    def load(self) -> ctypes.CDLL:
        """Load the libraries into this process, which must have `environment()`, and return libmxnet."""
        top, top_folder = self.installed[-1]
        if top.engine is None:
            raise ResourceError(f"{top.name} holds no engine, so it cannot be loaded by itself.")
        for paclet, folder in self.installed:
            cache.mark_in_use(folder)
            if problems := integrity.check(paclet, folder):
                raise ResourceError(f"{'; '.join(problems)}.\nRun `netlink resources verify --repair`.")
        self._check_system()
        # A library that is already loaded under its name wins over every search path, also when cuDNN opens it later.
        for paclet, folder in self.installed:
            for path in paclet.preload:
                _open(folder / path)
        return _open(top_folder / top.engine)

    def _check_system(self) -> None:
        lines = []
        for library in dict.fromkeys(name for paclet, _ in self.installed for name in paclet.system_libraries):
            try:
                ctypes.CDLL(library)
            except OSError as error:
                cause = "" if str(error).startswith(f"{library}: cannot open") else f" ({error})"
                lines.append(f"  {library}{cause}: {self._remedy(library)}")
        if lines:
            name = self.installed[-1][0].name
            raise ResourceError("\n".join([f"{name} needs libraries that this system lacks:", *lines]))

    def _remedy(self, library: str) -> str:
        for paclet, folder in self.installed:
            if library in paclet.libraries:
                return f"it is in {folder}, where the loader cannot search; use a cache with no ':' or ';' in its path"
        if library.startswith("libcuda."):
            return "install the NVIDIA driver; in a container, start it with `--gpus all`"
        if library in _PACKAGES:
            return "`apt install {}` or `dnf install {}`".format(*_PACKAGES[library])
        return f"install the package that `apt-file search {library}` or `dnf provides {library}` names"


def require(name: str, *, progress: bool = True) -> Runtime:
    """Return a paclet with all that it requires, fetching whatever is absent or has changed."""
    paclets = pins.with_requirements([name])
    folders = [folder for paclet in paclets if (folder := integrity.locate(paclet)[0])]
    if len(folders) < len(paclets):
        from netlink.resources.installer import ensure

        folders = [status.folder for status in ensure(paclets, progress=progress)]
    return Runtime(tuple(zip(paclets, folders, strict=True)))


def is_installed(name: str) -> bool:
    """Say whether `require(name)` would need to fetch nothing."""
    return all(integrity.locate(paclet)[0] for paclet in pins.with_requirements([name]))


def _stem(path: str) -> str:
    return os.path.basename(path).partition(".so")[0]


def _open(path: Path) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        message = f"Cannot load {path}: {str(error).removeprefix(f'{path}: ')}."
        if os.statvfs(path).f_flag & getattr(os, "ST_NOEXEC", 0):
            message += "\nIts filesystem is mounted noexec. Set NETLINK_CACHE_DIR to a folder on another one."
        raise ResourceError(message) from None
