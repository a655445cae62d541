"""Messages between a process and its own worker, over a pair of pipes and, on Linux, some shared memory."""

from __future__ import annotations

import copyreg
import mmap
import os
import pickle
import struct
from contextlib import suppress
from io import BytesIO, FileIO
from typing import Any

import numpy as np

_HEADER = struct.Struct("<QQ?")  # bytes of pickle, number of buffers, and whether those are in the shared memory
_LARGE = 16 * 1024  # from here on, an array travels outside the pickle, which saves two copies
_SHARED_BYTES = 72 << 20  # only the part that is used takes up memory
_ALIGNMENT = 64


def shared_memory() -> int | None:
    """A descriptor for both ends of a channel to map. It has no name, and does not count against /dev/shm."""
    with suppress(AttributeError, OSError):
        descriptor = os.memfd_create("netlink batches")
        try:
            os.ftruncate(descriptor, _SHARED_BYTES)
            return descriptor
        except OSError:
            os.close(descriptor)
    return None


class Channel:
    """Unbuffered, so that it holds no lock and no half-read message when the process forks."""

    def __init__(self, reader: FileIO, writer: FileIO, shared: int | None = None) -> None:
        self._reader = reader
        self._writer = writer
        self._shared = memoryview(b"")
        if shared is not None:
            self._shared = memoryview(mmap.mmap(shared, _SHARED_BYTES))
            os.close(shared)

    def send(self, message: object, *, lend: bool = False) -> None:
        """With `lend`, the receiver must be done with the message's arrays before the next is sent."""
        buffers: list[memoryview] = []
        stream = BytesIO()
        _Pickler(stream, 5, buffer_callback=lambda buffer: buffers.append(buffer.raw())).dump(message)
        if not buffers:
            return self._write(_HEADER.pack(stream.tell(), 0, False) + stream.getvalue())
        sizes = [len(buffer) for buffer in buffers]
        lend = lend and sum(sizes) + _ALIGNMENT * len(sizes) <= len(self._shared)
        if lend:
            for place, buffer in zip(self._places(sizes), buffers, strict=True):
                place[:] = buffer
        head = _HEADER.pack(stream.tell(), len(sizes), lend) + struct.pack(f"<{len(sizes)}Q", *sizes)
        for part in (head + stream.getvalue(), *(() if lend else buffers)):
            self._write(part)

    def receive(self) -> Any:
        """Wait for the next message. Raises EOFError when the other side is gone."""
        length, count, lent = _HEADER.unpack(self._read(_HEADER.size))
        body = self._read(8 * count + length)
        if not count:
            return pickle.loads(body)
        sizes = list(struct.unpack_from(f"<{count}Q", body))
        buffers = self._places(sizes) if lent else [self._fill(np.empty(size, np.uint8)) for size in sizes]
        return pickle.loads(memoryview(body)[8 * count :], buffers=buffers)

    def close(self) -> None:
        self._reader.close()
        self._writer.close()
        self._shared = memoryview(b"")

    def _places(self, sizes: list[int]) -> list[memoryview]:
        places, start = [], 0
        for size in sizes:
            places.append(self._shared[start : start + size])
            start += size + -size % _ALIGNMENT
        return places

    def _write(self, part: bytes | memoryview) -> None:
        while (count := self._writer.write(part)) < len(part):
            part = memoryview(part)[count:]

    def _read(self, size: int) -> bytes:
        start = self._reader.read(size)
        return start if len(start) == size else start + self._fill(bytearray(size - len(start)))

    def _fill(self, buffer: Any) -> Any:
        rest = memoryview(buffer)
        while rest:
            count = self._reader.readinto(rest)
            if not count:
                raise EOFError
            rest = rest[count:]
        return buffer


def _reduced(array: Any) -> Any:
    """NumPy's own way pickles a dtype object, which takes a fifth of a small net's whole call."""
    if array.dtype.kind not in "biuf":
        return array.__reduce_ex__(5)
    if array.nbytes < _LARGE:
        return np.ndarray, (array.shape, array.dtype.str, bytearray(array.tobytes()))
    return np.ndarray, (array.shape, array.dtype.str, pickle.PickleBuffer(np.ascontiguousarray(array).data))


class _Pickler(pickle.Pickler):
    dispatch_table = {**copyreg.dispatch_table, np.ndarray: _reduced}  # noqa: RUF012
