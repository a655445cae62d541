"""The image decoder."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from netlink.coders.coder import Decoder, require_numbers
from netlink.coders.images import ImageEncoder
from netlink.data.columns import Column, MappedColumn
from netlink.data.numbers import numeric_column
from netlink.data.shapes import Shape
from netlink.errors import OptionError, ShapeError
from netlink.graph import Array
from netlink.records import one_of

_CHANNELS = {"Grayscale": (1,), "RGB": (3,), None: (1, 3)}


class ImageDecoder(Decoder):
    """Read channels x height x width numbers as a Pillow image, clipped to 0 to 1. Targets are images of any size.

    >>> ImageDecoder()(np.zeros((3, 2, 4))).size
    (4, 2)
    """

    rank: ClassVar[int] = 3

    color_space: str | None = None

    def __post_init__(self) -> None:
        if self.color_space is not None:
            self.settle(color_space=one_of("color_space", self.color_space, ["RGB", "Grayscale"]))

    @property
    def size(self) -> int:
        raise ShapeError("An image decoder does not say how large the image is. Write LinearLayer((channels, h, w)).")

    def objection(self, shape: Shape) -> str | None:
        channels = _CHANNELS[self.color_space]
        if len(shape) == 3 and shape[0] in channels:
            return None
        return f"{' or '.join(map(str, channels))} channels x height x width"

    def read(self, outputs: Array, property: str, count: int | None) -> list[Any]:
        from PIL import Image

        require_numbers(outputs, "a pixel")
        pixels = (outputs.clip(0, 1) * 255).round().astype(np.uint8).transpose(0, 2, 3, 1)
        return [Image.fromarray(image[..., 0] if image.shape[-1] == 1 else image) for image in pixels]

    def column(self, targets: Any, what: str, shape: Shape | None = None) -> Column:
        if shape is None:
            raise OptionError("Images can be targets only where the net's output has a fixed size. Give it an input=.")
        example = next(iter(targets))
        if isinstance(example, np.ndarray) and example.shape == shape and example.dtype.kind == "f":
            return numeric_column(targets, what)  # already as the net gives them
        encoder = ImageEncoder((shape[2], shape[1]), "RGB" if shape[0] == 3 else "Grayscale")
        return MappedColumn(encoder.column(targets, what), lambda batch: batch / np.float32(255))
