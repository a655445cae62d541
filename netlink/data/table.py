"""Named columns, from a CSV file, a data frame, a dict or a list of dicts."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from netlink.data.cells import Cells, category_key, cells_of
from netlink.data.numbers import LARGEST
from netlink.errors import DataError, suggest
from netlink.graph import Array
from netlink.records import brief

_MOSTLY = 0.9  # a column with this share of numbers is one of numbers, and its other words are mistakes


def name_key(name: object) -> str:
    """What two spellings of one column's name share.

    >>> name_key(" Body Mass (g) ") == name_key("body_mass_(g)")
    True
    """
    return re.sub(r"[\s_\ufeff]+", "", unicodedata.normalize("NFKC", str(name))).casefold()


@dataclass
class Table:
    """Some rows of some columns. Nothing is copied to choose either."""

    source: Mapping[str, Any]
    rows: Array
    what: str = "the table"
    decimal_mark: str | None = ""
    is_file: bool = False  # then its cells have no types, and messages count its rows from 1
    target: Any = None  # the column to learn, or a dict of port to column
    dropped: int = 0  # rows that had no target
    _cells: dict[str, Cells] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, positions: Any) -> Table:
        return replace(self, rows=np.atleast_1d(self.rows[positions]))

    def find(self, name: object) -> str:
        """The table's own spelling of a column's name."""
        found = [str(name)] if str(name) in self.source else self._names.get(name_key(name), [])
        if not found:
            raise DataError(f"There is no column {name!r} in {self.what}. {suggest(name, self.source)}")
        if len(found) > 1:
            raise DataError(f"In {self.what}, {name!r} may be the column {found[0]!r} or {found[1]!r}.")
        return found[0]

    def cells(self, name: object) -> Cells:
        """A whole column, of which `rows` count."""
        name = self.find(name)
        if name not in self._cells:
            self._cells[name] = cells_of(name, self.source[name], self.decimal_mark, is_file=self.is_file)
        return self._cells[name]

    def holds_numbers(self, name: object) -> bool:
        cells = self.cells(name)
        if cells.words is None or cells.declared:
            return cells.words is None
        present = self.rows[cells.values[self.rows] >= 0]
        strays = cells.strays[present]
        if not strays.any():
            return not cells.gaps[present].all() and not np.isnan(cells.numbers[present]).all()
        # A few numbers and a word, such as 1, 2 and "3+", are categories.
        return bool(1 - strays.mean() >= _MOSTLY and len(np.unique(cells.values[present[~strays]])) > 10)

    def numbers(self, name: object) -> Array:
        """A whole column as numbers, with NaN for gaps, checked in `rows`."""
        cells = self.cells(name)
        if cells.words is not None and len(wrong := self.rows[cells.strays[self.rows]]):
            raise self._refusal(cells, wrong[0], brief(cells.words[cells.values[wrong[0]]]))
        if cells.numbers.dtype.kind == "f":
            numbers = cells.numbers[self.rows].astype(np.float64, copy=False)
            if len(wrong := self.rows[np.abs(numbers) > LARGEST]):
                raise self._refusal(cells, wrong[0], f"{cells.numbers[wrong[0]]:g}")
        return cells.numbers

    def labels(self, name: object, known: Iterable[Any] = ()) -> Array:
        """The classes in `rows`, each spelled as in `known`, else as it most often is here."""
        cells = self.cells(name)
        if cells.words is not None and self.is_file and self.holds_numbers(name):
            cells = Cells(cells.name, self.numbers(name))
        codes, words = cells.as_words.values[self.rows], cells.as_words.words or []
        originals: list[Any] = words
        if cells.declared == "boolean":
            originals = [word == "True" for word in words]
        elif cells.words is None or (
            cells.declared == "category" and self.source[cells.name].cat.categories.dtype.kind in "iuf"
        ):
            originals = [int(word) if word.lstrip("-").isdigit() else float(word) for word in words]
        keys = [category_key(word) for word in words]
        rarest_first = np.argsort(np.bincount(codes, minlength=len(words)), kind="stable").tolist()
        usual = {keys[code]: originals[code] for code in rarest_first}
        usual.update({category_key(str(label)): label for label in known})
        exact = {str(label): label for label in known}
        return np.array([exact.get(word, usual[key]) for word, key in zip(words, keys, strict=True)], object)[codes]

    def plain(self, name: object) -> Array:
        """The cells in `rows` as they are, for a coder of text or images. A gap among words is the empty text."""
        import pandas as pd

        series = pd.Series(self.source[self.find(name)]).iloc[self.rows]
        return series.to_numpy() if series.dtype.kind in "biuf" else series.astype(object).to_numpy(na_value="")

    @cached_property
    def _names(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name in self.source:
            names.setdefault(name_key(name), []).append(name)
        return names

    def _refusal(self, cells: Cells, row: int, value: str) -> DataError:
        return DataError(
            f"Row {row + self.is_file} of {self.what} has {value} in the column {cells.name!r}, which holds numbers. "
            "Correct it or make it empty, or leave the column out with features=."
        )


def is_frame(value: Any) -> bool:
    """Whether it is a data frame of pandas, Polars or Arrow, or a structured array."""
    return hasattr(value, "columns") or bool(isinstance(value, np.ndarray) and value.dtype.names)


def is_series(value: Any) -> bool:
    """Whether it is one row or one column of a pandas frame."""
    return hasattr(value, "iloc") and not is_frame(value)


def frame_names(frame: Any) -> Any:
    if isinstance(frame, np.ndarray):
        return frame.dtype.names
    return frame.columns if hasattr(frame, "iloc") else getattr(frame, "column_names", frame.columns)


def table_of(data: Any, what: str) -> Table:
    """Make a table of a frame, a dict of columns or a list of dicts."""
    columns: list[tuple[Any, Any]]
    if hasattr(data, "iloc") and is_frame(data):
        columns = list(data.items())
    elif is_frame(data):
        columns = [(name, np.atleast_1d(data[name])) for name in frame_names(data)]
    elif isinstance(data, Mapping):
        columns = list(data.items())
    elif isinstance(data, (list, tuple)) and data and all(isinstance(row, Mapping) for row in data):
        columns = [(name, [row.get(name) for row in data]) for name in {name: 0 for row in data for name in row}]
    else:
        raise DataError(
            f"A table is a data frame, the path of a CSV file, a dict of columns or a list of dicts, "
            f"but {what} is {brief(data)}."
        )
    check_names([name for name, _ in columns], what)
    for name, values in columns:
        if (
            isinstance(values, (str, bytes, Mapping, set))
            or not hasattr(values, "__len__")
            or getattr(values, "ndim", 1) != 1
        ):
            raise DataError(f"The column {name!r} of {what} must have one value a row, but it is {brief(values)}.")
        if len(values) != len(columns[0][1]):
            raise DataError(
                f"The columns of {what} differ in length: {columns[0][0]!r} has {len(columns[0][1])} rows, "
                f"and {name!r} has {len(values)}."
            )
    if not columns or not len(columns[0][1]):
        raise DataError(f"There are no rows in {what}: it is empty.")
    return Table({str(name): values for name, values in columns}, np.arange(len(columns[0][1])), what)


def check_names(names: Iterable[Any], what: str) -> None:
    seen = set()
    for name in map(str, names):
        if name in seen:
            raise DataError(f"Two columns of {what} are called {name!r}. Rename one.")
        seen.add(name)
