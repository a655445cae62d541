"""The platforms that netlink runs on, and what the system itself provides."""

from __future__ import annotations

import os
import re
import sys
from contextlib import suppress
from pathlib import Path

from netlink.errors import ResourceError, suggest

PLATFORMS = ("linux-x86_64", "linux-aarch64", "macos-x86_64", "macos-arm64", "windows-x86_64")
_SYSTEMS = {"darwin": "macos", "macosx": "macos", "osx": "macos", "win32": "windows", "win": "windows"}
_LIBRARY_FOLDERS = ("/usr/lib/x86_64-linux-gnu", "/lib/x86_64-linux-gnu", "/usr/lib64", "/lib64", "/usr/lib", "/lib")


def current_platform() -> str:
    """Return this machine's platform, such as `linux-x86_64` or `macos-arm64`."""
    import platform

    system = sys.platform
    if system == "linux" and platform.libc_ver()[0] != "glibc":
        system = "musllinux"
    return _spell(system, platform.machine())


def platform_named(name: str | None) -> str:
    """Return the platform that a user's spelling means; `None` means this machine's.

    >>> platform_named("Darwin_AMD64")
    'macos-x86_64'
    """
    if name is None:
        return current_platform()
    system, _, machine = name.replace("_", "-").partition("-")
    if (spelt := _spell(system, machine)) not in PLATFORMS:
        raise ResourceError(f"There is no platform {name!r}. {suggest(name, PLATFORMS)}")
    return spelt


def _spell(system: str, machine: str) -> str:
    system, machine = _SYSTEMS.get(system.lower(), system.lower()), machine.lower()
    if machine in ("amd64", "x64", "x86-64"):
        machine = "x86_64"
    elif machine in ("arm64", "aarch64"):
        machine = "aarch64" if "linux" in system else "arm64"
    return f"{system}-{machine}"


def system_has(library: str) -> bool:
    """Say whether Linux's loader would find a 64-bit library.

    Loading it would be surer, but a libgomp in the user's process would then be taken by a later `import torch`.
    """
    folders = [*os.environ.get("LD_LIBRARY_PATH", "").split(":"), *_LIBRARY_FOLDERS]
    if any(_is_64_bit(os.path.join(folder, library)) for folder in folders if folder):
        return True
    with suppress(OSError):
        known = re.findall(
            rb"\0(/[^\0]*/%s)(?=\0)" % re.escape(library.encode()), Path("/etc/ld.so.cache").read_bytes()
        )
        return any(_is_64_bit(os.fsdecode(path)) for path in known)
    return False


def _is_64_bit(path: str) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        return file.read(5) == b"\x7fELF\x02"
    return False
