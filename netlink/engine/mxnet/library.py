"""libmxnet's C API, with every status checked."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Callable, Iterable, Sequence
from ctypes import POINTER, byref, c_char_p, c_int, c_uint, c_uint64, c_void_p
from typing import Any, NamedTuple

from netlink.errors import EngineError


class Context(NamedTuple):
    kind: int
    number: int = 0


CPU = Context(1)
GPU = Context(2)


class Library:
    """`library.MXSomething(...)` calls that function, and raises EngineError if it fails.

    No argument types are declared: handles are passed as `c_void_p`, and plain integers are C ints.
    With `queued`, operators run later and in other threads, so NumPy cannot share their memory.
    """

    def __init__(self, dll: ctypes.CDLL, *, queued: bool = False) -> None:
        self._dll = dll
        self.queued = queued
        dll.MXGetLastError.restype = c_char_p
        # Until this is called, legacy operators such as SequenceLast are "not registered".
        self.strings(self.MXListAllOpNames)

    def __getattr__(self, name: str) -> Callable[..., int]:
        function = getattr(self._dll, name)
        function.errcheck = self._check
        setattr(self, name, function)
        return function

    def handle(self, function: Callable[..., int], *arguments: object) -> c_void_p:
        """Call a function whose last parameter receives a handle."""
        handle = c_void_p()
        function(*arguments, byref(handle))
        return handle

    def strings(self, function: Callable[..., int], *arguments: object) -> list[str]:
        """Call a function whose last two parameters receive a list of strings."""
        count, items = c_uint(), POINTER(c_char_p)()
        function(*arguments, byref(count), byref(items))
        return [items[position].decode() for position in range(count.value)]

    def free_memory(self, card: Context) -> int:
        free, total = c_uint64(), c_uint64()
        self.MXGetGPUMemoryInformation64(card.number, byref(free), byref(total))
        return free.value

    def _check(self, status: int, function: Any, arguments: Any) -> int:
        if status:
            raise EngineError(f"MXNet failed in {function.__name__}: {_gist(self._dll.MXGetLastError().decode())}")
        return status


class Operator:
    """One operator with its arrays, prepared for being run many times."""

    def __init__(
        self, library: Library, name: str, inputs: Sequence[c_void_p], output: c_void_p, keys: Sequence[str]
    ) -> None:
        self._invoke = library.MXImperativeInvoke
        self._values = c_char_p * len(keys)
        self._arguments = (
            library.handle(library.NNGetOpHandle, name.encode()),
            len(inputs),
            handles(inputs),
            ctypes.pointer(c_int(1)),
            ctypes.pointer(ctypes.cast(handles([output]), POINTER(c_void_p))),
            len(keys),
            texts(keys),
        )

    def __call__(self, *values: object) -> None:
        """Run it with a value for each key."""
        self._invoke(*self._arguments, self._values(*[str(value).encode() for value in values]))


def handles(items: Sequence[c_void_p | None]) -> ctypes.Array[c_void_p]:
    return (c_void_p * len(items))(*items)


def texts(items: Iterable[str]) -> ctypes.Array[c_char_p]:
    encoded = [item.encode() for item in items]
    return (c_char_p * len(encoded))(*encoded)


def integers(kind: Any, items: Iterable[int]) -> Any:
    values = list(items)
    return (kind * len(values))(*values)


def _gist(message: str) -> str:
    """Drop the stack trace, time and source position from one of MXNet's messages."""
    message = message.partition("Stack trace:")[0]
    return re.sub(r"MXNetError: |\[\d\d:\d\d:\d\d\] \S+:\d+: ", "", message).strip()
