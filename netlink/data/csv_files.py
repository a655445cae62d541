"""CSV files as people save them. pandas parses; this finds the separator and the header, and where the rows end."""

from __future__ import annotations

import csv
import gzip
import re
import warnings
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from netlink.data.cells import spelled
from netlink.data.numerals import GAP_WORDS, decimal_marks, is_number_gap, is_numeral
from netlink.data.table import Table, check_names, name_key
from netlink.errors import DataError, suggest
from netlink.graph import Array

_SEPARATORS = ",;\t|"
_HEAD_LINES = 100  # the header must be among these
_SAMPLED_CELLS = 5000
_LONGEST_LINE = 1 << 24
_SUMMARY = re.compile(r"((grand |sub)?totals?|sum|average|mean):?", re.IGNORECASE)


class Layout(NamedTuple):
    separator: str
    names: list[str]
    skipped: int  # lines, up to the end of the header
    sample: list[list[str]]  # the first rows

    @property
    def filled(self) -> int:
        return sum(bool(name.strip()) for name in self.names)

    @property
    def matching_rows(self) -> int:
        return sum(len(row) == len(self.names) for row in self.sample)

    @property
    def is_one_column(self) -> bool:
        return not self.sample or len(self.sample[0]) == 1

    def hits(self, keys: set[str]) -> int:
        return len(keys.intersection(map(name_key, self.names)))


def read_csv(path: Any, expected: Sequence[object]) -> Table:
    """Read a file whose header is the row that has most of the `expected` column names."""
    import pandas as pd

    path = Path(path).expanduser()
    try:
        layout = _layout(path, expected)
        try:
            frame = _parsed(path, layout, na_values=GAP_WORDS)
        except (pd.errors.ParserError, pd.errors.ParserWarning):
            _check_lines(path, layout)
            raise
        mark = _decimal_mark(path, layout, frame)
        columns = {name: frame[name] for name in layout.names if name.strip() or frame[name].notna().any()}
        table = Table(
            {spelled(name) or f"Unnamed: {len(name) - 1}": c for name, c in columns.items()},
            np.arange(len(frame)),
            str(path),
            mark,
            is_file=True,
        )
        if any(_has_line_break(column) for column in columns.values()):
            _check_lines(path, layout)
        table = _without_repeated_headers(table)
        table = replace(table, rows=_data_rows(path, layout, table))
    except UnicodeDecodeError as error:
        raise DataError(
            f'{path} is not text in UTF-8. Save it as "CSV UTF-8", or read it with pandas and give the frame.'
        ) from error
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from error
    except (pd.errors.ParserError, pd.errors.ParserWarning, csv.Error) as error:
        raise DataError(f"{path} is not a regular table: {str(error).strip()}") from error
    if not len(table):
        raise DataError(f"{path} has a header but no rows: it is empty.")
    return table


def _open(path: Path) -> IO[str]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, "rt", encoding="utf-8-sig")


def _layout(path: Path, expected: Sequence[object]) -> Layout:
    with _open(path) as file:
        lines = list(islice(iter(lambda: file.readline(_LONGEST_LINE), ""), _HEAD_LINES))
    if any(len(line) == _LONGEST_LINE for line in lines):
        raise DataError(f"{path} has a line of over {_LONGEST_LINE:,} characters, so it is not a table.")
    candidates = [layout for separator in _SEPARATORS for layout in _candidates(lines, separator)]
    if not candidates:
        raise DataError(f"{path} is empty.")
    keys = set(map(name_key, expected))
    # A title may mention a column too, but it has fewer cells than the header, or than the rows below it.
    naming = [each for each in candidates if each.hits(keys) and (len(each.names) > 1 or each.is_one_column)]
    best = max(naming, key=lambda each: (each.hits(keys), each.filled), default=None)
    if best is None:
        best = max(candidates, key=lambda each: (each.filled > 1, each.matching_rows))
        if expected:
            names = [spelled(name)[:40] for name in best.names]
            raise DataError(
                f"There is no column {expected[0]!r} in the header of {path}. {suggest(expected[0], names)}"
            )
    check_names(filter(None, map(spelled, best.names)), str(path))
    # pandas needs distinct names, so a nameless column is called by as many spaces as its number.
    return best._replace(names=[name if spelled(name) else " " * (n + 1) for n, name in enumerate(best.names)])


def _candidates(lines: list[str], separator: str) -> list[Layout]:
    """A layout for each row that could be the header."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, ends = [], []
    with suppress(csv.Error):  # with the wrong separator, a field may be endless
        for row in reader:
            if "".join(row).strip():
                rows.append(row)
                ends.append(reader.line_num)
    return [Layout(separator, row, ends[position], rows[position + 1 :]) for position, row in enumerate(rows)]


def _parsed(path: Path, layout: Layout, **options: Any) -> Any:
    import pandas as pd

    with _open(path) as file, warnings.catch_warnings():
        warnings.simplefilter("error", pd.errors.ParserWarning)  # it would drop the cells beyond the header
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # Cells reads numbers among words
        for _ in range(layout.skipped):
            file.readline()
        return pd.read_csv(
            file,
            sep=layout.separator,
            names=layout.names,
            index_col=False,
            keep_default_na=False,
            skipinitialspace=True,
            **options,
        )


def _decimal_mark(path: Path, layout: Layout, frame: Any) -> str | None:
    """The file's mark. Unless it is surely a point, columns that pandas took for floats go back to being text."""
    sample = layout.sample[: 1 + _SAMPLED_CELLS // len(layout.names)]
    marks = _marks_in(zip(*(row for row in sample if len(row) == len(layout.names)), strict=True))
    if marks == {"."}:
        return "."
    if layout.separator != ";" and "," not in marks:
        return ""
    if floats := [name for name in layout.names if frame[name].dtype.kind in "fO"]:
        frame[floats] = _parsed(path, layout, usecols=floats, dtype=object, na_values=GAP_WORDS)[floats]
    marks = _marks_in(map(str, column.dropna().unique()) for _, column in frame.items() if column.dtype.kind == "O")
    return marks.pop() if len(marks) == 1 else None


def _marks_in(columns: Iterable[Iterable[str]]) -> set[str]:
    marks = set()
    for column in columns:
        words = [word for word in map(spelled, column) if not is_number_gap(word)]
        numerals = list(filter(is_numeral, words))
        if 2 * len(numerals) > len(words):
            marks |= decimal_marks(numerals)
    return marks


def _has_line_break(column: Any) -> bool:
    return column.dtype.kind == "O" and any(isinstance(cell, str) and "\n" in cell for cell in column.unique())


def _check_lines(path: Path, layout: Layout) -> None:
    """Name the line of a stray quote, which swallows the rows after it, or of a row with too many cells."""
    with _open(path) as file:
        reader = csv.reader(
            islice(file, layout.skipped, None), delimiter=layout.separator, skipinitialspace=True, strict=True
        )
        line = layout.skipped + 1
        try:
            for row in reader:
                if any(cell.strip() for cell in row[len(layout.names) :]):
                    raise DataError(
                        f"Line {line} of {path} has {len(row)} cells, but the header has {len(layout.names)}. "
                        f'A cell that holds {layout.separator!r} must be in "quotes", and each column needs a name.'
                    )
                line = layout.skipped + reader.line_num + 1
        except csv.Error as error:
            if "field limit" in str(error):  # the csv module's own, which pandas does not have
                return
            raise DataError(
                f"Line {line} of {path} has a quote that does not enclose a whole cell ({error}). "
                "If quotes are plain text there, read it with pandas.read_csv(…, quoting=3) and give the frame."
            ) from error


def _data_rows(path: Path, layout: Layout, table: Table) -> Array:
    """Which rows are not blank, and not totals or notes below the data."""
    names = list(table.source)
    filled = np.zeros(len(table.source[names[0]]), np.int32)
    for name in names:
        filled += ~table.cells(name).gaps
    kept = np.zeros(len(filled), bool)
    kept[table.rows] = True
    if filled[table.rows].min(initial=2) < 2:
        # "NA,NA" is a row and ",," is not, so look at the last cells as they were written.
        last = _parsed(path, layout, usecols=[table.source[names[-1]].name], dtype=object, na_filter=False).iloc[:, 0]
        is_blank = (last.fillna("").str.strip() == "").to_numpy()
        kept &= ~(is_blank & (filled == 0))
        if len(names) > 2 and (filled > 1).any():
            is_below = np.arange(len(filled)) > np.flatnonzero(filled > 1)[-1]
            kept &= ~(is_blank & is_below & table.cells(names[0]).strays)
    rows = np.flatnonzero(kept)
    return rows[:-1] if len(rows) > 1 and _is_summary(table, names, rows[-1]) else rows


def _without_repeated_headers(table: Table) -> Table:
    """Files that were joined end to end have their header again."""
    repeats = np.ones(len(table), bool)
    for name in table.source:
        if not name.startswith("Unnamed: "):
            cells = table.cells(name)
            if cells.words is None or name not in cells.words:
                return table
            repeats &= cells.values == cells.words.index(name)
    source = {name: column.mask(repeats) for name, column in table.source.items()}
    return replace(table, source=source, _cells={})[~repeats]


def _is_summary(table: Table, names: Sequence[str], row: int) -> bool:
    """Whether a row starts with a word such as "Total" that no other row has there, and goes on with numbers only."""
    filled = [cells for cells in map(table.cells, names) if not cells.gaps[row]]
    if not filled:
        return False
    first, *others = filled
    if first.words is None or not _SUMMARY.fullmatch(first.words[first.values[row]]):
        return False
    return bool((first.values == first.values[row]).sum() == 1 and not any(cells.strays[row] for cells in others))
