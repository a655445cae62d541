"""One column of a table, read the same way whether it came from a file, a frame or a dict."""

from __future__ import annotations

import re
import unicodedata
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from netlink.data.numerals import GAP_WORDS, is_number_gap, is_numeral, read_numerals
from netlink.errors import DataError
from netlink.graph import Array

_PLAIN_NUMBER = re.compile(r"[-+]?\d{1,15}(\.\d+)?", re.ASCII)
_ISO_DATE = re.compile(r"\d{4}[-/]\d\d?([-/]\d\d?([T ].*)?)?", re.ASCII)


@dataclass
class Cells:
    """Numbers with NaN for gaps, or else codes into `words` with -1 for gaps."""

    name: str
    values: Array
    words: list[str] | None = None
    decimal_mark: str | None = ""
    declared: str | None = None  # "category", "boolean" or "date", if a frame's type says so

    @cached_property
    def numbers(self) -> Array:
        """With NaN for a gap and for a word that is no number."""
        if self.words is None:
            return self.values
        if self.declared == "boolean":
            return self.by_row([word == "True" for word in self.words], np.nan)
        return self.by_row(read_numerals(self.words, self.decimal_mark, f"the column {self.name!r}"), np.nan)

    @cached_property
    def strays(self) -> Array:
        """Which rows hold a word that is neither a number nor a gap."""
        if self.words is None or self.declared == "boolean":
            return np.zeros(len(self.values), bool)
        return self.by_row([not (is_numeral(word) or is_number_gap(word)) for word in self.words], False)

    @cached_property
    def gaps(self) -> Array:
        """Which rows are empty. In a column of numbers, a word such as "?" is a gap too."""
        if self.words is None:
            return np.isnan(self.values)
        if not (all(is_numeral(w) or is_number_gap(w) for w in self.words) and any(map(is_numeral, self.words))):
            return self.values < 0
        return self.by_row([is_number_gap(word) for word in self.words], True)

    @cached_property
    def days(self) -> Array:
        """Dates as days since 1970, with NaN for gaps."""
        import pandas as pd

        words = [word if word not in GAP_WORDS else None for word in self.as_words.words or ()]
        dates = pd.to_datetime(words, format="ISO8601", utc=True, errors="coerce")
        for word, is_unread in zip(words, dates.isna(), strict=True):
            if word and (is_unread or not _ISO_DATE.fullmatch(word)):
                raise DataError(
                    f"The column {self.name!r} holds {word!r}, but dates must be written as 2024-01-31, "
                    "since other orders of day and month are ambiguous."
                )
        return self.as_words.by_row((dates - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1), np.nan)

    @cached_property
    def as_words(self) -> Cells:
        """The same cells with numbers spelled out, to be read as categories."""
        if self.words is not None:
            return self
        import pandas as pd

        codes, numbers = pd.factorize(self.values)
        return Cells(self.name, codes, [spelled(number) for number in numbers.tolist()])

    def by_row(self, by_word: Any, for_gap: Any) -> Array:
        return np.append(np.asarray(by_word, np.asarray(for_gap).dtype), [for_gap])[self.values]


def cells_of(name: str, values: Any, decimal_mark: str | None = "", *, is_file: bool = False) -> Cells:
    import pandas as pd

    series = values if isinstance(values, pd.Series) else pd.Series(values if hasattr(values, "dtype") else [*values])
    series = series.infer_objects() if series.dtype == object else series
    kind = series.dtype.kind
    if kind == "m":
        return Cells(name, series.dt.total_seconds().to_numpy())
    if kind in "iuf":
        is_plain = isinstance(series.dtype, np.dtype)
        return Cells(name, series.to_numpy() if is_plain else series.to_numpy(np.float64, na_value=np.nan))
    try:
        codes, distinct = pd.factorize(series)
    except TypeError:  # lists or arrays in the cells
        codes, distinct = pd.factorize(series.map(repr))
    distinct = distinct.tolist()
    declared = "date" if kind == "M" else "category" if isinstance(series.dtype, pd.CategoricalDtype) else None
    words = list(map(spelled, distinct))
    if is_file:
        words = ["" if word in GAP_WORDS else word for word in words]
    if any(words) and all(
        word.title() in ("True", "False", "") if is_file else isinstance(value, (bool, np.bool_))
        for word, value in zip(words, distinct, strict=True)
    ):
        declared, words = "boolean", [word.title() for word in words]
    places: dict[str, int] = {}
    merged = [places.setdefault(word, len(places)) if word else -1 for word in words]
    return Cells(name, np.array([*merged, -1], np.int32)[codes], list(places), decimal_mark, declared)


def spelled(value: Any) -> str:
    """A cell as text, without the differences that nobody sees.

    >>> spelled("  New\u00a0York "), spelled(3.0), spelled(True)
    ('New York', '3', 'True')
    """
    if isinstance(value, (float, np.floating)) and float(value).is_integer():
        return str(int(value))
    return " ".join(unicodedata.normalize("NFC", str(value)).split())


def category_key(word: str) -> str:
    """What two spellings of one category share. Short codes keep their case, as the genotypes AA and Aa must.

    >>> [category_key(word) for word in ("Male", "MALE", "Aa", "03", "3.0")]
    ['male', 'male', 'Aa', '3', '3']
    """
    word = unicodedata.normalize("NFKC", word)
    if _PLAIN_NUMBER.fullmatch(word):
        return spelled(float(word))
    word = re.sub(r"(?<=[^\W\d_]{2})\.$", "", word)
    is_word = len(word) > 2 or word.lower() == "no"
    is_usual = all(part[1:].islower() or part.isupper() or len(part) < 2 for part in re.findall(r"[^\W\d_]+", word))
    return word.casefold() if is_word and is_usual else word
