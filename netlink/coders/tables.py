"""The table encoder."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, field
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from netlink.coders.coder import Encoder
from netlink.coders.features import COUNTER, Feature, UnusedColumn, Writer, fitted_feature
from netlink.data.columns import Column
from netlink.data.csv_files import read_csv
from netlink.data.folders import is_path
from netlink.data.numbers import leading_shape, positional
from netlink.data.shapes import Shape
from netlink.data.table import Table, is_frame, is_series, name_key, table_of
from netlink.errors import DataError, OptionError
from netlink.graph import Array
from netlink.records import brief

_SHOWN_COLUMNS = 100


class TableEncoder(Encoder):
    """Turn a table's rows into vectors. NetTrain fits it to the training rows; print it to see what it decided.

    `features` names the columns to use; by default, all but identifiers, dates and free text.

    >>> encoder = TableEncoder().fitted({"size": [1, 3], "colour": ["red", "blue"]})
    >>> encoder.slots, encoder({"Size": 3, "colour": "red"})
    (['colour is blue', 'colour is red', 'size'], array([0., 1., 1.], dtype=float32))
    """

    features: Any = None
    _: KW_ONLY
    target: Any = None  # the name of the target's column, or a dict of port to name
    columns: tuple[Feature | UnusedColumn, ...] = field(default=(), repr=False)  # in the table's order
    dropped_rows: int = field(default=0, repr=False)  # for want of a target

    def __post_init__(self) -> None:
        self.settle(features=None if self.features is None else column_names("features", self.features))

    @property
    def is_fitted(self) -> bool:
        return bool(self.columns)

    @property
    def shape(self) -> Shape:
        return (len(self.slots) or None,)

    @cached_property
    def slots(self) -> list[str]:
        """What each number of the vector stands for."""
        return [slot for feature in self._used for slot in feature.slots]

    @property
    def treatments(self) -> dict[str, str]:
        """What is done with each column, in words."""
        return {column.name: str(column) for column in self.columns}

    @property
    def names(self) -> tuple[str, ...]:
        """The columns that it reads, in the order that a row without names has."""
        return self.features or tuple(column.name for column in self.columns if not isinstance(column, UnusedColumn))

    def fitted(self, values: Any) -> TableEncoder:
        if self.is_fitted:
            return self
        table = values if isinstance(values, Table) else as_table(values, self.names, "the table")
        given = self.target.values() if isinstance(self.target, Mapping) else [self.target]
        targets = {table.find(name) for name in given if name is not None}
        chosen = None if self.features is None else [table.find(name) for name in self.features]
        for name in targets.intersection(chosen or ()):
            raise OptionError(f"The column {name!r} is the target, so it cannot be one of the features.")
        columns = [
            UnusedColumn(name, "it is the target" if name in targets else "it is not in features")
            if name in targets or (chosen is not None and name not in chosen)
            else fitted_feature(table, name, chosen=chosen is not None)
            for name in table.source
        ]
        if all(isinstance(column, UnusedColumn) for column in columns):
            # Evenly spaced numbers are no identifier if they are all there is.
            columns = [
                fitted_feature(table, c.name, chosen=True) if c == UnusedColumn(c.name, COUNTER) else c for c in columns
            ]
        if all(isinstance(column, UnusedColumn) for column in columns):
            each = "".join(f"\n  {column.name}: {column}" for column in columns)
            raise DataError(
                f"No column of {table.what} is left to learn from.{each}\n"
                "Name some in features=. For free text, give the net input=NetEncoder.tokens()."
            )
        return self.changed(features=chosen, columns=tuple(columns))

    def is_batch(self, value: Any) -> bool:
        if isinstance(value, Mapping):
            used = set(map(name_key, self.names))
            return any(leading_shape(cell) for name, cell in value.items() if name_key(name) in used)
        if is_series(value):  # a row of a frame, or the only column that is needed
            return len(self.names) == 1 and name_key(self.names[0]) not in map(name_key, value.index)
        if is_path(value) or is_frame(value) or isinstance(value, Table):
            return True
        shape = leading_shape(value)
        if len(shape) == 1 and shape[0] and not _has_names(value):
            return _has_names(next(iter(value))) or len(self.names) == 1 < shape[0]
        return len(shape) > 1 or shape == (0,)

    def column(self, values: Any, what: str) -> Column:
        if not self.is_fitted:
            raise OptionError("This table encoder is not fitted yet. NetTrain fits it, and so does .fitted(table).")
        table = values if isinstance(values, Table) else self._table(values, what)
        return _TableColumn(table.rows, [(len(each.slots), each.writer(table)) for each in self._used])

    def __str__(self) -> str:
        if not self.is_fitted:
            return repr(self)
        rows = {name if name.isprintable() else repr(name): text for name, text in self.treatments.items()}
        width = min(30, max(map(len, rows)))
        lines = [f"a table of {len(rows):,} columns, encoded as {len(self.slots):,} numbers a row"]
        lines += [f"  {name:{width}}  {text.removeprefix('left out: it is the ')}" for name, text in rows.items()]
        if len(rows) > _SHOWN_COLUMNS:
            lines[_SHOWN_COLUMNS + 1 :] = [f"  and {len(rows) - _SHOWN_COLUMNS:,} more; `treatments` has them all"]
        if self.dropped_rows:
            lines.append(f"  dropped {self.dropped_rows:,} row{'s' * (self.dropped_rows > 1)} with no target")
        return "\n".join(lines)

    @cached_property
    def _used(self) -> list[Feature]:
        """By name, so that the order of a file's columns does not change the net."""
        used = [column for column in self.columns if not isinstance(column, UnusedColumn)]
        return sorted(used, key=lambda feature: (name_key(feature.name), feature.name))

    @cached_property
    def _row_forms(self) -> dict[int, Sequence[str]]:
        """The names of a plain row's cells, by their count: all columns, all but the target, or those in use."""
        targets = self.target.values() if isinstance(self.target, Mapping) else [self.target]
        every = [column.name for column in self.columns]
        return {len(form): form for form in (every, [name for name in every if name not in targets], self.names)}

    def _table(self, values: Any, what: str) -> Table:
        if is_path(values) or is_frame(values) or isinstance(values, Mapping):
            return as_table(values, self.names, what)
        values = positional(values)
        if isinstance(values, np.ndarray) and values.ndim == 2:
            return table_of(dict(zip(self._names_for(values[0], 0, what), values.T, strict=True)), what)
        rows = [self._named(row, number, what) for number, row in enumerate(values)]
        # Rows may spell their keys differently, and a misspelt key must not pass for a gap.
        spellings: dict[tuple[Any, ...], list[Any]] = {}
        for number, row in enumerate(rows):
            if (keys := tuple(row)) not in spellings:
                named = {str(key): key for key in keys}
                header = Table(named, np.arange(0), f"row {number} of {what}" if len(rows) > 1 else what)
                spellings[keys] = [named[header.find(name)] for name in self.names]
        cells = [[row[key] for key in spellings[tuple(row)]] for row in rows]
        return table_of(dict(zip(self.names, zip(*cells, strict=True), strict=False)), what)

    def _named(self, row: Any, number: int, what: str) -> Mapping[Any, Any]:
        if _has_names(row):
            return row._asdict() if hasattr(row, "_asdict") else dict(row)
        cells = list(row) if leading_shape(row) else [row]
        return dict(zip(self._names_for(cells, number, what), cells, strict=True))

    def _names_for(self, cells: Any, number: int, what: str) -> Sequence[str]:
        if len(cells) not in self._row_forms:
            raise DataError(
                f"Row {number} of {what} has {len(cells)} values, but the net needs {len(self.names)}: "
                f"{', '.join(self.names)}. A dict or a frame is matched by name instead."
            )
        return self._row_forms[len(cells)]


class _TableColumn(Column):
    """Encodes rows as they are taken, since unit vectors can be far larger than the table."""

    def __init__(self, rows: Array, writers: list[tuple[int, Writer]]) -> None:
        ends = list(accumulate(width for width, _ in writers))
        self._rows = rows
        self._parts = [(slice(end - width, end), write) for end, (width, write) in zip(ends, writers, strict=True)]
        self.shape = (ends[-1],)
        self.dtype = np.dtype(np.float32)

    def __len__(self) -> int:
        return len(self._rows)

    def take(self, rows: Array) -> Array:
        batch, rows = np.empty((len(rows), *self.shape), np.float32), self._rows[rows]
        for part, write in self._parts:
            write(rows, batch[:, part])
        return batch


def as_table(data: Any, expected: Sequence[Any], what: str) -> Table:
    """`expected` are names by which the header of a file is found."""
    return read_csv(data, expected) if is_path(data) else table_of(data, what)


def column_names(option: str, given: Any) -> tuple[str, ...]:
    """Check an option that is a column's name or a list of them."""
    names = [given] if isinstance(given, (str, int, np.integer)) else given
    if isinstance(names, (set, Mapping)) or not hasattr(names, "__len__") or not len(names):
        raise OptionError(f"{option} must be the name of a column or a list of names, but it is {brief(given)}.")
    if len(set(map(str, names))) < len(names):
        raise OptionError(f"{option} names a column twice: {brief(given)}.")
    return tuple(map(str, names))


def _has_names(row: Any) -> bool:
    return isinstance(row, Mapping) or is_series(row) or hasattr(row, "_asdict")
