"""Asks a loaded library for its own version, with calls that start no GPU."""

from __future__ import annotations

import ctypes
import functools
import os
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any


def _integer(function: Any, *arguments: Any) -> int:
    value = ctypes.c_int()
    if function(*arguments, ctypes.byref(value)) != 0:
        raise ValueError("the library gave no version")
    return value.value


def _text(function: Any) -> str:
    function.restype = ctypes.c_char_p
    return function().decode()


def _digits(number: int, major: int) -> str:
    return f"{number // major}.{number % major // 100}.{number % 100}"


def _cuda(number: int) -> str:
    return f"{number // 1000}.{number % 1000 // 10}"


def _properties(function: Any) -> str:
    return ".".join(str(_integer(function, part)) for part in range(3))


def _cudnn(library: ctypes.CDLL) -> str:
    number = library.cudnnGetVersion()
    return _digits(number, 10_000 if number >= 90_000 else 1000)


def _nvrtc(library: ctypes.CDLL) -> str:
    major = ctypes.c_int()
    minor = _integer(library.nvrtcVersion, ctypes.byref(major))
    return f"{major.value}.{minor}"


_QUESTIONS: dict[str, Callable[[ctypes.CDLL], str]] = {
    "libc": lambda library: _text(library.gnu_get_libc_version),
    "libcublas": lambda library: _properties(library.cublasGetProperty),
    "libcublasLt": lambda library: _properties(library.cublasLtGetProperty),
    "libcuda": lambda library: _cuda(_integer(library.cuDriverGetVersion)),
    "libcudart": lambda library: _cuda(_integer(library.cudaRuntimeGetVersion)),
    "libcudnn": _cudnn,
    "libcufft": lambda library: _properties(library.cufftGetProperty),
    "libcurand": lambda library: _properties(library.curandGetProperty),
    "libcusolver": lambda library: _properties(library.cusolverGetProperty),
    "libcusparse": lambda library: _properties(library.cusparseGetProperty),
    "libmxnet": lambda library: _digits(_integer(library.MXGetVersion), 10_000),
    "libnccl": lambda library: _digits(_integer(library.ncclGetVersion), 10_000),
    "libnvrtc": _nvrtc,
    "libopenblas": lambda library: _text(library.openblas_get_config).split()[1],
    "libz": lambda library: _text(library.zlibVersion),
}


@functools.cache
def reported_version(path: str) -> str | None:
    """Return the version that an already loaded library gives, or `None` if it has no way to."""
    # The parts of cuDNN are named libcudnn_cnn_infer and so on.
    question = _QUESTIONS.get(re.split("[._]", os.path.basename(path))[0])
    if question is not None:
        with suppress(OSError, AttributeError, ValueError, IndexError):
            return question(ctypes.CDLL(path, mode=os.RTLD_NOLOAD))
    return None
