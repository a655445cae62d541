"""Probabilities of characters or tokens, as text."""

from __future__ import annotations

from dataclasses import field
from typing import Any, ClassVar

import numpy as np

from netlink.coders.classes import ClassDecoder
from netlink.coders.text import CharacterEncoder, TextEncoder, TokenEncoder
from netlink.data.columns import ArrayColumn, Column, SequenceColumn
from netlink.data.shapes import Shape, is_varying
from netlink.errors import OptionError, ShapeError
from netlink.graph import Array


class TextDecoder(ClassDecoder):
    """A class decoder whose decisions along a sequence are joined, and whose targets are texts.

    Made from an encoder, it has that encoder's indices, with the one for unknown symbols.
    """

    separator: ClassVar[str]
    unknown_label: ClassVar[str]

    labels: Any = field(default=(), init=False)
    encoder: Any = field(default=None, init=False)

    def adopt(self, given: Any, kind: type[TextEncoder], **options: Any) -> Any:
        """Settle the labels and the encoder of targets, and return the normal form of `given`."""
        encoder = given if isinstance(given, kind) else kind(given, unknown="Error", **options)  # type: ignore[call-arg]
        if not encoder.is_fitted:
            raise OptionError(
                f"A decoder needs its {kind.noun}s. List them, or give it an encoder that is `fitted(texts)`."
            )
        label = self.unknown_label
        while label in encoder.symbols:
            label += self.unknown_label
        self.settle(encoder=encoder, labels=(*encoder.symbols, label)[: encoder.count])
        return given if given is encoder else encoder.symbols

    def read(self, outputs: Array, property: str, count: int | None) -> Any:
        decoded = super().read(outputs, property, count)
        if property != "Decision" or decoded.ndim != 2:
            return decoded
        return [self.separator.join(row) for row in decoded.tolist()]

    def column(self, targets: Any, what: str, shape: Shape | None = None) -> Column:
        column = self.encoder.column(targets, what)
        if not isinstance(column, SequenceColumn) or (is_varying(shape) if shape else column.lengths.max() > 1):
            return column
        steps = (shape or ())[:-1]
        needed = int(np.prod(steps))
        for row in np.flatnonzero(column.lengths != needed)[:1]:
            raise ShapeError(
                f"Example {row} of {what} has {column.lengths[row]} {self.encoder.noun}s, but the net gives {needed}."
            )
        return ArrayColumn(column.elements.reshape(-1, *steps))


class CharacterDecoder(TextDecoder):
    """Read the last axis as the probabilities of the characters in `alphabet`, which may be a character encoder.

    >>> CharacterDecoder("ab")([[[0.1, 0.9], [0.8, 0.2]]])
    ['ba']
    """

    separator: ClassVar[str] = ""
    unknown_label: ClassVar[str] = "\ufffd"

    alphabet: Any = None

    def __post_init__(self) -> None:
        self.settle(alphabet=self.adopt(self.alphabet, CharacterEncoder))


class TokenDecoder(TextDecoder):
    """Read the last axis as the probabilities of the tokens in `vocabulary`, which may be a token encoder.

    >>> TokenDecoder(["no", "yes"])([[[0.1, 0.9], [0.8, 0.2]]])
    ['yes no']
    """

    separator: ClassVar[str] = " "
    unknown_label: ClassVar[str] = "<unknown>"

    vocabulary: Any = None

    def __post_init__(self) -> None:
        self.settle(vocabulary=self.adopt(self.vocabulary, TokenEncoder))
