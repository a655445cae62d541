"""Encoders and decoders, which stand between users' values and a net's arrays."""

from typing import Any

from netlink.coders.classes import BooleanDecoder, ClassDecoder, ClassEncoder
from netlink.coders.ctc import CTCDecoder
from netlink.coders.image_decoder import ImageDecoder
from netlink.coders.images import ImageEncoder
from netlink.coders.scalars import BooleanEncoder, ScalarDecoder, ScalarEncoder
from netlink.coders.standardized import StandardizedDecoder, StandardizedEncoder
from netlink.coders.tables import TableEncoder
from netlink.coders.text import CharacterEncoder, TokenEncoder
from netlink.coders.text_decoders import CharacterDecoder, TokenDecoder
from netlink.errors import OptionError

__all__ = ["NetDecoder", "NetEncoder"]


class _Kinds:
    def __init__(self, *_: Any, **__: Any) -> None:
        kinds = ", ".join(f".{name}(…)" for name in vars(type(self)) if not name.startswith("_"))
        raise OptionError(f"A {type(self).__name__} is made by its kind: {type(self).__name__}{kinds}.")


class NetEncoder(_Kinds):
    """The encoders that a net's `input=` takes."""

    boolean = BooleanEncoder
    characters = CharacterEncoder
    classes = ClassEncoder
    image = ImageEncoder
    scalar = ScalarEncoder
    standardized = StandardizedEncoder
    table = TableEncoder
    tokens = TokenEncoder


class NetDecoder(_Kinds):
    """The decoders that a net's `output=` takes."""

    boolean = BooleanDecoder
    characters = CharacterDecoder
    classes = ClassDecoder
    ctc = CTCDecoder
    image = ImageDecoder
    scalar = ScalarDecoder
    standardized = StandardizedDecoder
    tokens = TokenDecoder
