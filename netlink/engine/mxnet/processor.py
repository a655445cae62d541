"""What this processor needs of the engine."""

from __future__ import annotations

import ctypes
import platform
from importlib import import_module

_MXCSR = 7  # the position of the vector unit's control word in glibc's fenv_t, in 32-bit words
_FLUSH_TO_ZERO = 0x8040


def has(feature: str) -> bool:
    return bool(import_module("numpy._core._multiarray_umath").__cpu_features__.get(feature))


def flush_tiny_numbers() -> None:
    """Take numbers below 1e-38 for zero, in this thread and in those that it starts later.

    The moments of an idle unit decay into that range and stay, where Intel's processors compute many times slower.
    """
    if platform.machine() == "x86_64" and platform.system() == "Linux":
        maths, state = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()
        maths.fegetenv(state)
        state[_MXCSR] |= _FLUSH_TO_ZERO
        maths.fesetenv(state)
