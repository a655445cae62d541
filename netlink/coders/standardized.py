"""Arrays whose numbers each have units of their own."""

from __future__ import annotations

from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from netlink.coders.coder import Decoder, Encoder
from netlink.coders.vectors import in_order, labels_of
from netlink.data.columns import Column, MappedColumn
from netlink.data.numbers import numeric_column, rank_of
from netlink.data.shapes import Shape, describe
from netlink.errors import OptionError, ShapeError
from netlink.graph import Array
from netlink.records import real


class StandardizedEncoder(Encoder):
    """Give a vector less `mean`, divided by `std`. Left out, both come from the training data, position by position.

    >>> StandardizedEncoder().fitted([[0, 10], [2, 30]])([2, 0])
    array([ 1., -2.], dtype=float32)
    """

    mean: Any = None
    std: Any = None
    _: KW_ONLY
    names: tuple[str, ...] = ()  # of the columns that it was fitted to or trained on, by which a frame is matched

    def __post_init__(self) -> None:
        if self.mean is not None or self.std is not None:
            self.settle(**_checked(self.mean, self.std))

    @property
    def shape(self) -> Shape:
        return (len(self.mean) if self.is_fitted else None,)

    @property
    def is_fitted(self) -> bool:
        return self.mean is not None

    def fitted(self, values: Any) -> StandardizedEncoder:
        if self.is_fitted:
            return self
        column = numeric_column(values, "the input")
        if len(column.shape) != 1 or column.lengths is not None:
            raise ShapeError(f"Only vectors can be standardized, but each example is {describe(column.shape)}.")
        # Counting from the first example keeps the spread of a constant exactly 0.
        origin = column.take(np.arange(1))[0].astype(np.float64)
        mean = sum((part - origin).sum(0) for _, part in column.parts()) / len(column)
        variance = sum(np.square(part - origin - mean).sum(0) for _, part in column.parts()) / len(column)
        return self.changed(
            mean=origin + mean, std=np.where(variance > 0, np.sqrt(variance), 1), names=labels_of(values)
        )

    def is_batch(self, value: Any) -> bool:
        return rank_of(value) > 1

    def column(self, values: Any, what: str) -> Column:
        if not self.is_fitted:
            raise OptionError("The encoder has no mean and std yet. Give them, train the net, or use `fitted(data)`.")
        mean, std = np.array(self.mean), np.array(self.std)
        column = numeric_column(in_order(values, self.names, what), what, self.shape)
        return MappedColumn(column, lambda batch: (batch - mean) / std)


class StandardizedDecoder(Decoder):
    """Read a vector as that vector, times `std`, plus `mean`.

    >>> StandardizedDecoder([1, 20], [1, 10])([1, -2])
    array([2., 0.])
    """

    mean: Any
    std: Any

    def __post_init__(self) -> None:
        self.settle(**_checked(self.mean, self.std))

    @property
    def size(self) -> int:
        return len(self.mean)

    def objection(self, shape: Shape) -> str | None:
        return None if shape == (self.size,) else describe((self.size,))

    def read(self, outputs: Array, property: str, count: int | None) -> Array:
        return outputs * np.array(self.std) + np.array(self.mean)

    def column(self, targets: Any, what: str, shape: Shape | None = None) -> Column:
        return StandardizedEncoder(self.mean, self.std).column(targets, what)


def _checked(mean: Any, std: Any) -> dict[str, tuple[float, ...]]:
    if rank_of(mean) != 1 or rank_of(std) != 1 or len(mean) != len(std) or not len(mean):
        raise OptionError("mean and std must be two vectors of the same length.")
    return {
        "mean": tuple(real("Each mean", each) for each in mean),
        "std": tuple(real("Each std", each, positive=True) for each in std),
    }
