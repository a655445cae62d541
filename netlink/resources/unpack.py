"""Takes a paclet's files out of a verified wheel, or from where pip has installed it."""

from __future__ import annotations

import importlib.metadata
import struct
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from isal import isal_zlib

from netlink.errors import ResourceError
from netlink.resources import cache
from netlink.resources.integrity import CHUNK
from netlink.resources.paclet import File, Wheel
from netlink.resources.transfer import Transfers, checked, chunks_of

_LOCAL_HEADER = struct.Struct("<26xHH")  # it ends with the lengths of the name and of the extra field


def unpack(wheel: Wheel, path: Path, folder: Path, transfers: Transfers) -> None:
    """Write the catalog's files, under the catalog's names. Nothing else in the wheel is looked at."""
    try:
        with path.open("rb") as raw, zipfile.ZipFile(raw) as archive:
            for file in wheel.files:
                member = archive.getinfo(file.member)
                deflated = member.compress_type == zipfile.ZIP_DEFLATED
                chunks = _inflate(raw, member) if deflated else chunks_of(archive.open(member))
                _write(file, chunks, folder, f"{file.member} in {wheel.filename}", transfers)
    except (KeyError, zipfile.BadZipFile, isal_zlib.error) as error:  # type: ignore[misc]  # mistyped in isal
        raise ResourceError(f"{wheel.filename} does not hold what the catalog lists: {error}.") from None


def copy_installed(wheel: Wheel, folder: Path, transfers: Transfers) -> bool:
    """Copy the files if pip has installed this wheel and they are still the pinned ones, and say whether it has."""
    try:
        distribution = importlib.metadata.distribution(wheel.project)
        if distribution.version != wheel.version:
            return False
        for file in wheel.files:
            with open(str(distribution.locate_file(file.member)), "rb") as original:
                _write(file, chunks_of(original), folder, file.member, transfers)
    except (importlib.metadata.PackageNotFoundError, FileNotFoundError, PermissionError, ResourceError):
        return False
    transfers.report(wheel.filename, wheel.size)
    return True


def _write(file: File, chunks: Iterable[bytes], folder: Path, what: str, transfers: Transfers) -> None:
    transfers.pause(0)
    cache.make_folder((folder / file.path).parent)
    with (folder / file.path).open("wb") as output:
        for chunk in checked(chunks, file.size, file.sha256, what):
            transfers.pause(0)
            output.write(chunk)


def _inflate(raw: IO[bytes], member: zipfile.ZipInfo) -> Iterator[bytes]:
    """Read a member with ISA-L, which is about three times as fast as the zlib in `zipfile`."""
    raw.seek(member.header_offset)
    raw.seek(sum(_LOCAL_HEADER.unpack(raw.read(_LOCAL_HEADER.size))), 1)
    inflater = isal_zlib.decompressobj(-15)
    while not inflater.eof:
        compressed = inflater.unconsumed_tail or raw.read(CHUNK // 4)
        if chunk := inflater.decompress(compressed, CHUNK):
            yield chunk
        elif not compressed:
            return
