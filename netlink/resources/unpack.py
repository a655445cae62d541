"""Takes a paclet's files out of a wheel, or from where pip has installed it.

Only the catalog's files are written, under the catalog's names and up to their pinned sizes.
"""

from __future__ import annotations

import importlib.metadata
import os
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

from isal import igzip_lib, isal_zlib

from netlink.errors import ResourceError
from netlink.resources import cache
from netlink.resources.integrity import CHUNK
from netlink.resources.paclet import File, Wheel
from netlink.resources.transfer import Transfers, checked, chunks_of, save

_WRITE_BEHIND = 8 * CHUNK


def unpack(takers: Sequence[tuple[Wheel, Path]], chunks: Iterator[bytes], work: Path, transfers: Transfers) -> None:
    """Put the files of one wheel, whose bytes are `chunks`, into the folder of each paclet that takes some."""
    wheel, files = takers[0][0], [(file, folder / file.path) for wheel, folder in takers for file in wheel.files]
    for _, path in files:
        cache.make_folder(path.parent)
    try:
        if all(file.offset is not None for file, _ in files):
            _unpack_as_it_arrives(files, chunks)
            return
        save(saved := work / f"{wheel.sha256}.whl", chunks)
        with zipfile.ZipFile(saved) as archive:
            for file, path in files:
                _write(file, chunks_of(archive.open(file.member)), path, transfers)
        saved.unlink()
    except (KeyError, zipfile.BadZipFile, zlib.error) as error:
        raise ResourceError(f"{wheel.filename} does not hold what the catalog lists: {error}.") from None


def copy_installed(wheel: Wheel, folder: Path, transfers: Transfers) -> bool:
    """Copy the files if pip has installed this wheel and they are still the pinned ones, and say whether it has."""
    try:
        distribution = importlib.metadata.distribution(wheel.project)
        if distribution.version != wheel.version:
            return False
        for file in wheel.files:
            cache.make_folder((folder / file.path).parent)
            with open(str(distribution.locate_file(file.member)), "rb") as original:
                _write(file, chunks_of(original), folder / file.path, transfers)
    except (importlib.metadata.PackageNotFoundError, FileNotFoundError, PermissionError, ResourceError):
        return False
    transfers.report(wheel.filename, wheel.size)
    return True


def _write(file: File, chunks: Iterable[bytes], path: Path, transfers: Transfers) -> None:
    with path.open("wb") as output:
        for chunk in checked(chunks, file.size, file.sha256, file.member):
            transfers.pause(0)
            output.write(chunk)


def _unpack_as_it_arrives(files: Sequence[tuple[File, Path]], chunks: Iterator[bytes]) -> None:
    """Inflate in one pass, with no copy of the wheel.

    The wheel's SHA-256, which `chunks` checks at its end, vouches for the data, and each file's CRC for the inflating.
    """
    with ExitStack() as outputs:
        members = [_Member(file, outputs.enter_context(path.open("wb"))) for file, path in files]
        position = 0
        for chunk in chunks:
            for member in members:
                member.take(chunk, position)
            position += len(chunk)
    for member in members:
        if (member.size, member.crc32) != (member.file.size, member.file.crc32):
            raise zipfile.BadZipFile(f"{member.file.member} is not at its offset with its size and CRC")


class _Member:
    """Inflates one file with ISA-L, which is about twice as fast as zlib."""

    def __init__(self, file: File, output: IO[bytes]) -> None:
        self.file, self.size, self.crc32, self._released = file, 0, 0, 0
        self._output, self._inflater, self._ended = output, igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_DEFLATE), False

    def take(self, chunk: bytes, position: int) -> None:
        """Take a part of the wheel. Bad data only ends this file, so that the wheel's hash can name the cause."""
        start = (self.file.offset or 0) - position
        if self._ended or start >= len(chunk):
            return
        compressed = chunk[max(start, 0) :]
        while not self._ended:
            try:
                data = self._inflater.decompress(compressed, CHUNK)
            except isal_zlib.error:  # type: ignore[misc]  # isal's stubs declare it an instance
                self._ended = True
                return
            compressed, self.size = b"", self.size + len(data)
            self._ended = self._inflater.eof or self.size > self.file.size
            if self.size <= self.file.size:
                self.crc32 = isal_zlib.crc32(data, self.crc32)
                self._output.write(data)
                self._write_behind()
            if not data:
                return

    def _write_behind(self) -> None:
        """Start writing to the disk, and free the memory of what is there already.

        Most of these gigabytes are code for other GPUs and are never read. Left in the page cache they would push out
        the user's files, and in a virtual machine fresh memory is slower to fill than the disk.
        """
        if self.size - self._released >= _WRITE_BEHIND and hasattr(os, "posix_fadvise"):
            self._released = self.size
            with suppress(OSError):
                os.posix_fadvise(self._output.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
