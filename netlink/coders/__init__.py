"""Encoders and decoders, which stand between users' values and a net's arrays."""

from netlink.coders.classes import ClassDecoder
from netlink.coders.images import ImageEncoder
from netlink.coders.scalars import ScalarDecoder

__all__ = ["NetDecoder", "NetEncoder"]


class NetEncoder:
    """The encoders that a net's `input=` takes."""

    image = ImageEncoder


class NetDecoder:
    """The decoders that a net's `output=` takes."""

    classes = ClassDecoder
    scalar = ScalarDecoder
