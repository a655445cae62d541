"""A column holds one port's examples, as compactly as they came, and hands them out a batch at a time."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from netlink.data.memory import cache_bytes, read_ahead
from netlink.data.shapes import VARYING, Shape, fixed_size
from netlink.graph import Array

_PART_BYTES = 8 << 20
_QUICKLY_COPIED_BYTES = 4096  # in less time than it takes to see that rows lie side by side


class Column(ABC):
    shape: Shape
    dtype: np.dtype[np.generic]
    lengths: Array | None = None  # of each example, when the shape begins with VARYING
    files = 0  # how many `preload` has to read

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, rows: Array) -> Array:
        """Return these examples as one array, perhaps a read-only view. Sequences end in a padding of zeros."""

    def between(self, start: int, stop: int) -> Array:
        """The same for examples that follow each other."""
        return self.take(np.arange(start, stop))

    @property
    def example_bytes(self) -> int:
        steps = 1 if self.lengths is None else int(self.lengths.mean()) + 1
        return steps * fixed_size(self.shape) * self.dtype.itemsize

    def parts(self) -> Iterator[tuple[int, Array]]:
        """Go through all the examples in bounded memory, giving each part with its first row."""
        count = max(1, _PART_BYTES // max(1, self.example_bytes))
        for start in range(0, len(self), count):
            yield start, self.between(start, min(start + count, len(self)))

    def preload(self) -> None:  # noqa: B027 (most columns have nothing to do)
        """Many rounds will follow: do now what need be done only once, and raise any error that lies in wait."""

    def identity(self) -> Iterator[bytes]:
        """Bytes that differ for other data, by which a checkpoint knows its own."""
        yield repr(self.shape).encode()
        if self.lengths is not None:
            yield self.lengths.tobytes()
        for _, part in self.parts():
            yield part.tobytes()


class ArrayColumn(Column):
    """The user's own array, which may be memory-mapped; it is never copied whole."""

    def __init__(self, array: Array) -> None:
        self.array = array
        self.shape = array.shape[1:]
        self.dtype = array.dtype

    def __len__(self) -> int:
        return len(self.array)

    def take(self, rows: Array) -> Array:
        if self.array.nbytes > cache_bytes():
            read_ahead(self.array, rows)
        is_large = len(rows) > 1 and len(rows) * self.example_bytes > _QUICKLY_COPIED_BYTES
        if is_large and rows[-1] - rows[0] == len(rows) - 1 and (rows[1:] > rows[:-1]).all():
            return self.between(rows[0], rows[-1] + 1)
        # `take` is the quicker, but would first copy a whole array that has another layout.
        flags = self.array.flags
        return self.array.take(rows, 0) if flags.c_contiguous and flags.aligned else self.array[rows]

    def between(self, start: int, stop: int) -> Array:
        part = self.array[start:stop]  # no copy, so the user's array must be guarded
        part.flags.writeable = False
        return part


class SparseColumn(Column):
    """A SciPy matrix in compressed rows, made dense a batch at a time."""

    def __init__(self, matrix: Any) -> None:
        self._matrix = matrix
        self.shape = matrix.shape[1:]
        self.dtype = matrix.dtype

    def __len__(self) -> int:
        return self._matrix.shape[0]

    def take(self, rows: Array) -> Array:
        return self._matrix[rows].toarray()


class SequenceColumn(Column):
    """Sequences of varying length, end to end in `elements`."""

    lengths: Array

    def __init__(self, elements: Array, lengths: Array) -> None:
        self.elements = elements
        self.lengths = np.asarray(lengths, np.int64)
        self.shape = (VARYING, *elements.shape[1:])
        self.dtype = elements.dtype
        self._starts = np.cumsum(self.lengths) - self.lengths

    def __len__(self) -> int:
        return len(self.lengths)

    def take(self, rows: Array) -> Array:
        lengths = self.lengths[rows]
        steps = np.arange(round_up(int(lengths.max())))
        present = steps < lengths[:, None]
        batch = np.zeros((*present.shape, *self.shape[1:]), self.dtype)
        batch[present] = self.elements[(self._starts[rows, None] + steps)[present]]
        return batch


class ListColumn(Column):
    """The user's own arrays, one for each example, where they are too many to copy end to end."""

    def __init__(self, examples: Sequence[Array], *, varying: bool) -> None:
        self._examples = examples
        self.dtype = np.result_type(*{example.dtype for example in examples})
        self.shape = (VARYING, *examples[0].shape[1:]) if varying else examples[0].shape
        self.lengths = np.array([len(example) for example in examples], np.int64) if varying else None

    def __len__(self) -> int:
        return len(self._examples)

    def take(self, rows: Array) -> Array:
        steps = self.shape[0] if self.lengths is None else round_up(int(self.lengths[rows].max()))
        batch = np.zeros((len(rows), steps, *self.shape[1:]), self.dtype)
        for place, row in zip(batch, rows.tolist(), strict=True):
            place[: len(self._examples[row])] = self._examples[row]
        return batch


class MappedColumn(Column):
    """Another column, changed by a function of a batch as each batch is taken."""

    def __init__(self, source: Column, function: Callable[[Array], Array]) -> None:
        self._source = source
        self._function = function
        first = self.take(np.arange(1))
        self.lengths = source.lengths
        self.shape = first.shape[1:] if source.lengths is None else (VARYING, *first.shape[2:])
        self.dtype = first.dtype

    def __len__(self) -> int:
        return len(self._source)

    def take(self, rows: Array) -> Array:
        # A few small results may come from large sources, as when photos are reduced.
        step = len(rows) if self._source.lengths is not None else _PART_BYTES // max(1, self._source.example_bytes) + 1
        if len(rows) <= step:
            return self._function(self._source.take(rows))
        return np.concatenate([self.take(rows[start : start + step]) for start in range(0, len(rows), step)])


def round_up(count: int) -> int:
    """Round up to one of four sizes per doubling. Each new size costs an engine a binding, so there must be few.

    >>> [round_up(count) for count in (1, 7, 9, 33, 100)]
    [1, 7, 10, 40, 112]
    """
    step = 1 << max(0, count.bit_length() - 3)
    return -(-count // step) * step
