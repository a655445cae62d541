"""Tools for MXNet's threaded engine, where a call only queues work. It orders work by the arrays that it names."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from ctypes import c_int, c_void_p
from itertools import cycle

import numpy as np

from netlink.engine.mxnet.arrays import NDArray, storable
from netlink.engine.mxnet.library import Context, Library, Operator, handles, integers
from netlink.graph import Array


def invoke(name: str, inputs: Sequence[NDArray], output: NDArray, **attributes: object) -> None:
    """Queue one operator."""
    operator = Operator(output.library, name, [array.handle for array in inputs], output.handle, list(attributes))
    operator(*attributes.values())


class Fence:
    """All work on these arrays that is queued after a call waits for all that was queued before it.

    The engine takes an alias and its buffer for unrelated arrays, and would else run their operators at once.
    """

    def __init__(self, library: Library, context: Context, arrays: Sequence[NDArray]) -> None:
        self._arrays = arrays
        self._push = library.MXEnginePushSyncND
        # Any C function that does nothing will do. One in Python would make the engine wait for the interpreter.
        nothing = ctypes.cast(ctypes.CDLL(None).getpid, c_void_p)
        written = handles([array.handle for array in arrays])
        place = integers(c_int, context)
        self._arguments = (nothing, None, None, place, None, 0, written, len(arrays), None, 0, b"fence")

    def __call__(self) -> None:
        self._push(*self._arguments)


class Inlet:
    """Carries host arrays into one that an executor reads, while the step before is still being computed."""

    def __init__(self, destination: NDArray) -> None:
        self._destination = destination
        self._turns = cycle(range(2))
        self._stages: dict[tuple[int, np.dtype[np.generic]], NDArray] = {}

    def put(self, array: Array) -> None:
        to = self._destination
        key = (next(self._turns), storable(array.dtype, to.dtype))
        if key not in self._stages:
            self._stages[key] = NDArray.empty(to.library, to.context, to.shape, key[1])
        # This waits only for the copy of two turns ago.
        self._stages[key].write(array)
        invoke("Cast", [self._stages[key]], to, dtype=to.dtype.name)
