"""Classes, as a net's input and as its output."""

from __future__ import annotations

from dataclasses import KW_ONLY, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from netlink.coders.coder import Decoder, Encoder, is_listing, require_numbers, require_probabilities
from netlink.coders.labels import checked_labels, index_column
from netlink.coders.labels import sorted_classes as sorted_classes
from netlink.data.columns import Column, MappedColumn
from netlink.data.numbers import numeric_column, rank_of
from netlink.data.shapes import Shape, as_shape, describe, fits, is_varying
from netlink.errors import DataError, OptionError, ShapeError
from netlink.graph import Array
from netlink.records import one_of

LIKELY = 0.1  # without a count, the top classes are those with at least this share of the best one's probability


class ClassEncoder(Encoder):
    """Give a label's "Index" in `labels`, or its "UnitVector". Left out, the labels come from the training data.

    `dimensions` is the shape of an example that has several labels, such as "Varying". With `unknown="Index"`, any
    other label gets one more index, or a vector of zeros; that is the default for labels that come from the data.

    >>> ClassEncoder(["red", "green", "blue"], "UnitVector")("green")
    array([0., 1., 0.], dtype=float32)
    """

    labels: Any = None
    form: str = "Index"
    _: KW_ONLY
    dimensions: Any = ()
    unknown: str | None = None

    def __post_init__(self) -> None:
        self.settle(
            labels=None if self.labels is None else checked_labels(self.labels),
            form=one_of("The form of a class encoder", self.form, ["Index", "UnitVector"]),
            dimensions=as_shape("dimensions", self.dimensions),
            unknown=None if self.unknown is None else one_of("unknown", self.unknown, ["Index", "Error"]),
        )

    @property
    def shape(self) -> Shape:
        return self.dimensions if self.form == "Index" else (*self.dimensions, self.labels and len(self.labels))

    @property
    def count(self) -> int | None:
        return len(self.labels) + (self.unknown == "Index") if self.labels and self.form == "Index" else None

    @property
    def is_fitted(self) -> bool:
        return self.labels is not None

    def fitted(self, values: Any) -> Encoder:
        if self.is_fitted:
            return self
        return self.changed(labels=sorted_classes(values, "the input"), unknown=self.unknown or "Index")

    def is_batch(self, value: Any) -> bool:
        return rank_of(value) > len(self.dimensions)

    def column(self, values: Any, what: str) -> Column:
        if not self.is_fitted:
            raise OptionError("The class encoder has no labels yet. List them, or train the net.")
        size = len(self.labels)
        unknown = size if self.unknown == "Index" else None
        column = index_column(values, self._indices, what, varying=is_varying(self.dimensions), unknown=unknown)
        if not self.dimensions and column.shape == (1,):  # a table of one column
            column = MappedColumn(column, lambda batch: batch[:, 0])
        if not fits(self.dimensions, column.shape):
            raise ShapeError(
                f"The labels for {what} do not fit its encoder, whose dimensions= makes {describe(self.dimensions)} "
                f"of each example: they would make {describe(column.shape)}."
            )
        return column if self.form == "Index" else MappedColumn(column, lambda x: x[..., None] == np.arange(size))

    @cached_property
    def _indices(self) -> dict[Any, int]:
        return {label: index for index, label in enumerate(self.labels)}


class ClassDecoder(Decoder):
    """Read the last axis as the probabilities of `labels`. For two labels, one number may stand for the second's.

    >>> ClassDecoder(["cat", "dog"])([0.2, 0.8])
    'dog'
    >>> ClassDecoder(["cat", "dog", "eel"])([0.2, 0.7, 0.1], ("TopProbabilities", 2))
    [('dog', 0.7), ('cat', 0.2)]
    """

    properties: ClassVar[tuple[str, ...]] = (
        "Decision",
        "Probabilities",
        "TopProbabilities",
        "TopDecisions",
        "Entropy",
        "Raw",
    )

    labels: Any

    def __post_init__(self) -> None:
        self.settle(labels=checked_labels(self.labels))

    @property
    def size(self) -> int:
        return len(self.labels)

    def objection(self, shape: Shape) -> str | None:
        if shape[-1:] == (self.size,) or (self.size == 2 and shape[-1:] in ((), (1,))):
            return None
        return f"{self.size} numbers, one for each class"

    def probabilities(self, outputs: Array) -> Array:
        """The outputs with a last axis that has a number for every class."""
        if outputs.ndim > 1 and outputs.shape[-1] == self.size:
            return outputs
        second = outputs if outputs.ndim == 1 else outputs[..., 0]
        return np.stack([1 - second, second], axis=-1)

    def read(self, outputs: Array, property: str, count: int | None) -> Any:
        require_numbers(outputs, "a class")
        probabilities = self.probabilities(outputs)
        if property == "Decision":
            return self._label_array[probabilities.argmax(-1)]
        if property != "TopDecisions" or count is None:
            require_probabilities(outputs, f'"{property}"')
        if property == "Probabilities":
            return probabilities
        if property == "Entropy":
            return (probabilities * np.log(1 / np.clip(probabilities, 1e-37, 1, dtype=np.float64))).sum(-1)
        return self._top(probabilities, count, with_probabilities=property == "TopProbabilities")

    def column(self, targets: Any, what: str, shape: Shape | None = None) -> Column:
        """Labels become 32-bit indices. Rows with a number for each class are taken as their probabilities."""
        if hasattr(targets, "columns"):
            named = set(targets.columns) == set(self.labels)
            targets = np.asarray(targets[list(self.labels)] if named else targets)
        varying = shape is not None and is_varying(shape)
        if not self._has_row_for_each_class(targets, shape):
            return index_column(targets, self._indices, what, varying=varying)
        column = numeric_column(targets, what, shape if varying else None)
        row = _first_that_is_no_distribution(column)
        if row is None:
            return MappedColumn(column, lambda batch: batch if batch.dtype.kind == "f" else batch.astype(np.float32))
        if shape is None:
            return index_column(targets, self._indices, what)
        raise DataError(
            f"Example {row} of {what} has a number for each of the {self.size} classes, but they are not probabilities "
            "that add up to 1. For several labels at once, end the net with LogisticSigmoid and give it no decoder."
        )

    def _has_row_for_each_class(self, targets: Any, shape: Shape | None) -> bool:
        example = next(iter(targets))
        if not is_listing(example) or self.size == 1:
            return False
        sample = np.asarray(example[:1] if rank_of(example) > 1 else example)
        if sample.dtype.kind not in "biuf" or sample.shape[-1] != self.size:
            return False
        if shape is None:
            return sample.ndim > 1 or all(is_listing(each) and len(each) == self.size for each in targets)
        return sample.ndim == len(shape) and shape[-1] == self.size

    def _top(self, probabilities: Array, count: int | None, *, with_probabilities: bool) -> list[Any]:
        if probabilities.ndim > 1:
            return [self._top(row, count, with_probabilities=with_probabilities) for row in probabilities]
        if count is None:
            least = LIKELY * probabilities.max()
        else:
            least = np.partition(probabilities, -min(count, self.size))[-min(count, self.size)]
        (top,) = np.nonzero(probabilities >= least)
        top = top[np.argsort(-probabilities[top], kind="stable")][:count]
        labels = [self.labels[index] for index in top.tolist()]
        return list(zip(labels, probabilities[top].tolist(), strict=True)) if with_probabilities else labels

    @cached_property
    def _indices(self) -> dict[Any, int]:
        return {label: index for index, label in enumerate(self.labels)}

    @cached_property
    def _label_array(self) -> Array:
        array = np.array(self.labels, object)
        if len(set(map(type, self.labels))) > 1 or isinstance(self.labels[0], str):
            return array
        typed = np.array(self.labels)
        return typed if typed.tolist() == list(self.labels) else array  # huge integers would be rounded


class BooleanDecoder(ClassDecoder):
    """Read a probability as True if it is above one half.

    >>> BooleanDecoder()(0.7)
    True
    """

    labels: Any = field(default=(False, True), init=False)


def _first_that_is_no_distribution(column: Column) -> int | None:
    for start, part in column.parts():
        wrong = (np.abs(part.sum(-1, dtype=np.float64) - 1) > 0.01) | (part.min(-1) < 0)
        if column.lengths is not None:
            wrong[np.arange(part.shape[1]) >= column.lengths[start : start + len(part), None]] = False
        if wrong.any():
            return start + int(np.argwhere(wrong)[0, 0])
    return None
