"""Pictures of any kind, as channels-first pixels from 0 to 255: 8-bit where they came so, else floats."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from netlink.errors import DataError
from netlink.graph import Array
from netlink.records import brief

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_FLOAT_RANGE = (-0.5, 1.5)  # room for noise and ringing, but not for 0..255 or -1..1


def read_pixels(picture: Any, size: tuple[int, int], channels: int, what: str) -> Array:
    """Conform a path, a Pillow image or a height x width (x channels) array to (width, height) and channels."""
    from PIL import Image

    if isinstance(picture, (str, os.PathLike)):
        try:
            with Image.open(picture) as image:
                array = _from_pillow(image)
        except (OSError, ValueError, Image.DecompressionBombError) as error:
            raise DataError(f"{what}, {os.fspath(picture)}, cannot be read as an image: {error}") from error
    else:
        array = _from_pillow(picture) if isinstance(picture, Image.Image) else np.asarray(picture)
    return conformed(checked(array[None], what), size, channels)[0]


def checked(batch: Array, what: str) -> Array:
    """Check a batch of arrays, and return it as examples x height x width x channels."""
    if batch.dtype.kind not in "biuf":
        raise DataError(f"{what} is not an image: it is {brief(batch.flat[0])}.")
    batch = batch[..., None] if batch.ndim == 3 else batch
    if batch.ndim != 4 or batch.shape[-1] > 4 or not batch.size:
        raise DataError(
            f"{what} has shape {batch.shape[1:]}, but an image is height x width, or height x width x 1 to 4 channels."
        )
    if batch.dtype.kind == "b" or (batch.dtype.kind == "u" and batch.itemsize <= 2):
        return batch
    least, most = batch.min(), batch.max()
    if batch.dtype.kind != "f":
        if least < 0 or most > 255:
            raise DataError(f"{what} has integers from {least} to {most}; pixels are 0 to 255, or uint16 to 65535.")
    elif not (_FLOAT_RANGE[0] <= least and most <= _FLOAT_RANGE[1]):
        found = "NaN" if np.isnan(most) else f"floats from {least:g} to {most:g}"
        raise DataError(f"{what} has {found}, but float pixels are 0 to 1. For 0 to 255, use uint8 or divide by 255.")
    return batch


def conformed(batch: Array, size: tuple[int, int], channels: int) -> Array:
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
        batch = (batch @ _LUMA)[..., None]
    if batch.dtype != dtype:
        batch = batch.round().astype(dtype)
    batch = batch.transpose(0, 3, 1, 2)
    if batch.shape[2:] != size[::-1]:
        batch = np.array([[_resized(plane, size) for plane in image] for image in batch])
    return batch if batch.shape[1] == channels else batch.repeat(channels, axis=1)


def _resized(plane: Array, size: tuple[int, int]) -> Array:
    from PIL import Image

    return np.asarray(Image.fromarray(np.ascontiguousarray(plane)).resize(size, Image.Resampling.BILINEAR))


def _from_pillow(image: Any) -> Array:
    from PIL import ImageOps

    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):
        return np.asarray(image).clip(0, 65535).astype(np.uint16)
    if image.mode != "F":
        image = image.convert("RGBA" if image.has_transparency_data else "L" if image.mode in ("1", "L") else "RGB")
    return np.asarray(image)
