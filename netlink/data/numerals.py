"""Numbers that a spreadsheet has written as text: 1,234.5 or 1.234,5 or $12 or 15%."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

import numpy as np

from netlink.errors import DataError
from netlink.graph import Array

GAP_WORDS = ("", "NA", "N/A", "n/a", "NaN", "nan", "NAN", "null", "NULL", "#N/A", "<NA>", "\\N")
_NUMBER_GAPS = {word.lower() for word in GAP_WORDS} | {"none", "?", "-", "--", ".", "\u2013", "\u2014"}

_TEMPLATE = r"[-+]?(?=D?\d)(\d*|[1-9]\d{0,2}(G\d{2,3})*G\d{3})(D\d*)?([eE][-+]?\d{1,3})?"
_OTHER = {".": ",", ",": "."}
_PATTERNS = {
    mark: re.compile(_TEMPLATE.replace("D", re.escape(mark)).replace("G", f"[{group} ']"), re.ASCII)
    for mark, group in _OTHER.items()
}
_ORNAMENTS = str.maketrans({"\u2212": "-", "\u2019": "'", **dict.fromkeys("$€£¥₹")})


def decimal_marks(words: Iterable[str]) -> set[str]:
    """The marks that some word can only be read with.

    >>> decimal_marks(["39,1", "3.750", "12"]), decimal_marks(["3,750"])
    ({','}, set())
    """
    return {marks[0] for word in words if len(marks := _marks(_bare(word))) == 1}


def is_numeral(word: str) -> bool:
    return bool(_marks(_bare(word)))


def is_number_gap(word: str) -> bool:
    return word.lower() in _NUMBER_GAPS


def read_numerals(words: Sequence[str], usual_mark: str | None, what: str) -> Array:
    """The number for each word, or NaN. A word such as 1,234 follows the other words, else `usual_mark`.

    With a `usual_mark` of "", a point is decimal as it is in Python, and a comma is still in doubt.

    >>> read_numerals(["1.234", "0,5", "15%", "few"], None, "the column").tolist()
    [1234.0, 0.5, 0.15, nan]
    """
    import pandas as pd

    bare = [_bare(word) for word in words]
    readings = [_marks(word) for word in bare]
    own = {marks[0] for marks in readings if len(marks) == 1}
    mark = usual_mark if not own else own.pop() if len(own) == 1 else None
    plain = []
    for word, text, marks in zip(words, bare, readings, strict=True):
        if len(marks) == 2 and ("," in text or "." in text):
            marks = mark or ("." if mark == "" and "." in text else "")
            if not marks:
                raise DataError(
                    f"{word!r} in {what} may be {_plain(text, '.')} or {_plain(text, ',')}, and no other value "
                    "tells which. Save it with no thousands separators, or read it with pandas.read_csv(…, "
                    "decimal=, thousands=) and give the frame."
                )
        plain.append(_plain(text, marks[0]) if marks else "nan")
    # The conversion of pandas' CSV reader, so that every spelling of a file gives the same bits.
    numbers = np.array(pd.to_numeric(np.array(plain, object), errors="coerce"), np.float64)
    return numbers / [100 if word.endswith("%") else 1 for word in words]


def _bare(word: str) -> str:
    word = word.translate(_ORNAMENTS).removesuffix("%").strip()
    return f"-{word[1:-1].strip()}" if word.startswith("(") and word.endswith(")") else word


def _marks(bare: str) -> str:
    return "".join(mark for mark, pattern in _PATTERNS.items() if pattern.fullmatch(bare))


def _plain(bare: str, mark: str) -> str:
    return bare.replace(_OTHER[mark], "").replace(" ", "").replace("'", "").replace(mark, ".")
