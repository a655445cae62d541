"""Encoders and decoders, which stand between users' values and a net's arrays."""

from netlink.coders.classes import BooleanDecoder, ClassDecoder, ClassEncoder
from netlink.coders.ctc import CTCDecoder
from netlink.coders.image_decoder import ImageDecoder
from netlink.coders.images import ImageEncoder
from netlink.coders.scalars import BooleanEncoder, ScalarDecoder, ScalarEncoder
from netlink.coders.standardized import StandardizedDecoder, StandardizedEncoder
from netlink.coders.tables import TableEncoder
from netlink.coders.text import CharacterEncoder, TokenEncoder
from netlink.coders.text_decoders import CharacterDecoder, TokenDecoder

__all__ = ["NetDecoder", "NetEncoder"]


class NetEncoder:
    """The encoders that a net's `input=` takes."""

    boolean = BooleanEncoder
    characters = CharacterEncoder
    classes = ClassEncoder
    image = ImageEncoder
    scalar = ScalarEncoder
    standardized = StandardizedEncoder
    table = TableEncoder
    tokens = TokenEncoder


class NetDecoder:
    """The decoders that a net's `output=` takes."""

    boolean = BooleanDecoder
    characters = CharacterDecoder
    classes = ClassDecoder
    ctc = CTCDecoder
    image = ImageDecoder
    scalar = ScalarDecoder
    standardized = StandardizedDecoder
    tokens = TokenDecoder
