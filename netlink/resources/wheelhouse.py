"""Gathers netlink and its dependencies as wheels for another machine's Python.

`pip download` judges environment markers by the machine that it runs on, whatever `--platform` says. So pip only picks
each wheel here, and the dependencies are followed with the target's markers.
"""

from __future__ import annotations

import base64
import email
import functools
import hashlib
import importlib.metadata
import re
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from packaging import tags
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_wheel_filename

from netlink.errors import ResourceError
from netlink.resources import pins
from netlink.resources.pip_source import pip_download
from netlink.resources.transfer import THREADS, Transfers

DISTRIBUTION = "netlink-nn"
_GLIBC_MINOR = 28  # RHEL 8 and Debian 10, the oldest for which NumPy and PyTorch publish wheels
_MARKERS = {  # os_name, sys_platform, platform_system, platform_machine
    "linux-x86_64": ("posix", "linux", "Linux", "x86_64"),
    "linux-aarch64": ("posix", "linux", "Linux", "aarch64"),
    "macos-x86_64": ("posix", "darwin", "Darwin", "x86_64"),
    "macos-arm64": ("posix", "darwin", "Darwin", "arm64"),
    "windows-x86_64": ("nt", "win32", "Windows", "AMD64"),
}


class Target(NamedTuple):
    """The Python that is to install the wheels."""

    platform: str
    python: str
    cuda_torch: bool

    @classmethod
    def of(cls, platform: str, python: str, *, cuda_torch: bool) -> Target:
        supported = SpecifierSet(importlib.metadata.metadata(DISTRIBUTION)["Requires-Python"])
        version = re.fullmatch(r"(3\.\d+)(\.\d+)?", str(python).strip())
        if not version or version[1] not in supported:
            raise ResourceError(f"--python needs a version such as '3.12' ({supported}), not {python!r}.")
        if platform not in _MARKERS:
            raise ResourceError(f"No wheelhouse can be made for {platform}. Choose a --platform.")
        return cls(platform, version[1], cuda_torch)

    def pip_options(self) -> list[str]:
        system, machine = self.platform.split("-")
        if system == "linux":
            platforms = [f"manylinux_2_{minor}_{machine}" for minor in range(_GLIBC_MINOR, 4, -1)]
            platforms.append(f"manylinux2014_{machine}")
        else:
            platforms = list(tags.mac_platforms((14, 0), machine)) if system == "macos" else ["win_amd64"]
        return ["--implementation=cp", f"--python-version={self.python}", *(f"--platform={each}" for each in platforms)]

    def needs(self, requirement: Requirement, extras: Iterable[str]) -> bool:
        names = ("os_name", "sys_platform", "platform_system", "platform_machine")
        markers = dict(zip(names, _MARKERS[self.platform], strict=True))
        markers |= {"implementation_name": "cpython", "platform_python_implementation": "CPython"}
        markers |= {"python_version": self.python, "python_full_version": f"{self.python}.0"}
        marker = requirement.marker
        return marker is None or any(marker.evaluate(markers | {"extra": extra}) for extra in ("", *extras))


def gather(target: Target, folder: Path, progress: bool) -> list[Path]:
    """Return netlink's own wheel and those of all that it needs on the target."""
    chosen = {DISTRIBUTION: _own_wheel(folder)}
    limits: dict[str, SpecifierSet] = {}  # they only tighten, so the search ends
    while True:
        needed = _needed(chosen, target)
        for name, specifier in needed.items():
            limits[name] = limits.get(name, SpecifierSet()) & specifier
        unmet = [name for name in needed if name not in chosen or not _satisfies(chosen[name], limits[name])]
        if not unmet:
            break
        for path in _download([f"{name}{limits[name]}" for name in unmet], target, folder, progress):
            chosen[parse_wheel_filename(path.name)[0]] = path
        if target.cuda_torch and "torch" in unmet:
            _check_has_cuda(chosen["torch"])
    return [chosen[name] for name in sorted(needed)]


def _satisfies(wheel: Path, specifier: SpecifierSet) -> bool:
    return specifier.contains(parse_wheel_filename(wheel.name)[1], prereleases=True)


def _needed(chosen: dict[str, Path], target: Target) -> dict[str, SpecifierSet]:
    """Follow the dependencies as far as the wheels at hand tell them."""
    needed: dict[str, SpecifierSet] = {}
    waiting, seen = [Requirement(f"{DISTRIBUTION}[torch]" if target.cuda_torch else DISTRIBUTION)], set()
    while waiting:
        if (requirement := waiting.pop()) in seen:
            continue
        seen.add(requirement)
        name = canonicalize_name(requirement.name)
        needed[name] = needed.get(name, SpecifierSet()) & requirement.specifier
        if name in chosen:
            waiting += [each for each in _requirements(chosen[name]) if target.needs(each, requirement.extras)]
    return needed


def _requirements(wheel: Path) -> list[Requirement]:
    with zipfile.ZipFile(wheel) as archive:
        name = next(name for name in archive.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", name))
        return [Requirement(line) for line in email.message_from_bytes(archive.read(name)).get_all("Requires-Dist", [])]


def _download(requirements: list[str], target: Target, folder: Path, progress: bool) -> list[Path]:
    names = ", ".join(Requirement(each).name for each in requirements)
    transfers = Transfers(f"fetching {names} for Python {target.python}", 0, progress)
    paths: list[Path] = []

    def fetch(share: list[str]) -> None:
        what = f"{', '.join(share)} for Python {target.python} on {target.platform}"
        paths.extend(pip_download(share, target.pip_options(), folder, transfers, what))

    shares = filter(None, (requirements[start::THREADS] for start in range(THREADS)))
    transfers.run([functools.partial(fetch, share) for share in shares])
    return paths


def _check_has_cuda(torch: Path) -> None:
    with zipfile.ZipFile(torch) as archive:
        if not any(re.search(r"torch_cuda\.(so|dll)$", name) for name in archive.namelist()):
            raise ResourceError(
                f"This GPU needs a CUDA build of PyTorch, but pip chose {torch.name}, which is for the CPU only.\n"
                "Point pip at an index with a CUDA build (PIP_EXTRA_INDEX_URL), and make the bundle again."
            )


def _own_wheel(folder: Path) -> Path:
    """Pack the netlink that is running, so that its catalog is the one that the bundle was made for."""
    distribution, package = importlib.metadata.distribution(DISTRIBUTION), Path(__file__).parents[1]
    stem = f"{DISTRIBUTION.replace('-', '_')}-{distribution.version}"
    files = {
        path.relative_to(package.parent).as_posix(): path.read_bytes()
        for path in sorted(package.rglob("*"))
        if path.is_file() and "__pycache__" not in path.parts
    }
    files |= {
        f"netlink/resources/paclets/{path.name}": path.read_bytes() for path in pins.shipped_catalog().glob("*.toml")
    }
    for path in distribution.files or ():
        if path.parts[0].endswith(".dist-info") and path.parts[1] in (
            "METADATA",
            "WHEEL",
            "entry_points.txt",
            "licenses",
        ):
            files[path.as_posix()] = path.read_binary()
    record = [f"{name},sha256={_record_hash(data)},{len(data)}\n" for name, data in files.items()]
    files[f"{stem}.dist-info/RECORD"] = "".join([*record, f"{stem}.dist-info/RECORD,,\n"]).encode()
    wheel = folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return wheel


def _record_hash(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
