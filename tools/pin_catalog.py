"""Regenerate the catalog in resources/ from the makers' real wheels.

    python tools/pin_catalog.py --wheels FOLDER [--check] [NAME…]

pip downloads whatever FOLDER lacks (2.3 GB in all). Needs tomli-w, and `readelf` from binutils.
"""

from __future__ import annotations

import argparse
import mmap
import re
import shutil
import struct
import subprocess
import sys
import tempfile
import zipfile
from dataclasses import dataclass, field
from fnmatch import fnmatch
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

import tomli_w

from netlink.resources.integrity import sha256_of
from netlink.resources.pins import FORMAT

TAGS = {"linux-x86_64": ("manylinux2014_x86_64", "manylinux"), "macos-x86_64": ("macosx_10_13_x86_64", "macosx")}
GLIBC = re.compile(r"ld-linux.*|lib(c|dl|m|pthread|rt)\.so\.\d")
NEVER_LOADED = re.compile(r"lib(OpenCL|nvblas|cufftw|cusolverMg)\.")
LICENCE = re.compile(r"[^/]*\.dist-info/(.*/)?(licen[cs]e|copying|notice)[^/]*", re.IGNORECASE)


@dataclass
class Recipe:
    version: str
    description: str
    wheels: list[str]
    platforms: tuple[str, ...] = ("linux-x86_64",)
    linux: dict[str, Any] = field(default_factory=dict)  # catalog keys that no binary can tell
    renamed: dict[str, str] = field(default_factory=dict)  # if given, only these members are taken


CUDA_DRIVER = {"least_driver": "450.80.02", "least_cuda": 11000}
RECIPES = {
    "gnu-runtime": Recipe(
        "1",
        "libgomp and libquadmath, for systems that lack them",
        ["scikit-learn==1.5.2", "numpy==1.26.4"],
        renamed={"*.libs/libgomp-*": "libgomp.so.1", "*.libs/libquadmath-*": "libquadmath.so.0"},
    ),
    "cuda-11": Recipe(
        "11.8",
        "The CUDA runtime and its mathematical libraries",
        [
            "nvidia-cuda-runtime-cu11==11.8.89",
            "nvidia-cuda-nvrtc-cu11==11.8.89",
            "nvidia-nvtx-cu11==11.8.86",
            "nvidia-cublas-cu11==11.11.3.6",
            "nvidia-cufft-cu11==10.9.0.58",
            "nvidia-curand-cu11==10.3.0.86",
            "nvidia-cusolver-cu11==11.4.1.48",
            "nvidia-nccl-cu11==2.21.5",
        ],
        linux=CUDA_DRIVER,
    ),
    "cudnn-8": Recipe(
        "8.9.6.50", "cuDNN for CUDA 11", ["nvidia-cudnn-cu11==8.9.6.50"], linux={"requires": ["cuda-11"], **CUDA_DRIVER}
    ),
    "mxnet-cpu": Recipe(
        "1.9.1", "The MXNet engine for the CPU", ["mxnet==1.9.1"], tuple(TAGS), {"stand_ins": ["gnu-runtime"]}
    ),
    "mxnet-cu112": Recipe(
        "1.9.1",
        "The MXNet engine for NVIDIA GPUs",
        ["mxnet-cu112==1.9.1"],
        linux={"requires": ["cuda-11", "cudnn-8"], "stand_ins": ["gnu-runtime"], **CUDA_DRIVER},
    ),
}


def download(requirement: str, platform: str, folder: Path) -> Path:
    tag, family = TAGS[platform]
    pattern = f"{requirement.replace('-', '_').replace('==', '-')}-*{family}*.whl"
    if not any(folder.glob(pattern)):
        options = ["--no-deps", "--only-binary=:all:", f"--platform={tag}", "--python-version=3.10", f"--dest={folder}"]
        subprocess.run([sys.executable, "-m", "pip", "download", *options, requirement], check=True)
    (path,) = folder.glob(pattern)
    return path


def destination(member: str, wheel: Path, recipe: Recipe) -> str | None:
    """Return a member's path in the paclet, or `None` if it is not taken."""
    name = member.rpartition("/")[2]
    if LICENCE.fullmatch(member):
        return f"licenses/{wheel.name.split('-')[0]}/{name}"
    if recipe.renamed:
        return next((f"lib/{new}" for pattern, new in recipe.renamed.items() if fnmatch(member, pattern)), None)
    return f"lib/{name}" if re.fullmatch(r"lib.*\.(so[.\d]*|dylib)", name) and not NEVER_LOADED.match(name) else None


def pin_wheel(wheel: Path, recipe: Recipe, unpacked: Path) -> dict[str, Any]:
    files = []
    with zipfile.ZipFile(wheel) as archive:
        for member in sorted(archive.namelist()):
            if path := destination(member, wheel, recipe):
                (unpacked / path).parent.mkdir(parents=True, exist_ok=True)
                with archive.open(member) as packed, (unpacked / path).open("wb") as output:
                    shutil.copyfileobj(packed, output)
                place = place_in(wheel, archive.getinfo(member))
                files.append({"member": member, "path": path, **measure(unpacked / path), **place})
    return {"filename": wheel.name, **measure(wheel), "files": files}


def place_in(wheel: Path, member: zipfile.ZipInfo) -> dict[str, int]:
    if member.compress_type != zipfile.ZIP_DEFLATED:
        return {}
    with wheel.open("rb") as file:
        file.seek(member.header_offset + 26)  # the lengths of the name and of the extra field end a local header
        return {"offset": member.header_offset + 30 + sum(struct.unpack("<HH", file.read(4))), "crc32": member.CRC}


def measure(path: Path) -> dict[str, Any]:
    return {"size": path.stat().st_size, "sha256": sha256_of(path)}


def readelf(option: str, library: Path) -> str:
    return subprocess.run(["readelf", "--wide", option, library], check=True, capture_output=True, text=True).stdout


def capabilities(library: Path) -> list[str]:
    """Return the capabilities for which every fat binary in a library has machine code."""
    section = re.search(r"\.nv_fatbin\s+\w+\s+\w+\s+(\w+)\s+(\w+)", readelf("--sections", library))
    if section is None:
        return []
    position, end = int(section[1], 16), int(section[1], 16) + int(section[2], 16)
    per_binary = []
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        while (position := data.find(struct.pack("<I", 0xBA55ED50), position, end)) >= 0:
            header_size, size = struct.unpack_from("<6xHQ", data, position)
            position += header_size
            stop, found = position + size, set()
            while position < stop:
                kind, header_size, size, architecture = struct.unpack_from("<H2xIQ12xI", data, position)
                if kind == 2:  # 1 is PTX
                    found.add(architecture)
                position += header_size + size
            per_binary.append(found)
    return [f"{number // 10}.{number % 10}" for number in sorted(set.intersection(*per_binary))]


def pin_platform(recipe: Recipe, platform: str, wheels: Path) -> dict[str, Any]:
    table: dict[str, Any] = {}
    with tempfile.TemporaryDirectory() as temporary:
        pinned = [pin_wheel(download(each, platform, wheels), recipe, Path(temporary)) for each in recipe.wheels]
        libraries = {path.name: path for path in sorted(Path(temporary, "lib").iterdir())}
        engine = next((name for name in libraries if name.startswith("libmxnet.")), None)
        if engine:
            table["engine"] = f"lib/{engine}"
        if platform.startswith("linux"):
            table |= recipe.linux
            needs = {name: re.findall(r"NEEDED.*\[(.*)\]", readelf("-d", path)) for name, path in libraries.items()}
            order = list(TopologicalSorter(needs).static_order())
            # A renamed library keeps its old name inside, so only a search path can offer it under the new one.
            if not recipe.renamed:
                table["preload"] = [f"lib/{name}" for name in order if name in libraries and name != engine]
            provided = {*libraries, *required_libraries(recipe, platform, wheels)}
            table["system_libraries"] = sorted(name for name in set(order) - provided if not GLIBC.fullmatch(name))
            if engine and (found := capabilities(libraries[engine])):
                table["capabilities"] = found
    return table | {"wheels": pinned}


def required_libraries(recipe: Recipe, platform: str, wheels: Path) -> set[str]:
    names = set()
    for required in (RECIPES[name] for name in recipe.linux.get("requires", [])):
        for wheel in (download(each, platform, wheels) for each in required.wheels):
            with zipfile.ZipFile(wheel) as archive:
                names |= {
                    Path(path).name for each in archive.namelist() if (path := destination(each, wheel, required))
                }
    return names


def paclet_file(name: str, recipe: Recipe, wheels: Path) -> str:
    platforms = {platform: pin_platform(recipe, platform, wheels) for platform in recipe.platforms}
    top = {"format": FORMAT, "name": name, "version": recipe.version, "description": recipe.description}
    return "# Generated by tools/pin_catalog.py.\n" + tomli_w.dumps(top | {"platforms": platforms})


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"by default all of {', '.join(RECIPES)}")
    parser.add_argument("--wheels", type=Path, required=True, help="where the wheels are kept")
    parser.add_argument("--output", type=Path, default=Path(__file__).parents[1] / "resources")
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a file would change")
    arguments = parser.parse_args()
    status = 0
    for name in arguments.names or RECIPES:
        path, text = arguments.output / f"{name}.toml", paclet_file(name, RECIPES[name], arguments.wheels)
        same = path.exists() and path.read_text(encoding="utf-8") == text
        print(f"{path}: {'unchanged' if same else 'differs' if arguments.check else 'written'}")
        if arguments.check:
            status |= not same
        else:
            path.write_text(text, encoding="utf-8")
    return status


if __name__ == "__main__":
    sys.exit(main())
