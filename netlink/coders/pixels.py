"""Pictures of any kind, as channels-first pixels from 0 to 255: 8-bit where they came so, else floats."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from netlink.data.folders import is_path
from netlink.data.numbers import as_array, extremes
from netlink.errors import DataError
from netlink.graph import Array
from netlink.records import brief

Size = tuple[int, int]  # width, height

_LUMA = np.array([19595, 38470, 7471]) / 65536  # Pillow's weights, so that arrays and files agree exactly
_FLOAT_RANGE = (-0.5, 1.5)  # room for noise and ringing, but not for 0..255 or -1..1
_ORIENTATION = 0x0112
_TURNS = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}
_SIDEWAYS = (5, 6, 7, 8)
# Pillow picks a reader by content. Some of the others are stubs, and the one for PostScript runs a program.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "PPM", "TIFF", "WEBP", "AVIF", "HEIF", "JPEG2000", "TGA")


def read_pixels(picture: Any, size: Size, channels: int, what: str) -> Array:
    """Conform a path, a Pillow image or a height x width (x channels) array to a size and a count of channels."""
    from PIL import Image

    if is_path(picture):
        with opened(picture, what) as image:
            return _from_pillow(image, size, channels, f"{what}, {picture},", may_reduce=True)
    if isinstance(picture, Image.Image):
        with _readable(what):
            return _from_pillow(picture, size, channels, what)
    if not hasattr(picture, "__len__") or isinstance(picture, (bytes, dict)):
        raise DataError(f"{what} must be a path, a Pillow image or an array, but it is {brief(picture)}.")
    array = as_array(picture, what[0].lower() + what[1:])
    if array is None:
        raise DataError(f"{what} is not an image: its rows differ in length.")
    return conformed(checked(array[None], what), size, channels)[0]


@contextmanager
def opened(path: Any, what: str) -> Iterator[Any]:
    """An image file of which only the header has been read. Whatever goes wrong with it is a DataError."""
    from PIL import Image

    with _readable(f"{what}, {path},"), open(os.path.expanduser(path), "rb") as file:
        Image.init()
        yield Image.open(file, formats=[name for name in _FORMATS if name in Image.OPEN])


def check_file(path: Any, what: str) -> None:
    """Find a damaged file, without decoding it where its format allows."""
    with opened(path, what) as image:
        if image.format == "PNG":
            image.verify()
            return
        if image.format == "JPEG":
            image.fp.seek(-2, os.SEEK_END)
            if image.fp.read() == b"\xff\xd9":  # else it is cut short, or a camera has appended something
                return
        image.draft(None, (1, 1))
        image.load()


def checked(batch: Array, what: str) -> Array:
    """Check a batch of arrays, and return it as examples x height x width x channels."""
    if batch.ndim == 3:
        batch = batch[..., None]
    elif batch.ndim == 4 and batch.shape[1] in (1, 3) and batch.shape[3] > 4:  # can only be channels first
        batch = batch.transpose(0, 2, 3, 1)
    if batch.ndim != 4 or batch.shape[-1] > 4 or not batch.size:
        raise DataError(
            f"{what} has shape {batch.shape[1:]}, but an image is height x width, or height x width x 1 to 4 channels."
        )
    if batch.dtype.kind == "b" or (batch.dtype.kind == "u" and batch.itemsize <= 2):
        return batch
    least, most = extremes(batch)
    if batch.dtype.kind != "f":
        if least < 0 or most > 255:
            raise DataError(f"{what} has integers from {least} to {most}; pixels are 0 to 255, or uint16 to 65535.")
    elif not (_FLOAT_RANGE[0] <= least and most <= _FLOAT_RANGE[1]):
        found = "NaN" if np.isnan(most) else f"floats from {least:g} to {most:g}"
        raise DataError(f"{what} has {found}, but float pixels are 0 to 1. For 0 to 255, use uint8 or divide by 255.")
    return batch


def conformed(batch: Array, size: Size, channels: int) -> Array:
    """Turn a `checked` batch into examples x channels x height x width. Transparent parts become white."""
    if batch.dtype.kind in "bf" or batch.dtype.str[1:] == "u2":
        batch = batch.astype(np.float32) * np.float32(255 / 65535 if batch.dtype.kind == "u" else 255)
    else:
        batch = batch.astype(np.uint8, copy=False)
    dtype = batch.dtype
    if batch.shape[-1] in (2, 4):
        opacity = batch[..., -1:] / np.float32(255)
        batch = batch[..., :-1] * opacity + 255 * (1 - opacity)
    if batch.shape[-1] == 3 and channels == 1:
        batch = (batch @ _LUMA.astype(np.float32))[..., None]
    if batch.dtype != dtype:
        batch = (batch + np.float32(0.5)).astype(dtype)
    batch = batch.transpose(0, 3, 1, 2)
    if batch.shape[2:] != size[::-1]:
        batch = np.array([[_resized(plane, size) for plane in image] for image in batch])
    return batch if batch.shape[1] == channels else batch.repeat(channels, axis=1)


@contextmanager
def _readable(what: str) -> Iterator[None]:
    from PIL import UnidentifiedImageError

    try:
        yield
    except (DataError, MemoryError):
        raise
    except UnidentifiedImageError as error:
        raise DataError(f"{what} is empty, damaged or not in a known image format. Remove or replace it.") from error
    except Exception as error:  # Pillow's readers raise errors of many types for a damaged file
        cause = getattr(error, "strerror", None) or str(error).rstrip(".")
        raise DataError(f"{what} cannot be read as an image: {cause}.") from error


def _resized(plane: Array, size: Size) -> Array:
    from PIL import Image

    return np.asarray(Image.fromarray(np.ascontiguousarray(plane)).resize(size, Image.Resampling.BILINEAR))


def _from_pillow(image: Any, size: Size, channels: int, what: str, *, may_reduce: bool = False) -> Array:
    from PIL import Image

    if image.format not in ("JPEG", "MPO"):
        image.load()  # which turns a TIFF upright, and drops its tag
    orientation = image.getexif().get(_ORIENTATION)
    stored = size[::-1] if orientation in _SIDEWAYS else size
    is_16_bit = image.mode == "I" and image.format in ("PNG", "PPM")
    if not (image.mode in ("I", "F") or image.mode.startswith("I;") or image.has_transparency_data):
        reduced = image.draft(None, stored) if may_reduce else None
        if image.mode != (mode := "L" if channels == 1 or image.mode in ("1", "L") else "RGB"):
            image = (image if image.mode in ("1", "RGB") else image.convert("RGB")).convert(mode)
        image = image.resize(stored, Image.Resampling.BILINEAR, reduced and reduced[1])
    elif image.mode[0] not in "IF":
        image = image.convert("RGBA")
    if orientation in _TURNS:
        image = image.transpose(Image.Transpose[_TURNS[orientation]])
    array = np.asarray(image, np.uint16 if is_16_bit else None)
    return conformed(checked(array[None], what), size, channels)[0]
