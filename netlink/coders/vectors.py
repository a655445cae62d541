"""Plain vectors that came as the named columns of a frame, whose order may differ in the next one."""

from __future__ import annotations

from typing import Any

import numpy as np

from netlink.coders.coder import Encoder
from netlink.data.columns import Column
from netlink.data.numbers import numeric_column, rank_of
from netlink.data.shapes import Shape
from netlink.data.table import frame_names, is_frame, is_series, table_of


class VectorEncoder(Encoder):
    """Give numbers as they are. Those of a frame or of one of its rows are found by `names`."""

    names: tuple[str, ...]

    @property
    def shape(self) -> Shape:
        return (len(self.names),)

    def is_batch(self, value: Any) -> bool:
        return rank_of(value) > 1 or (isinstance(value, list) and not value)

    def column(self, values: Any, what: str) -> Column:
        return numeric_column(in_order(values, self.names, what), what, self.shape)


def labels_of(values: Any) -> tuple[str, ...]:
    """The names in a frame or in a pandas row. One that merely wraps an array numbers them, and has none."""
    labels = frame_names(values) if is_frame(values) else values.index if is_series(values) else ()
    return () if all(isinstance(label, int) for label in labels) else tuple(map(str, labels))


def in_order(values: Any, names: tuple[str, ...], what: str) -> Any:
    """Put a batch's numbers in the order of `names`, if both have names.

    >>> in_order(np.array([(1, 2)], [("b", int), ("a", int)]), ("a", "b"), "the input")
    array([[2, 1]])
    """
    if names and isinstance(values, list) and any(map(is_series, values)):
        return [_row_in_order(row, names, what) for row in values]
    if not (names and is_frame(values)) or labels_of(values) in ((), names):
        return values
    table = table_of(values, what)
    return np.column_stack([np.asarray(table.source[table.find(name)]) for name in names])


def _row_in_order(row: Any, names: tuple[str, ...], what: str) -> Any:
    if not is_series(row) or labels_of(row) in ((), names):
        return row
    return in_order(row.to_frame().T, names, what)[0]
