"""What becomes of each column of a table, and how that is decided from the training rows."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from netlink.data.cells import category_key
from netlink.data.numerals import GAP_WORDS
from netlink.data.table import Table
from netlink.errors import DataError
from netlink.graph import Array
from netlink.records import Record, real

Writer = Callable[[Array, Array], None]
"""Given rows of a table, fills a part of the encoded batch."""

COUNTER = "it numbers the rows, like an identifier"
MOST_CATEGORIES = 256
_GAPS_TO_LEARN_FROM = 5  # the weights of a rarer flag would stay as random as they began
_SERIAL_DATES = (15_000, 60_000)  # a spreadsheet's day numbers, from 1941 to 2064
_FEW = 20  # distinct values; so few are categories, however short the table

_IDENTIFIER_NAME = re.compile(
    r"(.* )?(id|uuid|guid)|id .*|index|row ?names?|unnamed.*"
    r"|(row|sample|serial|record|case|s|sl|sr) ?(number|num|no|nr)"
)
_TIME_NAME = re.compile(r"\b(year|month|week|day|hour|time|age|step|t|x)s?\b")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"(\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}|(19|20)\d\d-\d\d"
    rf"|\d\d?[- ]{_MONTH}[- ]\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}})([T ].*)?",
    re.IGNORECASE,
)


class NumberFeature(Record):
    """A number, standardised. A gap becomes the mean, and may be flagged by a second number."""

    name: str
    mean: float
    std: float
    gaps: int = 0
    is_flagged: bool = False
    is_date: bool = False

    def __post_init__(self) -> None:
        self.settle(mean=real("mean", self.mean), std=real("std", self.std, positive=True))

    @property
    def slots(self) -> list[str]:
        return [self.name, f"{self.name} is missing"] if self.is_flagged else [self.name]

    def writer(self, table: Table) -> Writer:
        numbers = table.cells(self.name).days if self.is_date else table.numbers(self.name)

        def write(rows: Array, part: Array) -> None:
            standard = (numbers[rows].astype(np.float64) - self.mean) / self.std
            gaps = np.isnan(standard)
            part[:, 0] = np.where(gaps, 0, standard)
            part[:, 1:] = gaps[:, None]

        return write

    def __str__(self) -> str:
        gaps = f"; {_counted(self.gaps, 'gap')} filled with the mean" if self.gaps else ""
        gaps += " and flagged" if self.is_flagged else ""
        kind = "date, as days since 1970" if self.is_date else "number"
        return f"{kind}, standardised (mean {self.mean:.5g}, deviation {self.std:.4g}){gaps}"


class CategoryFeature(Record):
    """A unit vector. None stands for a gap. Any other value gets `shares`, the mean of the training rows."""

    name: str
    categories: tuple[str | None, ...]
    shares: tuple[float, ...]

    @property
    def slots(self) -> list[str]:
        return [f"{self.name} is {'missing' if each is None else each}" for each in self.categories]

    def writer(self, table: Table) -> Writer:
        cells, unseen = table.cells(self.name).as_words, len(self.categories)
        places = {each and category_key(each): place for place, each in enumerate(self.categories)}
        gap = places.get(None, unseen)
        by_word = [places.get(category_key(word), gap if word in GAP_WORDS else unseen) for word in cells.words or ()]
        lookup = np.array([*by_word, gap])
        vectors = np.vstack([np.eye(unseen), self.shares]).astype(np.float32)

        def write(rows: Array, part: Array) -> None:
            part[:] = vectors[lookup[cells.values[rows]]]

        return write

    def __str__(self) -> str:
        named = [each if each.isprintable() else repr(each) for each in self.categories if each is not None]
        shown = ", ".join(each[:30] for each in named[:6]) + (", …" if len(named) > 6 else "")
        gaps = "; a gap is one more" if None in self.categories else ""
        rare = "; rarer ones count as unseen" if len(self.categories) == MOST_CATEGORIES else ""
        return f"{_counted(len(named), 'category')} ({shown}){gaps}{rare}"


class UnusedColumn(Record):
    name: str
    reason: str

    def __str__(self) -> str:
        return f"left out: {self.reason}"


Feature = NumberFeature | CategoryFeature


def fitted_feature(table: Table, name: str, *, chosen: bool) -> Feature | UnusedColumn:
    """Decide on a column. One that the user has `chosen` is never left out."""
    cells = table.cells(name)
    if cells.gaps[table.rows].all():
        if chosen:
            raise DataError(f"The column {name!r} of {table.what} has no values in the training rows.")
        return UnusedColumn(name, "it is empty")
    is_named_identifier = bool(_IDENTIFIER_NAME.fullmatch(_name_words(name))) and not chosen
    if table.holds_numbers(name):
        numbers = cells.numbers[table.rows]
        if not (is_named_identifier and _are_whole(numbers[~np.isnan(numbers)])):
            numbers = table.numbers(name)[table.rows]
            reason = None if chosen else _against_numbers(name, numbers)
            return UnusedColumn(name, reason) if reason else _number_feature(name, numbers)
    counts = _category_counts(table, name)
    words = [word for word in counts if word is not None]
    if cells.declared == "date" or (not cells.declared and all(map(_DATE.fullmatch, words))):
        if not chosen:
            return UnusedColumn(name, "it holds dates")
        return _number_feature(name, cells.days[table.rows], is_date=True)
    if not chosen and (reason := _against_categories(counts, is_named_identifier, cells.declared is not None)):
        return UnusedColumn(name, reason)
    commonest = sorted(counts, key=lambda word: (-counts[word], word or ""))[:MOST_CATEGORIES]
    kept = sorted(commonest, key=lambda word: (word is None, category_key(word or "")))
    return CategoryFeature(name, tuple(kept), tuple(counts[word] / len(table) for word in kept))


def _number_feature(name: str, numbers: Array, *, is_date: bool = False) -> NumberFeature:
    present = numbers[~np.isnan(numbers)].astype(np.float64)
    std = float(present.std()) if present.min() < present.max() else 1.0
    gaps = len(numbers) - len(present)
    is_flagged = gaps >= min(_GAPS_TO_LEARN_FROM, len(numbers) / 10)
    return NumberFeature(name, float(present.mean()), std or 1.0, gaps, is_flagged, is_date)


def _category_counts(table: Table, name: str) -> dict[str | None, int]:
    """How often each category occurs, under its commonest spelling."""
    cells = table.cells(name).as_words
    gaps, *counts = np.bincount(cells.values[table.rows] + 1, minlength=len(cells.words or ()) + 1).tolist()
    spellings: dict[str, str] = {}
    merged: Counter[Any] = Counter({None: gaps})
    for count, word in sorted(zip(counts, cells.words or (), strict=True), reverse=True):
        if count:
            merged[spellings.setdefault(category_key(word), word)] += count
    return +merged


def _are_whole(numbers: Array) -> bool:
    return numbers.dtype.kind != "f" or bool((numbers == np.floor(numbers)).all())


def _against_numbers(name: str, numbers: Array) -> str | None:
    least, most = float(np.nanmin(numbers)), float(np.nanmax(numbers))
    if least == most and not np.isnan(numbers).any():
        return "it has one value"
    if "date" in _name_words(name).split() and least > _SERIAL_DATES[0] and most < _SERIAL_DATES[1]:
        return "it holds dates"
    # Whole numbers this dense would repeat, if they measured anything.
    is_dense = len(numbers) > _FEW and len(numbers) - 1 <= most - least < 3 * len(numbers)
    if is_dense and _are_whole(numbers) and len(np.unique(numbers)) == len(numbers):
        return None if _TIME_NAME.search(_name_words(name)) else COUNTER
    return None


def _against_categories(counts: dict[str | None, int], is_named_identifier: bool, is_declared: bool) -> str | None:
    if len(counts) == 1:
        return "it has one value"
    if is_declared:
        return None
    present = {word: count for word, count in counts.items() if word is not None}
    distinct, total = len(present), sum(present.values())
    once = sum(count == 1 for count in present.values())
    if sum(word.count(" ") for word in present) >= 2.5 * distinct and once > max(2, distinct / 3):
        return "it is free text"
    if (distinct > _FEW and (is_named_identifier or distinct > total / 3)) or distinct == total > 5:
        return "it looks like an identifier"
    return None


def _name_words(name: str) -> str:
    """
    >>> _name_words("PassengerId"), _name_words("sample_no.")
    ('passenger id', 'sample no')
    """
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).lower()


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun if count == 1 else re.sub('y$', 'ie', noun) + 's'}"
