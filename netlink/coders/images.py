"""The image encoder."""

from __future__ import annotations

import os
from dataclasses import KW_ONLY
from functools import cached_property
from typing import Any

import numpy as np

from netlink.coders.coder import Encoder
from netlink.coders.pixels import checked, conformed, read_pixels
from netlink.data.columns import ArrayColumn, Column, MappedColumn
from netlink.data.shapes import Shape
from netlink.errors import OptionError
from netlink.graph import Array
from netlink.records import brief, one_of, real, whole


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
        if isinstance(value, (str, os.PathLike)) or not hasattr(value, "__len__"):
            return False
        if not isinstance(value, np.ndarray):
            if not len(value) or not isinstance(next(iter(value)), list):
                return True
            value = np.asarray(value)
        if value.ndim != 3:
            return value.ndim != 2
        # Either one image with channels, or grey ones without.
        return bool(value.shape[2] > 4 or (value.shape[1:] == self.shape[1:] != value.shape[:2]))

    def column(self, values: Any, what: str) -> Column:
        channels = self.shape[0]
        order = slice(None, None, -1 if self.channel_order == "BGR" else 1)
        if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
            source = ArrayColumn(checked(values, f"An image of {what}"))
            return MappedColumn(source, lambda batch: conformed(batch, self.size, channels)[:, order])
        images = [read_pixels(v, self.size, channels, f"Image {row} of {what}") for row, v in enumerate(values)]
        return ArrayColumn(np.stack(images)[:, order])

    def _per_channel(self, name: str, given: Any) -> tuple[float, ...] | None:
        if given is None:
            return None
        numbers = tuple(real(name, each, positive=name == "std") for each in np.ravel(given).tolist())
        if len(numbers) not in (1, self.shape[0]):
            raise OptionError(f"{name} must be one number or one for each of {self.shape[0]} channels: {brief(given)}.")
        return numbers
