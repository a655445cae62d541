"""Users' numbers, checked and made into columns. Nothing is rescaled."""

from __future__ import annotations

from itertools import chain
from typing import Any

import numpy as np

from netlink.data.columns import ArrayColumn, Column, ListColumn, SequenceColumn, SparseColumn
from netlink.data.shapes import Shape, describe, fits, is_varying
from netlink.errors import DataError, ShapeError
from netlink.graph import Array
from netlink.records import brief

LARGEST = float(np.finfo(np.float32).max)
_MOST_AXES = 64  # NumPy's limit
_BLOCK_BYTES = 4 << 20
_COPIED_BYTES = 100 << 20  # a list of arrays up to this size is joined into one, from which batches come faster


def numeric_column(values: Any, what: str, declared: Shape | None = None) -> Column:
    """Make a column of a batch of examples. `what` names it in errors, such as 'the input'.

    Examples that differ in their first size are sequences of varying length, unless `declared` says otherwise.
    """
    column: Column
    if is_sparse(values):
        matrix = values.tocsr()
        column, array = SparseColumn(matrix), matrix.data
    elif _is_large_list(values):
        examples, array = _uneven_examples(values, what, declared), None
        varying = is_varying(declared) if declared else len(set(map(len, examples))) > 1
        column = ListColumn(examples, varying=varying)
    elif (array := as_array(values, what)) is None:
        examples = _uneven_examples(values, what, declared)
        array = np.concatenate(examples)
        column = SequenceColumn(array, np.array([len(example) for example in examples]))
    elif declared and is_varying(declared) and array.ndim > 1:
        elements = array.reshape(array.shape[0] * array.shape[1], *array.shape[2:])
        column = SequenceColumn(elements, np.full(len(array), array.shape[1]))
    else:
        column = ArrayColumn(array)
    if declared is not None and not fits(declared, column.shape):
        raise ShapeError(
            f"The data for {what} does not fit the net.\n  needs: {describe(declared)} for each example\n"
            f"  got:   {describe(column.shape)} for each of {len(column):,} examples"
        )
    if 0 in column.shape or (column.lengths is not None and not column.lengths.all()):
        row = 0 if column.lengths is None else int(column.lengths.argmin())
        raise DataError(f"Example {row} of {what} is empty.")
    _check_finite(column, array, what)
    return column


def is_sparse(values: Any) -> bool:
    return hasattr(values, "tocsr") and values.ndim == 2


def example_count(values: Any) -> int:
    return values.shape[0] if is_sparse(values) else len(values)


def positional(values: Any) -> Any:
    """Return a pandas Series or a tensor as an array, so that its examples go by position. All else stays as it is."""
    if hasattr(values, "detach"):
        values = values.detach().cpu().to_dense()
        return (values.float() if "bfloat" in str(values.dtype) else values).numpy()
    if isinstance(values, (list, tuple)) and values and hasattr(values[0], "detach"):
        return [array if (array := positional(value)).ndim else array.item() for value in values]
    if hasattr(values, "to_numpy") and not hasattr(values, "columns"):
        return np.asarray(values)
    return values


def check_unmasked(values: Any, what: str) -> None:
    """NumPy drops masks as it converts, and the numbers beneath them would pass for data."""
    level = [values]
    for _ in range(_MOST_AXES):
        kinds = set(map(type, level))
        # Naming the class would import numpy.ma, which is slow.
        if any(hasattr(kind, "recordmask") for kind in kinds) and any(map(np.ma.is_masked, level)):
            raise DataError(f"Some values of {what} are masked. Fill them in, or leave out those examples.")
        if not any(issubclass(kind, (list, tuple, np.ndarray)) for kind in kinds):
            return
        level = list(chain.from_iterable(map(_parts, level)))


def _parts(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.flat if value.dtype == object else ()
    return value if isinstance(value, (list, tuple)) else ()


def as_array(values: Any, what: str) -> Array | None:
    """Return `values` as an array of real numbers, or None if its parts differ in shape."""
    check_unmasked(values := positional(values), what)
    try:
        array = np.asarray(values)
        if array.dtype == object:
            array = np.array(array.tolist())
    except ValueError:
        return None
    if array.dtype.kind in "biuf":
        return array
    if array.dtype.kind in "mM":
        raise DataError(f"The net needs numbers for {what}, but it holds dates or times. Convert them to numbers.")
    for position, value in np.ndenumerate(np.asarray(values, object)):
        if not isinstance(value, (int, float, np.integer, np.floating, np.bool_)):
            where = f"example {position[0]} holds" if position else "it is"
            hint = " Text, classes and images need an encoder." if isinstance(value, str) else ""
            raise DataError(f"The net needs numbers for {what}, but {where} {brief(value)}.{hint}")
    return array.astype(np.float64)


def leading_shape(values: Any) -> tuple[int, ...]:
    """The shape of nested `values`, going by their first parts.

    >>> leading_shape([[1, 2, 3], [4]]), leading_shape("text")
    ((2, 3), ())
    """
    if isinstance(values, (list, tuple)):
        return (len(values), *leading_shape(values[0])) if values else (0,)
    if hasattr(values, "getexif"):  # a Pillow image is one value, and reading it as an array would decode it
        return ()
    if is_sparse(values):
        return values.shape
    array = np.asarray(positional(values))
    if array.dtype == object and array.ndim and array.size:
        return (*array.shape, *leading_shape(array.flat[0]))
    return array.shape


def rank_of(values: Any) -> int:
    """How deeply `values` is nested."""
    return len(leading_shape(values))


def check_indices(column: Column, count: int, what: str) -> None:
    """Engines clip or truncate a bad index without a word, so it must be caught here."""
    for start, part in column.parts():
        wrong = (part < 0) | (part >= count) | (part % 1 != 0)
        if wrong.any():
            position = tuple(np.argwhere(wrong)[0])
            raise DataError(
                f"Example {start + position[0]} of {what} holds {brief(part[position])}, "
                f"but the net needs whole numbers from 0 to {count - 1} there."
            )


def extremes(array: Array) -> tuple[Any, Any]:
    """The least and the greatest number, or NaN. It goes by blocks, so that a mapped file is read only once."""
    step = max(1, _BLOCK_BYTES * len(array) // array.nbytes)
    if len(array) <= step or not array.flags.c_contiguous:
        return array.min(), array.max()
    each = np.array([extremes(array[start : start + step]) for start in range(0, len(array), step)])
    return each.min(), each.max()


def _is_large_list(values: Any) -> bool:
    if not (isinstance(values, list) and values and isinstance(values[0], np.ndarray) and values[0].ndim):
        return False
    return sum(getattr(value, "nbytes", 0) for value in values) > _COPIED_BYTES


def _uneven_examples(values: Any, what: str, declared: Shape | None) -> list[Array]:
    examples: list[Array] = []
    may_vary = declared is None or is_varying(declared)
    for row, value in enumerate(values):
        example = as_array(value, f"example {row} of {what}")
        if example is None:
            raise ShapeError(f"Example {row} of {what} is not a regular array: its rows differ in length.")
        if not example.size:
            raise DataError(f"Example {row} of {what} is empty.")
        first = examples[0] if examples else example
        if example.ndim != first.ndim or example.shape[may_vary:] != first.shape[may_vary:]:
            raise ShapeError(
                f"The examples of {what} differ in shape: example 0 is {describe(first.shape)}, "
                f"and example {row} is {describe(example.shape)}."
            )
        examples.append(example)
    return examples


def _is_finite(numbers: Array) -> bool:
    # NaN fails the comparison, and the extremes need no scratch array.
    return not numbers.size or all(abs(float(extreme)) <= LARGEST for extreme in extremes(numbers))


def _check_finite(column: Column, numbers: Array | None, what: str) -> None:
    """`numbers` are all those of the column, if they are in one array."""
    if column.dtype.kind != "f" or (numbers is not None and _is_finite(numbers)):
        return
    for start, part in column.parts():
        if _is_finite(part):
            continue
        wrong = ~(np.abs(part.astype(np.float64)) <= LARGEST)
        position = tuple(np.argwhere(wrong)[0].tolist())
        value = float(part[position])
        found = "NaN" if np.isnan(value) else "an infinite value" if np.isinf(value) else f"{value:g}, too large,"
        where = f" at position {', '.join(map(str, position[1:]))}" if position[1:] else ""
        raise DataError(
            f"Example {start + position[0]} of {what} holds {found}{where}. Fill it in, or leave that example out."
        )
