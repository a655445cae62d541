"""Single numbers."""

from __future__ import annotations

from typing import Any

import numpy as np

from netlink.coders.coder import Decoder
from netlink.data.columns import Column, MappedColumn
from netlink.data.numbers import numeric_column
from netlink.data.shapes import Shape
from netlink.errors import OptionError
from netlink.graph import Array
from netlink.records import brief, real


class ScalarDecoder(Decoder):
    """Read a vector of one number as that number, times `std`, plus `mean`.

    >>> ScalarDecoder(mean=10, std=2)([1.5])
    13.0
    """

    mean: float = 0.0
    std: float = 1.0

    def __post_init__(self) -> None:
        self.settle(mean=real("mean", self.mean), std=real("std", self.std, positive=True))

    @property
    def size(self) -> int:
        return 1

    def objection(self, shape: Shape) -> str | None:
        return None if shape in ((), (1,)) else "one number"

    def decode(self, outputs: Array, property: Any) -> Array:
        if property is not None:
            raise OptionError(f"This net gives a number, which has no property {brief(property)}.")
        numbers = outputs.reshape(len(outputs))
        return numbers if (self.mean, self.std) == (0, 1) else numbers.astype(np.float64) * self.std + self.mean

    def column(self, targets: Any, what: str) -> Column:
        column = numeric_column(targets, what)
        if (self.mean, self.std) == (0, 1):
            return column
        return MappedColumn(column, lambda batch: (batch.astype(np.float64) - self.mean) / self.std)
