"""What layers ask of the data beyond its shape. Engines would clip or ignore such faults, so NumPy looks first."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from netlink.data.dataset import Dataset, lengths_name
from netlink.errors import DataError
from netlink.graph import Array, Node, Value
from netlink.graph.graph import VARIABLE

_BYTES_AT_ONCE = 8 << 20

SELECTING: Mapping[str, Callable[..., Array]] = {
    "slice_axis": lambda n, x: x[(*[slice(None)] * n.get("axis"), slice(n.get("begin"), n.get("end")))],
    "slice": lambda n, x: x[tuple(map(slice, n.get("begin"), n.get("end"), n.get("step")))],
    "squeeze": lambda n, x: x.squeeze(n.get("axis")),
    "expand_dims": lambda n, x: np.expand_dims(x, n.get("axis")),
    "transpose": lambda n, x: x.transpose(n.get("axes")),
}
"""Operators that pick numbers from an example and leave them as they are."""

_COUNTING: Mapping[str, Callable[..., Array]] = {
    "_plus_scalar": lambda n, x: x + n.get("scalar"),
    "_div_scalar": lambda n, x: x / n.get("scalar"),
    "floor": lambda n, x: np.floor(x),
    "elemwise_add": lambda n, x, y: x + y,
}
"""All the operators by which one sequence's lengths come from those of others."""


class Requirement(NamedTuple):
    """`holds` takes a batch of each of `values`, and `fault` says what is wrong with one example of each."""

    values: tuple[Value, ...]
    holds: Callable[..., Array]
    fault: Callable[..., str]

    def check(self, nodes: Sequence[Node], dataset: Dataset) -> None:
        count = max(1, _BYTES_AT_ONCE // max(1, dataset.example_bytes))
        for start in range(0, len(dataset), count):
            rows = dataset.rows[start : start + count]
            batches = [_computed(nodes, value, dataset, rows) for value in self.values]
            if any(batch is None for batch in batches):
                return
            for wrong in np.flatnonzero(~self.holds(*batches))[:1]:
                fault = self.fault(*(batch[wrong] for batch in batches if batch is not None))
                raise DataError(f"In example {rows[wrong]}, {fault}")


def _computed(nodes: Sequence[Node], value: Value, dataset: Dataset, rows: Array) -> Array | None:
    """None if the value does not follow from this data alone."""
    node = nodes[value.node]
    if node.op == VARIABLE:
        for name, column in dataset.columns.items():
            if node.name == name:
                return column.take(rows)
            if node.name == lengths_name(name) and column.lengths is not None:
                return column.lengths[rows]
        return None
    function = SELECTING.get(node.op) or _COUNTING.get(node.op)
    if function is None:
        return None
    inputs = [_computed(nodes, each, dataset, rows) for each in node.inputs]
    return None if any(each is None for each in inputs) else function(node, *inputs)
