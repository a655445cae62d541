"""The forms that users' data comes in: a tuple holds columns, a list holds examples, and a dict names ports."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from netlink.data.folders import is_path
from netlink.data.numbers import check_unmasked, example_count, is_sparse, positional
from netlink.data.table import Table
from netlink.errors import DataError, suggest
from netlink.graph import Array
from netlink.records import brief


def by_port(data: Any, inputs: Sequence[str], targets: Sequence[str], what: str = "data") -> dict[str, Any]:
    """Return the examples for each input port, then for each output port in `targets`, all of one length.

    >>> by_port([(1, "a"), (2, "b")], ["Input"], ["Output"])
    {'Input': [1, 2], 'Output': ['a', 'b']}
    """
    ports = [*inputs, *targets]
    if isinstance(data, zip):
        data = list(data)
    if isinstance(data, list) and (len(ports) > 1 or (data and isinstance(data[0], Mapping))):
        data = _transposed(data, what)
    if isinstance(data, tuple):
        data = _named(data, inputs, targets, what)
    elif len(ports) == 1 and not isinstance(data, Mapping):
        data = {ports[0]: data}
    if not isinstance(data, Mapping):
        raise DataError(
            f"The {what} must be (inputs, targets), a list of pairs or a dict of port to column, "
            f"but it is {'one array' if isinstance(data, np.ndarray) else f'a {type(data).__name__}'}."
        )
    if len(targets) == 1 and "Target" in data and "Target" not in ports and targets[0] not in data:
        data = {targets[0] if port == "Target" else port: values for port, values in data.items()}
    check_ports(data, ports, what)
    columns = {port: data[port] for port in ports}
    _check_counts(columns, what)
    _check_order(columns, what)
    for port, values in columns.items():
        columns[port] = positional(values)
        check_unmasked(columns[port], f"{port!r} in the {what}")
    return columns


def selected(values: Any, rows: Array) -> Any:
    """Some examples of a batch, by position."""
    if hasattr(values, "iloc"):
        return values.iloc[rows]
    if is_sparse(values):
        return values.tocsr()[rows]
    if hasattr(values, "columns") or isinstance(values, (np.ndarray, Table)):
        return values.take(rows) if hasattr(values, "column_names") else values[rows]
    return [values[row] for row in rows.tolist()]


def joined(batches: Sequence[Any]) -> Any:
    """Several batches as one."""
    if len(batches) == 1:
        return batches[0]
    if hasattr(batches[0], "iloc"):
        import pandas as pd

        return pd.concat(batches)
    batches = [batch.toarray() if is_sparse(batch) else batch for batch in batches]
    if all(isinstance(batch, np.ndarray) and batch.shape[1:] == batches[0].shape[1:] for batch in batches):
        return np.concatenate(batches)
    return [example for batch in batches for example in batch]


def check_ports(given: Mapping[Any, Any], ports: Sequence[str], what: str) -> None:
    for port in given:
        if port not in ports:
            raise DataError(f"The {what} has {port!r}, which is not a port that takes data. {suggest(port, ports)}")
    for port in ports:
        if port not in given:
            raise DataError(f"The {what} has nothing for the port {port!r}.")


def check_lengths(columns: Mapping[str, Any], what: str) -> None:
    """Check the batches of a call. Only its encoder can count a table that is a file or a dict."""
    if len(columns) > 1 or not any(is_path(values) or isinstance(values, Mapping) for values in columns.values()):
        _check_counts(columns, what)


def _check_counts(columns: Mapping[str, Any], what: str) -> None:
    counts = {port: _count(values, f"The {what} for {port!r}") for port, values in columns.items()}
    if len(set(counts.values())) > 1:
        each = ", ".join(f"{port!r} has {count}" for port, count in counts.items())
        raise DataError(f"The columns of the {what} differ in length: {each} examples.")
    if not any(counts.values()):
        raise DataError(f"The {what} is empty: it has no examples.")


def _check_order(columns: Mapping[str, Any], what: str) -> None:
    """pandas pairs rows by label and netlink by position, so the two must not disagree."""
    indexes = [(port, values.index) for port, values in columns.items() if hasattr(values, "iloc")]
    for (one, first), (other, second) in pairwise(indexes):
        if not first.equals(second) and first.is_unique and second.is_unique and first.isin(second).all():
            raise DataError(
                f"In the {what}, {one!r} and {other!r} have the same pandas index in different orders. To pair rows "
                "by label, give y.loc[x.index]; to pair them by position, y.to_numpy()."
            )


def _count(values: Any, what: str) -> int:
    if not isinstance(values, (str, bytes, Mapping, set, frozenset)):
        try:
            return example_count(values)
        except TypeError:
            pass
    raise DataError(f"{what} must be an array or a list of examples, but it is {brief(values)}.")


def _transposed(examples: list[Any], what: str) -> Any:
    if not examples:
        raise DataError(f"The {what} is empty: it has no examples.")
    first = examples[0]
    keyed = isinstance(first, Mapping)
    for row, example in enumerate(examples):
        if keyed and not (isinstance(example, Mapping) and example.keys() == first.keys()):
            raise DataError(f"Example {row} of the {what} does not have the keys of example 0: {list(first)}.")
        if not keyed and not (isinstance(example, (tuple, list)) and len(example) == len(first)):
            hint = " A list holds examples; for columns, write the tuple (inputs, targets)."
            raise DataError(
                f"Example {row} of the {what} is not an (input, target) pair: it is {brief(example)}."
                + (hint if isinstance(example, (np.ndarray, list)) else "")
            )
    if keyed:
        return {port: [example[port] for example in examples] for port in first}
    return tuple(map(list, zip(*examples, strict=True)))


def _named(columns: tuple[Any, ...], inputs: Sequence[str], targets: Sequence[str], what: str) -> dict[str, Any]:
    ports = [*inputs, *targets]
    if len(columns) == 2 and targets:
        named: dict[str, Any] = {}
        for part, names in zip(columns, (inputs, targets), strict=True):
            if len(names) > 1 and isinstance(part, list):
                part = _transposed(part, what)
            if len(names) > 1 and isinstance(part, tuple):
                part = _named(part, names, (), what)
            named.update(part if isinstance(part, Mapping) else {names[0]: part})
        return named
    if len(columns) != len(ports):
        raise DataError(
            f"The {what} has {len(columns)} columns, but the net needs {len(ports)}: {', '.join(ports)}. "
            "A tuple holds columns, and a list holds examples."
        )
    return dict(zip(ports, columns, strict=True))
