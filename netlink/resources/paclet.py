"""What a paclet is: pinned wheels, and the files that are taken from them."""

from __future__ import annotations

import re
import zlib
from typing import NamedTuple

from netlink.errors import ResourceError

Capability = tuple[int, int]


class File(NamedTuple):
    """A `member` of a wheel, and the `path` that it has inside the paclet."""

    member: str
    path: str
    size: int
    sha256: str
    offset: int | None = None  # where its deflated data starts, so that it can be unpacked as the wheel arrives
    crc32: int | None = None


class Wheel(NamedTuple):
    """One of the makers' wheels, as they published it."""

    filename: str
    size: int
    sha256: str
    files: tuple[File, ...]

    @property
    def project(self) -> str:
        return self.filename.split("-")[0].replace("_", "-")

    @property
    def version(self) -> str:
        return self.filename.split("-")[1]


class Paclet(NamedTuple):
    """A version-pinned set of native files for one platform."""

    name: str
    version: str
    platform: str
    description: str
    wheels: tuple[Wheel, ...]
    requires: tuple[str, ...] = ()
    stand_ins: tuple[str, ...] = ()  # paclets that are needed only where the system lacks their libraries
    engine: str | None = None  # the path of libmxnet
    preload: tuple[str, ...] = ()  # paths, each after those that it needs
    system_libraries: tuple[str, ...] = ()
    capabilities: tuple[Capability, ...] = ()  # of the GPU machine code in the engine
    least_driver: str | None = None  # as nvidia-smi prints it
    least_cuda: int | None = None  # as cuDriverGetVersion gives it

    @property
    def files(self) -> tuple[File, ...]:
        return tuple(file for wheel in self.wheels for file in wheel.files)

    @property
    def libraries(self) -> tuple[str, ...]:
        """The names under which the loader finds this paclet's libraries."""
        return tuple(file.path.removeprefix("lib/") for file in self.files if file.path.startswith("lib/"))

    @property
    def download_size(self) -> int:
        """The bytes in this paclet's own wheels, without those of the paclets that it requires."""
        return sum(wheel.size for wheel in self.wheels)

    @property
    def installed_size(self) -> int:
        return sum(file.size for file in self.files)

    @property
    def key(self) -> str:
        """The name and version, with a suffix that keeps two pins of one version apart."""
        contents = " ".join([self.platform, *sorted(f"{file.path} {file.sha256}" for file in self.files)])
        return f"{self.name}-{self.version}-{zlib.crc32(contents.encode()):08x}"


def has_code_for(paclet: Paclet, capability: Capability | str | float) -> bool:
    """Say whether a paclet's machine code runs on a GPU: it needs the same major and an equal or higher minor."""
    major, minor = parse_capability(capability)
    return any(major == built[0] and minor >= built[1] for built in paclet.capabilities)


def parse_capability(capability: Capability | str | float) -> Capability:
    """Return a compute capability as (major, minor).

    >>> parse_capability("8.6"), parse_capability("sm_120"), parse_capability(9.0)
    ((8, 6), (12, 0), (9, 0))
    """
    if isinstance(capability, tuple):
        return capability
    if match := re.fullmatch(r"(\d\d?)\.(\d)|sm_?(\d\d?)(\d)", str(capability).strip()):
        major, minor = (int(group) for group in match.groups() if group)
        return major, minor
    raise ResourceError(
        f"{capability!r} is not a compute capability such as 8.6. "
        "On the GPU machine, `nvidia-smi --query-gpu=compute_cap --format=csv` prints it."
    )


def size_text(size: float) -> str:
    """Return a number of bytes as people say it.

    >>> size_text(49_087_074), size_text(2.14e9), size_text(812)
    ('49 MB', '2.1 GB', '812 bytes')
    """
    if size >= 1e9:
        return f"{size / 1e9:.1f} GB"
    return f"{size / 1e6:.0f} MB" if size >= 1e6 else f"{size / 1e3:.0f} kB" if size >= 1e3 else f"{size:.0f} bytes"
