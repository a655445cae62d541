"""A column of image files, Pillow images or arrays of any sizes, decoded on all cores as they are needed."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from netlink.coders.pixels import Size, check_file, read_pixels
from netlink.data.columns import Column
from netlink.data.folders import is_path
from netlink.data.memory import cache_bytes
from netlink.engine.cores import thread_count
from netlink.graph import Array

T = TypeVar("T")

_ROWS_PER_TASK = 16


class PictureColumn(Column):
    """Every route to a picture's pixels is `_decoded`, so they are the same whether it is cached or not."""

    def __init__(self, pictures: Sequence[Any], size: Size, channels: int, order: slice, what: str) -> None:
        self.shape = (channels, size[1], size[0])
        self.dtype = np.dtype(np.uint8)
        self.files = len(pictures)
        self._pictures = pictures
        self._size = size
        self._order = order
        self._what = what
        self._cache: list[Array] = []  # the first rows

    def __len__(self) -> int:
        return len(self._pictures)

    def take(self, rows: Array) -> Array:
        cache = self._cache
        fresh = self._each(self._decoded, list(dict.fromkeys(rows[rows >= len(cache)].tolist())))
        decoded = dict(fresh)
        return np.stack([cache[row] if row < len(cache) else decoded[row] for row in rows.tolist()])

    def preload(self) -> None:
        """Decode as many as fit in memory, and look the other files over."""
        room = cache_bytes()
        for _, pixels in self._each(self._decoded, range(len(self._cache), len(self))):
            if (room := room - pixels.nbytes) < 0:
                break
            self._cache.append(pixels)
            self.dtype = np.promote_types(self.dtype, pixels.dtype)
        for _ in self._each(self._check, range(len(self._cache), len(self))):
            pass

    def identity(self) -> Iterator[bytes]:
        """A file counts by its size and its middle bytes, which survive a copy to another machine."""
        yield repr(self.shape).encode()
        for row, picture in enumerate(self._pictures):
            if not is_path(picture):
                yield self.take(np.array([row])).tobytes()
                continue
            with open(os.path.expanduser(picture), "rb", buffering=0) as file:
                size = file.seek(0, os.SEEK_END)
                file.seek(max(0, size // 2 - 2048))
                yield size.to_bytes(8, "little") + file.read(4096)

    def _decoded(self, row: int) -> Array:
        pixels = read_pixels(self._pictures[row], self._size, self.shape[0], f"Image {row} of {self._what}")
        return np.ascontiguousarray(pixels[self._order])

    def _check(self, row: int) -> None:
        if is_path(self._pictures[row]):
            check_file(self._pictures[row], f"Image {row} of {self._what}")
        else:
            self._decoded(row)

    def _each(self, function: Callable[[int], T], rows: Sequence[int]) -> Iterator[tuple[int, T]]:
        """Each row with its result, in order. Pillow decodes and resizes without the interpreter's lock."""
        # A Pillow image loads itself on first use, which is not safe in two threads if it is listed twice.
        # No pool starts once the main thread has ended, as it may have in a server.
        threads = min(thread_count(), len(rows)) if threading.main_thread().is_alive() else 1
        if threads < 2 or any(hasattr(self._pictures[row], "getexif") for row in rows):
            yield from zip(rows, map(function, rows), strict=True)
            return
        from concurrent.futures import ThreadPoolExecutor

        step = max(1, min(_ROWS_PER_TASK, len(rows) // (4 * threads)))
        wave = 8 * threads * step  # bounds what is in flight, so that an error or Ctrl-C ends it soon
        with ThreadPoolExecutor(threads, "netlink-images") as pool:
            for start in range(0, len(rows), wave):
                tasks = [rows[first : first + step] for first in range(start, min(start + wave, len(rows)), step)]
                for results in pool.map(lambda task: [(row, function(row)) for row in task], tasks):
                    yield from results
