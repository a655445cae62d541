"""MXNet's .params files, in all four encodings. No length is believed until the file is seen to be that long."""

from __future__ import annotations

import os
import struct
from collections.abc import Mapping
from math import prod
from pathlib import Path
from typing import BinaryIO

import numpy as np

from netlink.errors import FormatError
from netlink.graph import Array

LARGEST_FILE = 16 << 30
MOST_ARRAYS = 200_000
HIGHEST_RANK = 32
LONGEST_NAME = 4096

_LIST_MAGIC = 0x112
_V1, _V2, _V3 = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
_BFLOAT16 = 12
_DTYPES = {0: "<f4", 1: "<f8", 2: "<f2", 3: "u1", 4: "<i4", 5: "i1", 6: "<i8", 7: "u1", _BFLOAT16: "<u2"}
_LFS_POINTER = int.from_bytes(b"version ", "little")


def read_arrays(path: Path) -> list[tuple[str | None, Array]]:
    """The arrays in the file's order, each with its name if they have names."""
    try:
        with open(path, "rb") as file:
            return _Reader(file).everything()
    except OSError as error:
        raise FormatError(f"{path} cannot be read: {error.strerror}.") from error
    except FormatError as error:
        raise FormatError(f"{path} {error}") from None


def array_file(arrays: Mapping[str, Array]) -> bytes:
    """The content of a file of 32-bit arrays, which MXNet reads from 1.0 on."""
    parts: list[bytes | memoryview] = [struct.pack("<3Q", _LIST_MAGIC, 0, len(arrays))]
    for array in arrays.values():
        # Dense storage, the shape, CPU 0, and 32-bit floats.
        parts.append(struct.pack(f"<Iii{array.ndim}q3i", _V2, 0, array.ndim, *array.shape, 1, 0, 0))
        parts.append(np.ascontiguousarray(array, "<f4").data)
    parts.append(struct.pack("<Q", len(arrays)))
    for name in map(str.encode, arrays):
        parts += [struct.pack("<Q", len(name)), name]
    return b"".join(parts)


class _Reader:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._left = os.fstat(file.fileno()).st_size

    def everything(self) -> list[tuple[str | None, Array]]:
        if self._left > LARGEST_FILE:
            raise FormatError(f"is larger than the limit of {LARGEST_FILE >> 30} GiB.")
        magic, _ = self._numbers("Q", 2)
        if magic == _LFS_POINTER:
            raise FormatError("is a Git LFS pointer, and not the arrays themselves. Run `git lfs pull`.")
        if magic != _LIST_MAGIC:
            raise FormatError("is not an MXNet array file.")
        arrays = [self._array() for _ in range(self._count("Q", MOST_ARRAYS, "arrays"))]
        count = self._count("Q", MOST_ARRAYS, "names")
        if count not in (0, len(arrays)):
            raise FormatError(f"is damaged: it has {len(arrays):,} arrays and {count:,} names.")
        names = [self._name() if count else None for _ in arrays]
        return [(name, array) for name, array in zip(names, arrays, strict=True) if array is not None]

    def _array(self) -> Array | None:
        """None stands for an array that was never given a shape."""
        (magic,) = self._numbers("I")
        if magic in (_V2, _V3) and (storage := self._numbers("i")[0]) not in (0, -1):
            if storage not in (1, 2):
                raise FormatError(f"is damaged: it names the unknown storage type {storage}.")
            raise FormatError("holds a sparse array. Save it again after `tostype('default')`.")
        if magic in (_V1, _V2, _V3):
            (rank,) = self._numbers("i")
            shape = self._numbers("q", self._within(max(rank, 0), HIGHEST_RANK, "axes"))
        else:
            rank = magic
            shape = self._numbers("I", self._within(rank, HIGHEST_RANK, "axes"))
        if rank == -1 or (rank == 0 and magic != _V3):
            return None
        *_, code = self._numbers("i", 3)  # after the device that it was on
        if code not in _DTYPES or rank < 0 or min(shape, default=1) < 1:
            raise FormatError(f"is damaged: it describes an array of shape {shape} and type {code}.")
        dtype = np.dtype(_DTYPES[code])
        array = np.frombuffer(self._bytes(prod(shape) * dtype.itemsize), dtype).reshape(shape)
        return (array.astype(np.uint32) << 16).view(np.float32) if code == _BFLOAT16 else array

    def _name(self) -> str:
        try:
            return self._bytes(self._count("Q", LONGEST_NAME, "bytes in a name")).decode()
        except UnicodeDecodeError:
            raise FormatError("is damaged: an array's name is not text.") from None

    def _count(self, code: str, limit: int, what: str) -> int:
        return self._within(self._numbers(code)[0], limit, what)

    def _within(self, count: int, limit: int, what: str) -> int:
        if count > limit:
            raise FormatError(f"is damaged or too large: it claims {count:,} {what}, and the limit is {limit:,}.")
        return count

    def _numbers(self, code: str, count: int = 1) -> tuple[int, ...]:
        layout = struct.Struct(f"<{count}{code}")
        return layout.unpack(self._bytes(layout.size))

    def _bytes(self, count: int) -> bytes:
        content = self._file.read(count) if count <= self._left else b""
        if len(content) < count:
            raise FormatError("is truncated or damaged: it ends before its content does.")
        self._left -= count
        return content
