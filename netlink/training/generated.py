"""Data that is made as training goes: by a function of the batch size, or by an iterator of batches."""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from netlink.data.forms import joined, selected
from netlink.data.numbers import example_count
from netlink.errors import DataError, OptionError
from netlink.records import check_function, whole

Raw = dict[str, Any]

GENERATED_BATCH_SIZE = 64

_PREVIEW_EXAMPLES = 2048
_PREVIEW_BYTES = 64 << 20


def is_generated(data: Any) -> bool:
    """A zip is left out: it pairs up examples that are all there."""
    return callable(data) or (isinstance(data, Iterator) and not isinstance(data, zip))


def checked_length(source: Any, round_length: Any, target: Any, features: Any) -> int:
    """Check the options that go with generated data."""
    if round_length is None:
        raise OptionError(
            "Data from a function or a generator of batches needs round_length=, the number of examples in a round."
            + ("" if callable(source) else " If it yields single examples and then ends, give list(data).")
        )
    if target is not None or features is not None:
        raise OptionError("target and features are for a table. A function returns (inputs, targets).")
    if callable(source):
        check_function("The source of the data", source, "the batch size")
    return whole("round_length", round_length)


def check_no_length(round_length: Any) -> None:
    if round_length is not None:
        raise OptionError("round_length is for data that comes from a function; here a round is all the examples.")


class Generator:
    """Gives raw batches by port. A generator function is called again whenever its generator ends."""

    def __init__(self, source: Any, read: Callable[[Any], Raw]) -> None:
        self._function = source if callable(source) else None
        self._iterator: Iterator[Any] | None = None if callable(source) else source
        self._read = read
        self._waiting: deque[Raw] = deque()
        self._given = 0

    def preview(self, sizes: Iterator[int]) -> Raw:
        """The first examples, in batches of these sizes and within limits. `take` gives them again."""
        batches: list[Raw] = []
        examples = held = 0
        for size in sizes:
            batches.append(copy.deepcopy(self.take(size)))  # a function may fill the same arrays each time
            examples += _count(batches[-1])
            held += sum(getattr(values, "nbytes", 0) for values in batches[-1].values())
            if examples >= _PREVIEW_EXAMPLES or held >= _PREVIEW_BYTES:
                break
        self._waiting.extendleft(reversed(batches))
        return _joined(batches)

    def gather(self, count: int, size: int) -> Raw:
        """The next `count` examples as one batch, asked for `size` at a time."""
        batches: list[Raw] = []
        while count > 0:
            batch = self.take(min(size, count))
            batches.append(copy.deepcopy(_part(batch, 0, min(count, _count(batch)))))
            count -= _count(batch)
        return _joined(batches)

    def take(self, size: int) -> Raw:
        """A function's batch is taken as it is. An iterator cannot know the size, so its batches are cut and joined."""
        parts: list[Raw] = []
        while size > 0:
            batch = self._waiting.popleft() if self._waiting else self._next(size)
            if self._iterator is None:
                return batch
            count = _count(batch)
            if count > size:
                self._waiting.appendleft(_part(batch, size, count))
            parts.append(_part(batch, 0, min(count, size)))
            size -= count
        return _joined(parts)

    def _next(self, size: int) -> Raw:
        batch = None if self._iterator is None else next(self._iterator, None)
        if batch is None and self._function is not None:
            batch = self._function(size)
            if not is_generated(batch) or callable(batch):
                return self._read(batch)
            self._iterator = batch
            batch = next(batch, None)
        if batch is None:
            raise DataError(
                f"The generator ended after {self._given:,} examples, too soon. Make it endless, or give "
                "a function of the batch size that returns it, which is called again each time that it ends."
            )
        raw = self._read(batch)
        self._given += _count(raw)
        return raw


def _count(batch: Raw) -> int:
    return example_count(next(iter(batch.values())))


def _part(batch: Raw, start: int, stop: int) -> Raw:
    return {port: selected(values, np.arange(start, stop)) for port, values in batch.items()}


def _joined(batches: list[Raw]) -> Raw:
    return {port: joined([batch[port] for batch in batches]) for port in batches[0]}
