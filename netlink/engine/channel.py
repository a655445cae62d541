"""Messages over the pair of pipes between a process and its own worker."""

from __future__ import annotations

import pickle
import struct
from io import FileIO
from typing import Any

import numpy as np

_HEADER = struct.Struct("<QQ")  # bytes of pickle, number of buffers after it
_LARGE = 32 * 1024  # from here on, an array travels outside the pickle, which saves two copies


class Channel:
    """Unbuffered, so that it holds no lock and no half-read message when the process forks."""

    def __init__(self, reader: FileIO, writer: FileIO) -> None:
        self._reader = reader
        self._writer = writer

    def send(self, message: object) -> None:
        buffers: list[memoryview] = []

        def in_band(buffer: pickle.PickleBuffer) -> bool:
            raw = buffer.raw()
            if raw.nbytes >= _LARGE:
                buffers.append(raw)
            return raw.nbytes < _LARGE

        body = pickle.dumps(message, 5, buffer_callback=in_band)
        sizes = struct.pack(f"<{len(buffers)}Q", *map(len, buffers)) if buffers else b""
        for part in (memoryview(_HEADER.pack(len(body), len(buffers)) + sizes + body), *buffers):
            while part:
                part = part[self._writer.write(part) :]

    def receive(self) -> Any:
        """Wait for the next message. Raises EOFError when the other side is gone."""
        length, count = _HEADER.unpack(self._fill(bytearray(_HEADER.size)))
        body = self._fill(bytearray(8 * count + length))
        if not count:
            return pickle.loads(body)
        buffers = [self._fill(np.empty(size, np.uint8)) for size in struct.unpack_from(f"<{count}Q", body)]
        return pickle.loads(memoryview(body)[8 * count :], buffers=buffers)

    def close(self) -> None:
        self._reader.close()
        self._writer.close()

    def _fill(self, buffer: Any) -> Any:
        rest = memoryview(buffer)
        while rest:
            count = self._reader.readinto(rest)
            if not count:
                raise EOFError
            rest = rest[count:]
        return buffer
