"""Single numbers and truth values."""

from __future__ import annotations

from typing import Any

import numpy as np

from netlink.coders.coder import Decoder, Encoder, is_listing
from netlink.coders.labels import index_column
from netlink.data.columns import Column, MappedColumn
from netlink.data.numbers import numeric_column
from netlink.data.shapes import Shape, describe, is_varying
from netlink.errors import ShapeError
from netlink.graph import Array
from netlink.records import Record, real


class _Units(Record):
    """The mean and the deviation by which a number is standardised."""

    mean: float = 0.0
    std: float = 1.0

    def __post_init__(self) -> None:
        self.settle(mean=real("mean", self.mean), std=real("std", self.std, positive=True))

    def _standardized(self, column: Column) -> Column:
        if (self.mean, self.std) == (0, 1):
            return column
        return MappedColumn(column, lambda batch: (batch.astype(np.float64) - self.mean) / self.std)


class ScalarEncoder(_Units, Encoder):
    """Give a number, less `mean` and divided by `std`, as a vector of one number.

    >>> ScalarEncoder(mean=10, std=2)(13)
    array([1.5], dtype=float32)
    """

    @property
    def shape(self) -> Shape:
        return (1,)

    def is_batch(self, value: Any) -> bool:
        return is_listing(value)

    def column(self, values: Any, what: str) -> Column:
        # Not left to `scaling`: in the engine's 32 bits, a large mean would swallow the differences.
        return self._standardized(_singles(numeric_column(values, what), what))


class BooleanEncoder(Encoder):
    """Give False as a vector that holds 0, and True as one that holds 1.

    >>> BooleanEncoder()(True)
    array([1.], dtype=float32)
    """

    @property
    def shape(self) -> Shape:
        return (1,)

    def is_batch(self, value: Any) -> bool:
        return is_listing(value)

    def column(self, values: Any, what: str) -> Column:
        return _singles(index_column(values, {False: 0, True: 1}, what), what)


class ScalarDecoder(_Units, Decoder):
    """Read a vector of one number as that number, times `std`, plus `mean`. A sequence of those gives a vector.

    >>> ScalarDecoder(mean=10, std=2)([1.5])
    13.0
    """

    @property
    def size(self) -> int:
        return 1

    def objection(self, shape: Shape) -> str | None:
        return None if shape[-1:] in ((), (1,)) else "one number"

    def read(self, outputs: Array, property: str, count: int | None) -> Array:
        numbers = outputs[..., 0] if outputs.ndim > 1 else outputs
        return numbers if (self.mean, self.std) == (0, 1) else numbers.astype(np.float64) * self.std + self.mean

    def column(self, targets: Any, what: str, shape: Shape | None = None) -> Column:
        column = numeric_column(targets, what)
        if shape and is_varying(shape) and column.shape and column.lengths is None:
            column = numeric_column(targets, what, (shape[0], *column.shape[1:]))
        return self._standardized(column)


def _singles(column: Column, what: str) -> Column:
    if column.shape not in ((), (1,)):
        raise ShapeError(f"Each example of {what} must be a single value, but it is {describe(column.shape)}.")
    return MappedColumn(column, lambda batch: batch.reshape(-1, 1))
