"""The image encoder."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import KW_ONLY
from functools import cached_property
from typing import Any

import numpy as np

from netlink.coders.coder import Encoder
from netlink.coders.pictures import PictureColumn
from netlink.coders.pixels import checked, conformed, opened
from netlink.data.columns import ArrayColumn, Column, MappedColumn
from netlink.data.folders import has_image_name, is_path
from netlink.data.numbers import check_unmasked, leading_shape, positional
from netlink.data.shapes import Shape, describe
from netlink.errors import DataError, OptionError, ShapeError
from netlink.graph import Array
from netlink.records import brief, one_of, real, whole

_AUTOMATIC_SIZE = (64, 64)
_LARGEST_KEPT = 128
_SAMPLED = 100


class ImageEncoder(Encoder):
    """Stretch an image to `size`, which is (width, height), and give its channels first.

    A pixel `p` from 0 to 1 becomes `(p * scale - mean) / std`, so `scale=255` gives 0 to 255. `mean` and `std` are a
    number, or one for each channel in `channel_order`.

    >>> ImageEncoder((2, 1), color_space="Grayscale")(np.array([[0, 255]], np.uint8))
    array([[[0., 1.]]], dtype=float32)
    """

    size: Any = (128, 128)
    color_space: str = "RGB"
    _: KW_ONLY
    scale: float | None = None
    mean: Any = None
    std: Any = None
    channel_order: str = "RGB"

    def __post_init__(self) -> None:
        size = self.size if isinstance(self.size, (tuple, list)) else (self.size, self.size)
        if len(size) != 2:
            raise OptionError(f"An image size is (width, height), but it is {brief(self.size)}.")
        self.settle(
            size=tuple(whole("An image's width or height", each) for each in size),
            color_space=one_of("color_space", self.color_space, ["RGB", "Grayscale"]),
            channel_order=one_of("channel_order", self.channel_order, ["RGB", "BGR"]),
            scale=None if self.scale is None else real("scale", self.scale, positive=True),
        )
        self.settle(mean=self._per_channel("mean", self.mean), std=self._per_channel("std", self.std))

    @property
    def shape(self) -> Shape:
        return (3 if self.color_space == "RGB" else 1, self.size[1], self.size[0])

    @cached_property
    def scaling(self) -> tuple[Array, Array]:
        mean, std = np.reshape(self.mean or 0.0, (-1, 1, 1)), np.reshape(self.std or 1.0, (-1, 1, 1))
        return (self.scale or 1) / 255 / std, -mean / std

    def is_batch(self, value: Any) -> bool:
        shape = leading_shape(value)
        if isinstance(value, Iterator):
            raise DataError(f"Images must be in a list, but they are in {brief(value)}. Put list(…) around it.")
        if isinstance(value, (list, tuple)) and value and not isinstance(value[0], (list, tuple)) and len(shape) != 2:
            return True
        if len(shape) != 3:
            return len(shape) not in (0, 2)
        # Three axes are one image with channels, or several grey ones.
        if shape[2] > 4:
            if shape[0] == 3 == self.shape[0]:
                raise _ambiguous(shape, "one image with its channels first", "give array.transpose(1, 2, 0)")
            return True
        if shape[1:] == self.shape[1:] == shape[:2] and self.shape[0] == 1 and shape[2] > 1:
            raise _ambiguous(shape, f"one image with {shape[2]} channels", "give [array]")
        return bool(shape[1:] == self.shape[1:] and (shape[:2] != shape[1:] or self.shape[0] == 1))

    def column(self, values: Any, what: str) -> Column:
        channels = self.shape[0]
        order = slice(None, None, -1 if self.channel_order == "BGR" else 1)
        check_unmasked(values := positional(values), what)
        if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
            source = ArrayColumn(checked(values, f"An image of {what}"))
            return MappedColumn(source, lambda batch: conformed(batch, self.size, channels)[:, order])
        return PictureColumn(list(values), self.size, channels, order, what)

    def _per_channel(self, name: str, given: Any) -> tuple[float, ...] | None:
        if given is None:
            return None
        numbers = tuple(real(name, each, positive=name == "std") for each in np.ravel(given).tolist())
        if len(numbers) not in (1, self.shape[0]):
            raise OptionError(f"{name} must be one number or one for each of {self.shape[0]} channels: {brief(given)}.")
        return numbers


def are_pictures(values: Any) -> bool:
    """Whether a batch holds image paths or Pillow images, which no net can take without an encoder."""
    first = next(iter(values), None) if isinstance(values, (list, tuple, np.ndarray)) else None
    return has_image_name(first) or hasattr(first, "getexif")


def encoder_for(pictures: Any, shape: Shape | None, what: str) -> ImageEncoder:
    """An encoder for a net that has none: of its input shape, else of the pictures' own size if that is small."""
    if shape is not None:
        if len(shape) != 3 or shape[0] not in (1, 3):
            raise ShapeError(
                f"The net takes {describe(shape)}, but an image is 1 or 3 channels x height x width. "
                "Give it input=NetEncoder.image((width, height))."
            )
        if all(isinstance(size, int) for size in shape):
            return ImageEncoder((shape[2], shape[1]), "RGB" if shape[0] == 3 else "Grayscale")
    sizes, modes = set(), set()
    for row in range(0, len(pictures), max(1, len(pictures) // _SAMPLED)):
        picture = pictures[row]
        with opened(picture, f"Image {row} of {what}") if is_path(picture) else nullcontext(picture) as image:
            sizes.add(image.size)
            modes.add(getattr(image, "mode", "RGB"))
    size = sizes.pop() if len(sizes) == 1 else None
    is_grey = all(mode[0] in "1LIF" and mode != "LAB" for mode in modes) if shape is None else shape[0] == 1
    return ImageEncoder(
        size if size and max(size) <= _LARGEST_KEPT else _AUTOMATIC_SIZE, "Grayscale" if is_grey else "RGB"
    )


def _ambiguous(shape: tuple[int, ...], one: str, remedy: str) -> DataError:
    return DataError(
        f"An array of shape {shape} may be {one}, or {shape[0]} grey images. "
        f"For the first, {remedy}; for the second, list(array)."
    )
