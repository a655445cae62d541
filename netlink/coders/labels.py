"""Users' class labels, in any container, checked and replaced by indices."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from netlink.coders.coder import is_listing
from netlink.data.columns import ArrayColumn, Column, SequenceColumn
from netlink.errors import DataError, OptionError
from netlink.graph import Array
from netlink.records import brief

MOST_CLASSES = 2**24  # engines hold an index as a 32-bit float, which is exact up to here


class _Labels(NamedTuple):
    """A batch's labels in a row, each as its position in `distinct`, so that only those few are looked at."""

    distinct: list[Any]
    codes: Array
    layout: tuple[int, ...] | Array  # their shape, or each example's count if those differ

    def example_with(self, code: int) -> int:
        position = int((self.codes == code).argmax())
        if isinstance(self.layout, tuple):
            return position // (self.codes.size // self.layout[0])
        return int(np.searchsorted(np.cumsum(self.layout), position, "right"))


def checked_labels(labels: Any, noun: str = "class") -> tuple[Any, ...]:
    """Check an option that lists labels."""
    if isinstance(labels, (str, set, frozenset, Mapping)) or not isinstance(labels, Iterable):
        raise OptionError(f"Give each {noun} in a list, which fixes their order, rather than {brief(labels)}.")
    labels = () if isinstance(labels, range) and len(labels) > MOST_CLASSES else tuple(map(_plain, labels))
    if not 1 <= len(labels) <= MOST_CLASSES:
        raise OptionError(f"There must be at least one {noun}, and at most {MOST_CLASSES:,}.")
    seen = set()
    for label in labels:
        if type(label) not in (str, int, float, bool):
            raise OptionError(f"A {noun} must be a string, a number or a Boolean, but one is {brief(label)}.")
        if label in seen:
            raise OptionError(f"The {noun} {brief(label)} is listed twice.")
        seen.add(label)
    return labels


def sorted_classes(targets: Any, what: str) -> list[Any]:
    """The labels that occur in `targets`, which may be nested. True is the class 1 where there are other numbers.

    >>> sorted_classes([["b", 2], [True]], "the targets")
    [1, 2, 'b']
    """
    labels = _read(targets, what)
    found = labels.distinct
    for code, label in enumerate(found):
        if not (isinstance(label, (str, int)) or (isinstance(label, float) and label.is_integer())):
            hint = " For regression, leave out the final softmax." if isinstance(label, float) else ""
            raise DataError(f"Example {labels.example_with(code)} of {what} is {brief(label)}, not a class.{hint}")
    kinds = set(map(type, found))
    if len(kinds) > 1:
        words = {label for label in found if isinstance(label, str)}
        found = [label if isinstance(label, str) or kinds == {str, bool} else int(label) for label in found]
        for label in found:
            if not isinstance(label, str) and str(label) in words:
                raise DataError(f"Both {label!r} and {str(label)!r} occur in {what}. Give all labels one type.")
    return sorted(found, key=lambda label: (isinstance(label, str), label))


def index_column(
    targets: Any, indices: Mapping[Any, int], what: str, *, varying: bool = False, unknown: int | None = None
) -> Column:
    """Replace each label, however deeply nested, by its index. Others are an error, unless they become `unknown`."""
    labels = _read(targets, what)
    table = [indices.get(label, unknown) for label in labels.distinct]
    if None in table:
        code = table.index(None)
        raise DataError(
            f"Example {labels.example_with(code)} of {what} has the unknown class {brief(labels.distinct[code])}. "
            f"The classes are {brief(tuple(indices))}."
        )
    flat, layout = np.array(table, np.int32)[labels.codes], labels.layout
    if not isinstance(layout, tuple):
        return SequenceColumn(flat, layout)
    if varying and len(layout) > 1:
        return SequenceColumn(flat.reshape(-1, *layout[2:]), np.full(layout[0], layout[1]))
    return ArrayColumn(flat.reshape(layout))


def _read(targets: Any, what: str) -> _Labels:
    if isinstance(targets, np.ma.MaskedArray):
        targets = targets.tolist()  # which has None for what is masked
    try:
        # NumPy would turn a list of 1 and "a" into two strings.
        array = np.asarray(targets) if hasattr(targets, "shape") else np.array(targets, object)
    except ValueError:
        raise DataError(f"The examples of {what} differ in shape, so they are not classes.") from None
    layout: tuple[int, ...] | Array = array.shape
    if array.dtype.kind in "biuf":
        values, codes = np.unique(array.ravel(), return_inverse=True)
        distinct = values.tolist()
    else:
        flat = array.ravel().tolist() if array.dtype.kind in "OUT" else list(array.ravel())
        if array.ndim == 1 and flat and all(map(is_listing, flat)):
            layout, flat = np.array([len(sequence) for sequence in flat]), list(chain.from_iterable(flat))
        try:
            places = {label: code for code, label in enumerate(dict.fromkeys(flat))}
        except TypeError:
            odd = next((label for label in flat if label.__hash__ is None), flat[0])
            raise DataError(f"Among {what} is {brief(odd)}, which is not a class.") from None
        distinct, codes = list(places), np.fromiter(map(places.__getitem__, flat), np.intp, len(flat))
    if not np.all(layout):
        raise DataError(f"Example {0 if isinstance(layout, tuple) else layout.argmin()} of {what} is empty.")
    labels = _Labels(list(map(_plain, distinct)), codes, layout)
    if None in labels.distinct:
        row = labels.example_with(labels.distinct.index(None))
        raise DataError(f"Example {row} of {what} is missing (None or NaN). Fill it in, or leave that example out.")
    return labels


def _plain(label: Any) -> Any:
    """A Python value, and None for every way of saying that there is none."""
    if isinstance(label, (np.number, np.bool_, np.str_)):
        label = label.item()
    is_missing = type(label).__name__ in ("NAType", "NaTType") or (isinstance(label, float) and label != label)
    return None if is_missing else label
