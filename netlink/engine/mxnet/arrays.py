"""MXNet's arrays."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping
from ctypes import POINTER, byref, c_int, c_int64, c_size_t, c_uint, c_uint8, c_uint16, c_uint64, c_void_p
from functools import cached_property
from math import prod

import numpy as np
from numpy.typing import DTypeLike

from netlink.engine.mxnet.library import Context, Library, integers
from netlink.errors import ShapeError
from netlink.graph import Array

MOST_ELEMENTS = 2**31 - 2

_DTYPE_CODES = {"float32": 0, "float64": 1, "float16": 2, "uint8": 3, "int32": 4, "int8": 5, "int64": 6}
_DTYPES = {code: np.dtype(name) for name, code in _DTYPE_CODES.items()}
_DLPACK_FLOAT = 2
_ALIGNMENT = 16  # elements; oneDNN wants 64 bytes


class _ManagedTensor(ctypes.Structure):
    """DLManagedTensor, with its nested structures written out."""

    _fields_ = (
        ("data", c_void_p),
        ("device_kind", c_int),
        ("device_number", c_int),
        ("rank", c_int),
        ("type_code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", c_void_p),
        ("byte_offset", c_uint64),
        ("manager", c_void_p),
        ("deleter", c_void_p),
    )


def check_size(shape: tuple[int, ...], what: str = "an array") -> None:
    if prod(shape) > MOST_ELEMENTS:
        raise ShapeError(
            f"{what} of shape {shape} would hold {prod(shape):,} numbers, and MXNet's arrays hold fewer than 2^31. "
            'Use a smaller batch or layer, or engine="torch".'
        )


def storable(dtype: np.dtype[np.generic], otherwise: DTypeLike) -> np.dtype[np.generic]:
    """The narrowest type at hand in which MXNet can keep such numbers."""
    return np.dtype(dtype if dtype in _DTYPES.values() else np.uint8 if dtype == np.bool_ else otherwise)


class NDArray:
    """Owns one handle."""

    def __init__(self, library: Library, handle: c_void_p, context: Context, base: NDArray | None = None) -> None:
        self.library = library
        self.handle = handle
        self.context = context
        self._base = base  # keeps aliased memory alive
        rank, sizes, code = c_int(), POINTER(c_int)(), c_int()
        library.MXNDArrayGetShapeEx(handle, byref(rank), byref(sizes))
        self.shape: tuple[int, ...] = tuple(sizes[: rank.value])
        library.MXNDArrayGetDType(handle, byref(code))
        self.dtype = _DTYPES[code.value]

    @classmethod
    def empty(cls, library: Library, context: Context, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray:
        check_size(shape)
        code = _DTYPE_CODES[np.dtype(dtype).name]
        handle = library.handle(library.MXNDArrayCreateEx, integers(c_uint, shape), len(shape), *context, 0, code)
        return cls(library, handle, context)

    @classmethod
    def holding(cls, library: Library, context: Context, array: Array, dtype: DTypeLike) -> NDArray:
        result = cls.empty(library, context, array.shape, dtype)
        result.write(array)
        return result

    def __del__(self) -> None:
        self.library.MXNDArrayFree(self.handle)

    def write(self, array: Array) -> None:
        array = np.ascontiguousarray(array, self.dtype)
        self.library.MXNDArraySyncCopyFromCPU(self.handle, c_void_p(array.ctypes.data), c_size_t(array.size))

    def read(self) -> Array:
        array = np.empty(self.shape, self.dtype)
        self.library.MXNDArraySyncCopyToCPU(self.handle, c_void_p(array.ctypes.data), c_size_t(array.size))
        return array

    def rows(self, start: int, stop: int) -> NDArray:
        """A part that the engine knows to belong to this array."""
        handle = self.library.handle(self.library.MXNDArraySlice, self.handle, start, stop)
        return NDArray(self.library, handle, self.context)

    def fill(self, array: Array) -> None:
        """Set an executor's input."""
        if self.library.queued:
            self.write(array)
        else:
            np.copyto(self.host, array, casting="unsafe")

    @cached_property
    def host(self) -> Array:
        """The same memory as a NumPy array, valid while this object lives.

        Only for a CPU array that no operator produces: oneDNN may give those another layout.
        """
        memory = (ctypes.c_byte * (prod(self.shape) * self.dtype.itemsize)).from_address(self._address())
        return np.frombuffer(memoryview(memory), self.dtype).reshape(self.shape)

    def alias(self, offset: int, shape: tuple[int, ...]) -> NDArray:
        """Part of this array's memory, as an array of its own: some operators refuse MXNet's slices."""
        tensor = _ManagedTensor(
            self._address() + offset * self.dtype.itemsize,
            *self.context,
            len(shape),
            _DLPACK_FLOAT,
            8 * self.dtype.itemsize,
            1,
            integers(c_int64, shape),
        )
        handle = self.library.handle(self.library.MXNDArrayFromDLPackEx, byref(tensor), True)
        return NDArray(self.library, handle, self.context, self)

    def _address(self) -> int:
        return self.library.handle(self.library.MXNDArrayGetData, self.handle).value or 0


class Packing:
    """Where each of several arrays lies in one flat buffer, so that a single operator can update them all."""

    def __init__(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        self.shapes = shapes
        self.offsets: dict[str, int] = {}
        self.size = 0
        for name, shape in shapes.items():
            self.offsets[name] = self.size
            self.size += -(-prod(shape) // _ALIGNMENT) * _ALIGNMENT

    def pack(self, arrays: Mapping[str, Array], dtype: DTypeLike) -> Array:
        """Arrays that are not given are zeros."""
        flat = np.zeros(self.size, dtype)
        for name, part in self.unpack(flat).items():
            if name in arrays:
                part[...] = arrays[name]
        return flat

    def unpack(self, flat: Array) -> dict[str, Array]:
        return {name: flat[self.offsets[name] :][: prod(shape)].reshape(shape) for name, shape in self.shapes.items()}

    def aliases(self, flat: NDArray) -> dict[str, NDArray]:
        return {name: flat.alias(self.offsets[name], shape) for name, shape in self.shapes.items()}
