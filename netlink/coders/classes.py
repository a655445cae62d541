"""Class labels."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np

from netlink.coders.coder import Decoder
from netlink.data.columns import ArrayColumn, Column, SequenceColumn
from netlink.data.numbers import numeric_column, rank_of
from netlink.data.shapes import Shape
from netlink.errors import DataError, OptionError
from netlink.graph import Array
from netlink.records import brief, one_of

MOST_CLASSES = 2**24  # engines hold an index as a 32-bit float, which is exact up to here


class ClassDecoder(Decoder):
    """Read the last axis as the probabilities of `labels`. For two labels, one number may stand for the second's.

    >>> ClassDecoder(["cat", "dog"])([0.2, 0.8])
    'dog'
    """

    labels: Any

    def __post_init__(self) -> None:
        self.settle(labels=checked_labels(self.labels))

    @property
    def size(self) -> int:
        return len(self.labels)

    def objection(self, shape: Shape) -> str | None:
        if (shape and shape[-1] == self.size) or (self.size == 2 and shape in ((), (1,))):
            return None
        return f"{self.size} numbers, one for each class"

    def probabilities(self, outputs: Array) -> Array:
        """The outputs with a last axis that has a number for every class."""
        if outputs.ndim > 1 and outputs.shape[-1] == self.size:
            return outputs
        return np.stack([1 - outputs.ravel(), outputs.ravel()], axis=-1)

    def decode(self, outputs: Array, property: Any) -> Any:
        property = "Decision" if property is None else one_of("The property", property, ["Decision", "Probabilities"])
        probabilities = self.probabilities(outputs)
        return probabilities if property == "Probabilities" else self._label_array[probabilities.argmax(-1)]

    def column(self, targets: Any, what: str) -> Column:
        """Labels become indices. Rows of floats with a number for each class are taken as their probabilities."""
        first = next(iter(targets))
        if rank_of(first) == 1 and len(first) == self.size and self._is_distribution(targets):
            return numeric_column(targets, what)
        return index_column(targets, self._indices, what)

    def _is_distribution(self, targets: Any) -> bool:
        if len({len(target) for target in targets}) > 1:
            return False
        array = np.asarray(targets)
        return array.dtype.kind in "biuf" and bool(np.allclose(array.sum(-1), 1, atol=1e-3))

    @cached_property
    def _indices(self) -> dict[Any, int]:
        return {label: index for index, label in enumerate(self.labels)}

    @cached_property
    def _label_array(self) -> Array:
        uniform = len(set(map(type, self.labels))) == 1 and not isinstance(self.labels[0], str)
        return np.array(self.labels, None if uniform else object)


def checked_labels(labels: Any) -> tuple[Any, ...]:
    if isinstance(labels, (str, set, frozenset)) or not isinstance(labels, Iterable):
        raise OptionError(f"Classes must be a list of labels in a fixed order, but they are {brief(labels)}.")
    if isinstance(labels, range) and len(labels) > MOST_CLASSES:
        labels = ()
    labels = tuple(label.item() if isinstance(label, np.generic) else label for label in labels)
    if not 1 <= len(labels) <= MOST_CLASSES:
        raise OptionError(f"There must be from 1 to {MOST_CLASSES:,} classes.")
    seen = set()
    for label in labels:
        if type(label) not in (str, int, float, bool) or label != label:
            raise OptionError(f"A class must be a string, a number or a Boolean, but one is {brief(label)}.")
        if label in seen:
            raise OptionError(f"The class {brief(label)} is listed twice.")
        seen.add(label)
    return labels


def sorted_classes(targets: Any, what: str) -> list[Any]:
    """The labels that occur in `targets`, which may be nested."""
    labels, _ = _flattened(targets)
    found = list(dict.fromkeys(labels))
    for label in found:
        row = f"Label {labels.index(label)} of {what}" if not _is_label(label) else ""
        if isinstance(label, float) and np.isfinite(label) and row:
            raise DataError(f"{row} is {label!r}, which is not a class. For regression, leave out the final softmax.")
        if row:
            raise DataError(f"{row} is {'NaN' if label != label else brief(label)}, which is not a class.")
    return sorted(found, key=lambda label: (isinstance(label, str), label))


def index_column(targets: Any, indices: dict[Any, int], what: str) -> Column:
    """Replace each label, however deeply nested, by its index."""
    labels, layout = _flattened(targets)
    flat = np.fromiter((indices.get(label, -1) for label in labels), np.int32, len(labels))
    column: Column
    if isinstance(layout, tuple):
        column = ArrayColumn(flat.reshape(layout))
        ends = np.arange(1, layout[0] + 1) * (flat.size // max(1, layout[0]))
    else:
        column = SequenceColumn(flat, layout)
        ends = np.cumsum(layout)
    if flat.size and flat.min() < 0:
        position = int(flat.argmin())
        raise DataError(
            f"Example {np.searchsorted(ends, position, 'right')} of {what} has the unknown class "
            f"{brief(labels[position])}. The classes are {brief(tuple(indices))}."
        )
    return column


def _is_label(label: Any) -> bool:
    return isinstance(label, (str, int)) or (isinstance(label, float) and label.is_integer())


def _flattened(targets: Any) -> tuple[list[Any], tuple[int, ...] | Array]:
    """All labels in a row, with their shape, or with each example's count if those differ."""
    array = targets if isinstance(targets, np.ndarray) else np.array(targets, object)
    labels = array.ravel().tolist()
    layout: tuple[int, ...] | Array = array.shape
    if array.dtype == object:
        if array.ndim == 1 and labels and all(isinstance(label, (list, tuple, np.ndarray)) for label in labels):
            layout = np.array([len(sequence) for sequence in labels])
            labels = [label for sequence in labels for label in sequence]
        labels = [_plain(label) for label in labels]
    return labels, layout


def _plain(label: Any) -> Any:
    if type(label) in (str, int, float, bool):
        return label
    if isinstance(label, np.generic):
        return label.item()
    if type(label).__name__ == "NAType":
        return None
    return label if label.__hash__ else repr(label)
