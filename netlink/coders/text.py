"""Text, as a sequence of characters or of tokens."""

from __future__ import annotations

import re
from abc import abstractmethod
from collections import Counter
from dataclasses import KW_ONLY
from functools import cached_property
from itertools import chain, repeat
from typing import Any, ClassVar

import numpy as np

from netlink.coders import splitting
from netlink.coders.coder import Encoder, is_listing
from netlink.coders.labels import MOST_CLASSES, checked_labels
from netlink.data.columns import ArrayColumn, SequenceColumn
from netlink.data.shapes import VARYING, Shape
from netlink.errors import DataError, OptionError
from netlink.graph import Array
from netlink.records import brief, one_of, whole

_TEXTS_AT_ONCE = 4096  # as Python strings, tokens take about fifteen times the memory of their indices


class TextEncoder(Encoder):
    """What both text encoders share. The index after the last symbol's stands for all others, and for empty text."""

    noun: ClassVar[str]

    _: KW_ONLY
    max_length: int | None = None
    target_length: int | None = None
    unknown: str = "Index"

    def __post_init__(self) -> None:
        for name in ("max_length", "target_length"):
            if getattr(self, name) is not None:
                self.settle(**{name: whole(name, getattr(self, name))})
        self.settle(unknown=one_of("unknown", self.unknown, ["Index", "Error"]))
        if self.target_length and (self.max_length or self.unknown == "Error"):
            raise OptionError('target_length cuts and pads by itself: leave out max_length and unknown="Error".')

    @property
    @abstractmethod
    def symbols(self) -> Any:
        """Its characters or tokens, in order; None until it is fitted."""

    @abstractmethod
    def split(self, text: Any) -> Any:
        """The symbols of one text, as far as the length limit."""

    @abstractmethod
    def _indexed(self, texts: list[Any]) -> tuple[Array, list[int]]:
        """The indices of all the texts in a row, and how many each text has."""

    @property
    def shape(self) -> Shape:
        return (self.target_length or VARYING,)

    @property
    def count(self) -> int | None:
        return len(self.symbols) + (self.unknown == "Index") if self.is_fitted else None

    @property
    def is_fitted(self) -> bool:
        return self.symbols is not None

    def is_batch(self, value: Any) -> bool:
        return is_listing(value)

    def column(self, values: Any, what: str) -> SequenceColumn | ArrayColumn:
        if not self.is_fitted:
            raise OptionError(f"The encoder has no {self.noun}s yet. List them, train the net, or use `fitted(texts)`.")
        texts, other = self._texts(values, what), len(self.symbols)
        parts = [self._indexed(texts[i : i + _TEXTS_AT_ONCE]) for i in range(0, len(texts), _TEXTS_AT_ONCE)]
        indices, lengths = (np.concatenate(each) for each in zip(*parts, strict=True))
        ends = np.cumsum(lengths)
        if self.unknown == "Error":
            if not lengths.all():
                raise DataError(f"Example {lengths.argmin()} of {what} is empty.")
            if indices[position := indices.argmax()] == other:
                row = int(np.searchsorted(ends, position, "right"))
                symbol = self.split(texts[row])[position - ends[row]]
                raise DataError(f"Example {row} of {what} has the unknown {self.noun} {brief(symbol)}.")
        if self.target_length:
            padded = np.full((len(texts), self.target_length), other, np.int32)
            padded[np.arange(self.target_length) < lengths[:, None]] = indices
            return ArrayColumn(padded)
        return SequenceColumn(np.insert(indices, ends[lengths == 0], other), np.maximum(lengths, 1))

    def _texts(self, values: Any, what: str) -> list[Any]:
        if getattr(values, "shape", ())[1:] == (1,):  # a table of one column
            values = np.asarray(values)[:, 0]
        if not is_listing(values) or hasattr(values, "columns") or not len(values):
            raise DataError(f"The net needs one column of texts for {what}, but it is {brief(values)}.")
        texts = values.tolist() if hasattr(values, "tolist") else list(values)
        for row, text in enumerate(texts):
            if not isinstance(text, str) and not self._is_split(text):
                hint = "Decode it first." if isinstance(text, bytes) else 'For a missing text, use "".'
                raise DataError(f"Example {row} of {what} is not text: it is {brief(text)}. {hint}")
        return texts

    def _is_split(self, text: Any) -> bool:
        return False


class CharacterEncoder(TextEncoder):
    """Give the index of each character in `alphabet`. Left out, that is all characters of the training texts, sorted.

    >>> CharacterEncoder("abc")("cab!")
    array([2, 0, 1, 3])
    """

    noun: ClassVar[str] = "character"

    alphabet: Any = None
    _: KW_ONLY
    ignore_case: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.settle(ignore_case=_flag("ignore_case", self.ignore_case))
        if self.alphabet is not None:
            characters = _strings(list(self.alphabet) if isinstance(self.alphabet, str) else self.alphabet, self.noun)
            for odd in (character for character in characters if len(character) != 1):
                raise OptionError(f"An alphabet holds single characters, but it has {brief(odd)}.")
            self.settle(alphabet="".join(characters))

    @property
    def symbols(self) -> Any:
        return self.alphabet

    def fitted(self, values: Any) -> CharacterEncoder:
        if self.is_fitted:
            return self
        texts = self._texts(values, "the input")
        alphabet = "".join(sorted(set(chain.from_iterable(map(self.split, texts)))))
        if not splitting.is_composed(alphabet):
            alphabet = "".join(sorted({*alphabet, *chain.from_iterable(self._cut(text) for text in texts)}))
        if not alphabet:
            raise DataError("All the training texts are empty, so they give no alphabet.")
        return self.changed(alphabet=alphabet)

    def split(self, text: str) -> str:
        return self._cut(splitting.composed(text) if self._composes else text)

    def _cut(self, text: str) -> str:
        return (text.lower() if self.ignore_case else text)[: self.max_length or self.target_length]

    def _indexed(self, texts: list[Any]) -> tuple[Array, list[int]]:
        texts = list(map(self.split, texts))
        codes = np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), "<u4")
        return self._table.take(codes, mode="clip"), list(map(len, texts))

    @cached_property
    def _composes(self) -> bool:
        """An alphabet that has accents by themselves is meant for text as it comes."""
        return splitting.is_composed(self.alphabet or "")

    @cached_property
    def _table(self) -> Array:
        """The index for each code point, up to one that is past them all."""
        indices = {ord(character): index for index, character in enumerate(self.alphabet)}
        if self.ignore_case:
            indices = {ord(chr(code).lower()[0]): index for code, index in indices.items()} | indices
        table = np.full(max(indices) + 2, len(self.alphabet), np.int32)
        table[list(indices)] = list(indices.values())
        return table


class TokenEncoder(TextEncoder):
    """Give the index of each word and punctuation mark in `vocabulary`.

    Left out, that is the `max_size` commonest tokens that occur `min_count` times in the training texts. `pattern` is a
    regular expression that matches one token. In a batch, a text may also be a list of its tokens.

    >>> TokenEncoder(["the", "cat", "!"])("The cat sat!")
    array([0, 1, 3, 2])
    """

    noun: ClassVar[str] = "token"

    vocabulary: Any = None
    _: KW_ONLY
    ignore_case: bool = True
    pattern: str | None = None
    min_count: int = 1
    max_size: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.settle(
            vocabulary=None if self.vocabulary is None else _strings(self.vocabulary, self.noun),
            ignore_case=_flag("ignore_case", self.ignore_case),
            min_count=whole("min_count", self.min_count),
            max_size=None if self.max_size is None else whole("max_size", self.max_size),
        )
        try:
            re.compile("" if self.pattern is None else "" + self.pattern)
        except (re.error, TypeError) as error:
            raise OptionError(f"pattern must be a regular expression, as a string: {error}.") from None

    @property
    def symbols(self) -> Any:
        return self.vocabulary

    def fitted(self, values: Any) -> TokenEncoder:
        if self.is_fitted:
            return self
        counts = Counter(chain.from_iterable(map(self.split, self._texts(values, "the input"))))
        # Ties go by spelling, so that the order of the examples does not matter.
        tokens = sorted(token for token, count in counts.items() if count >= self.min_count)
        if not tokens:
            raise DataError(f"The training texts have no token that occurs min_count={self.min_count} times.")
        tokens.sort(key=counts.__getitem__, reverse=True)
        return self.changed(vocabulary=tokens[: self.max_size or MOST_CLASSES - 1])

    def split(self, text: Any) -> list[str]:
        if isinstance(text, str):
            tokens = splitting.tokens(splitting.folded(text, self.ignore_case), self.pattern)
        else:
            tokens = [splitting.folded(token, self.ignore_case) for token in text]
        limit = self.max_length or self.target_length
        return tokens[:limit] if limit else tokens

    def _is_split(self, text: Any) -> bool:
        return is_listing(text) and all(isinstance(token, str) for token in text)

    def _indexed(self, texts: list[Any]) -> tuple[Array, list[int]]:
        split = list(map(self.split, texts))
        indices = map(self._indices.get, chain.from_iterable(split), repeat(len(self.vocabulary)))
        return np.fromiter(indices, np.int32), list(map(len, split))

    @cached_property
    def _indices(self) -> dict[str, int]:
        exact = {token: index for index, token in enumerate(self.vocabulary)}
        return {splitting.folded(token, self.ignore_case): index for token, index in reversed(exact.items())} | exact


def _strings(given: Any, noun: str) -> tuple[str, ...]:
    symbols = checked_labels(given, noun)
    for odd in (symbol for symbol in symbols if not isinstance(symbol, str)):
        raise OptionError(f"A {noun} must be a string, but one is {brief(odd)}.")
    return symbols


def _flag(name: str, value: Any) -> bool:
    if value not in (True, False):
        raise OptionError(f"{name} must be True or False, but it is {brief(value)}.")
    return bool(value)
