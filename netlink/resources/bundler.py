"""Makes an offline bundle: the makers' wheels, byte for byte, in one zip file."""

from __future__ import annotations

import importlib.metadata
import json
import os
import shlex
import tempfile
import zipfile
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

from netlink.errors import ResourceError
from netlink.resources import cache, pins, wheelhouse
from netlink.resources.bundle_source import FORMAT, MANIFEST
from netlink.resources.paclet import Paclet
from netlink.resources.platforms import platform_named
from netlink.resources.selection import Gpus, Names, cpu_paclets, flatten, for_gpus
from netlink.resources.sources import open_source
from netlink.resources.transfer import Location, Transfers, check_free_space, chunks_of, receive, save, say

_ELSEWHERE = "Choose an output in a writable folder that has room."


def bundle(
    *names: Names,
    output: str | os.PathLike[str],
    platform: str | None = None,
    gpu: Gpus = None,
    python: str | None = None,
    source: Location = None,
    progress: bool = True,
) -> Path:
    """Write one file from which another machine can install these paclets, by default the CPU engine.

    `gpu` adds what cards of that compute capability need. `python`, such as "3.12", adds netlink and its
    dependencies for that version.
    """
    platform, path = platform_named(platform), Path(os.path.expanduser(output)).absolute()
    selection = for_gpus(gpu, platform)
    wanted = flatten(names) + selection.names or cpu_paclets(platform)
    paclets = pins.with_requirements(wanted, platform, every_stand_in=True)
    target = None if python is None else wheelhouse.Target.of(platform, python, cuda_torch=bool(selection.bridged))
    if target is None and not paclets:
        raise ResourceError(
            f"{platform} has no paclets, as PyTorch is its engine. Add --python VERSION to bundle that."
        )
    if target is None and selection.bridged:
        say(f"a GPU of capability {selection.bridged[0]} needs PyTorch, which only --python VERSION adds", progress)
    if path.exists() and not path.is_file():
        raise ResourceError(f"The output {path} must name a file, such as netlink-bundle.zip.")
    with (
        cache.explaining_disk_errors(f"write {path.name}", path.parent, _ELSEWHERE),
        tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent, ignore_cleanup_errors=True) as temporary,
    ):
        work = cache.make_folder(Path(temporary, "downloads"))
        sizes = [wheel.size for paclet in paclets for wheel in paclet.wheels]
        check_free_space(path.parent, sum(sizes) + max(sizes, default=0), "The bundle", _ELSEWHERE)
        packages = wheelhouse.gather(target, cache.make_folder(work / "wheelhouse"), progress) if target else []
        wheels = _gather(paclets, source, work, progress) if paclets else {}
        manifest = {
            "format": FORMAT,
            "netlink": importlib.metadata.version(wheelhouse.DISTRIBUTION),
            "platform": platform,
            "paclets": {paclet.name: paclet.key for paclet in paclets},
            "python": target and target.python,
        }
        say(f"writing {path}", progress)
        with (work / "output").open("wb") as file:
            with zipfile.ZipFile(file, "w") as archive:
                _add(archive, MANIFEST, [json.dumps(manifest, indent=2).encode()])
                _add(archive, "README.txt", [_instructions(path.name, platform, target, packages).encode()])
                for name, member in (wheels | {f"wheelhouse/{each.name}": each for each in packages}).items():
                    with member.open("rb") as contents:
                        _add(archive, name, chunks_of(contents), member.stat().st_size)
                    member.unlink()
            file.flush()
            os.fsync(file.fileno())
        (work / "output").replace(path)
    return path


def _gather(paclets: Sequence[Paclet], location: Location, work: Path, progress: bool) -> dict[str, Path]:
    source = open_source(location, paclets, work, progress)
    wheels = {wheel.filename: wheel for paclet in paclets for wheel in paclet.wheels}.values()
    names = ", ".join(paclet.name for paclet in paclets)
    transfers = Transfers(f"fetching {names} from {source}", sum(wheel.size for wheel in wheels), progress)
    paths = {wheel: work / f"{wheel.sha256}.whl" for wheel in wheels}
    transfers.run(
        [
            partial(receive, source, wheel, work, transfers, partial(save, paths[wheel]))
            for wheel in sorted(wheels, key=lambda wheel: -wheel.size)
        ]
    )
    return {f"wheels/{wheel.filename}": path for wheel, path in paths.items()}


def _add(archive: zipfile.ZipFile, name: str, chunks: Iterable[bytes], size: int = 0) -> None:
    member = zipfile.ZipInfo(name)  # with a fixed date, so that equal contents give equal bundles
    member.file_size, member.external_attr = size, 0o644 << 16
    with archive.open(member, "w") as output:
        for chunk in chunks:
            output.write(chunk)


def _instructions(name: str, platform: str, target: wheelhouse.Target | None, packages: Sequence[Path]) -> str:
    name = f'"{name}"' if platform.startswith("windows") else shlex.quote(name)
    if target is None:
        return f"A netlink bundle for {platform}. Install it with:\n\nnetlink resources install --from {name}\n"
    python, scripts = ("py", "env\\Scripts\\") if platform.startswith("windows") else ("python3", "env/bin/")
    pip = next(package.name for package in packages if package.name.startswith("pip-"))
    wanted = f'"{wheelhouse.DISTRIBUTION}[torch]"' if target.cuda_torch else wheelhouse.DISTRIBUTION
    return (
        f"A netlink bundle for Python {target.python} on {platform}. It needs no network, no root and no pip:\n\n"
        f"{python} -m zipfile -e {name} unpacked\n"
        f"{python} -m venv --without-pip env\n"
        f"{scripts}python unpacked/wheelhouse/{pip}/pip install --no-index --find-links unpacked/wheelhouse {wanted}\n"
        f"{scripts}netlink resources install --from {name}\n"
        f"{scripts}netlink demo\n"
    )
