"""Columns side by side."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from netlink.data.columns import Column
from netlink.graph import Array


def lengths_name(variable: str) -> str:
    """The variable that holds the lengths of a padded one."""
    return f"{variable}:lengths"


class Dataset:
    """A column for each input variable of a graph, and which of their rows belong to this set."""

    def __init__(self, columns: Mapping[str, Column], rows: Array | None = None) -> None:
        self.columns = columns
        self._chosen = rows
        self._count = len(next(iter(columns.values())) if rows is None else rows)

    def __len__(self) -> int:
        return self._count

    @cached_property
    def rows(self) -> Array:
        return np.arange(len(self)) if self._chosen is None else self._chosen

    @property
    def lengths(self) -> Array | None:
        """Each example's longest sequence, if there are sequences."""
        each = [column.lengths[self.rows] for column in self.columns.values() if column.lengths is not None]
        return np.max(each, axis=0) if each else None

    @property
    def example_bytes(self) -> int:
        return sum(column.example_bytes for column in self.columns.values())

    def feed(self, positions: Array | slice, dtype: DTypeLike) -> dict[str, Array]:
        """Return a batch for an engine. Only floats wider than `dtype` are converted; 8-bit pixels stay 8-bit."""
        # For narrow examples, making and following a list of rows takes longer than evaluating them.
        is_stretch = self._chosen is None and isinstance(positions, slice)
        rows: Any = positions if is_stretch else self.rows[positions]
        feed = {}
        for name, column in self.columns.items():
            batch = column.between(*rows.indices(len(self))[:2]) if is_stretch else column.take(rows)
            wide = batch.dtype.kind == "f" and batch.itemsize > np.dtype(dtype).itemsize
            feed[name] = np.ascontiguousarray(batch, dtype if wide else batch.dtype.newbyteorder("="))
            if column.lengths is not None:
                feed[lengths_name(name)] = column.lengths[rows]
        return feed

    def digest(self) -> str:
        """A hash of the whole columns."""
        digest = hashlib.sha256()
        for column in self.columns.values():
            for part in column.identity():
                digest.update(part)
        return digest.hexdigest()


def split_rows(count: int, fraction: float, classes: Array | None, seed: int) -> tuple[Array, Array]:
    """Draw the rows to train on and those to hold out.

    With `classes`, each class is held out in proportion, and keeps at least one example for training.
    """
    order = np.random.default_rng([seed, 1]).permutation(count)
    wanted = min(max(1, round(count * fraction)), count - 1)
    if classes is not None:
        _, kinds, sizes = np.unique(classes[order], return_inverse=True, return_counts=True)
        wanted = max(1, min(wanted, count - len(sizes)))
        place = np.empty(count)
        place[np.argsort(kinds, kind="stable")] = np.arange(count) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        # Spreading each class evenly over 0..1 makes every leading part of the order a stratified sample.
        share = np.where(place == sizes[kinds] - 1, 1, (place + 0.5) / sizes[kinds])
        order = order[np.argsort(share, kind="stable")]
    return np.sort(order[wanted:]), np.sort(order[:wanted])
