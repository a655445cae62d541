"""How a round is cut into batches. The order depends on the seed and the round alone, so a run can resume anywhere."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Protocol

import numpy as np
from numpy.typing import DTypeLike

from netlink.data.dataset import Dataset
from netlink.engine.protocol import Block, Feed
from netlink.graph import Array

_BATCHES_SORTED_TOGETHER = 50


class Batches(Protocol):
    bounds: list[int]  # batch i of a round has the examples from bounds[i] to bounds[i + 1]
    example_bytes: int

    def feeds(self, round_number: int, start: int, stop: int, dtype: DTypeLike) -> Sequence[Feed]:
        """Return the batches from `start` to `stop` of a round."""


def batch_bounds(count: int, batch_size: int, *, even_tail: bool = False) -> list[int]:
    """With `even_tail`, a last batch of under half size shares evenly with the one before.

    >>> batch_bounds(130, 64), batch_bounds(130, 64, even_tail=True)
    ([0, 64, 128, 130], [0, 64, 97, 130])
    """
    bounds = [*range(0, count, batch_size), count]
    if even_tail and len(bounds) > 2 and count - bounds[-2] < batch_size / 2:
        bounds[-2] = (bounds[-3] + count + 1) // 2
    return bounds


class ShuffledBatches:
    """Each example of a dataset once a round. Sequences meet batch mates of about their own length."""

    def __init__(self, dataset: Dataset, bounds: list[int], seed: int) -> None:
        self.dataset = dataset
        self.bounds = bounds
        self.example_bytes = dataset.example_bytes
        self._seed = seed
        self._lengths = dataset.lengths
        self._latest: tuple[int, Array] | None = None

    def order(self, round_number: int) -> Array:
        if self._latest is None or self._latest[0] != round_number:
            random = np.random.default_rng([self._seed, 2, round_number])
            order = random.permutation(len(self.dataset))
            if self._lengths is not None:
                order = self._grouped(order, self._lengths, random)
            self._latest = (round_number, order)
        return self._latest[1]

    def feeds(self, round_number: int, start: int, stop: int, dtype: DTypeLike) -> Sequence[Feed]:
        order = self.order(round_number)
        bounds = self.bounds[start : stop + 1]
        if self._lengths is not None:
            return [self.dataset.feed(order[a:b], dtype) for a, b in pairwise(bounds)]
        # Taken together, images decode on all cores, and a table pays its cost for each column once.
        whole = self.dataset.feed(order[bounds[0] : bounds[-1]], dtype)
        return Block(whole, [bound - bounds[0] for bound in bounds])

    def _grouped(self, order: Array, lengths: Array, random: np.random.Generator) -> Array:
        size = self.bounds[1]
        pools = np.arange(len(order)) // (size * _BATCHES_SORTED_TOGETHER)
        order = order[np.lexsort((lengths[order], pools))]
        full = order[: len(order) // size * size].reshape(-1, size)
        return np.concatenate([random.permutation(full).ravel(), order[full.size :]])


class GeneratedBatches:
    """Batches from a function of the batch size."""

    def __init__(self, generate: Callable[[int], Dataset], bounds: list[int], example_bytes: int) -> None:
        self.bounds = bounds
        self.example_bytes = example_bytes
        self._generate = generate

    def feeds(self, round_number: int, start: int, stop: int, dtype: DTypeLike) -> Sequence[Feed]:
        datasets = (self._generate(b - a) for a, b in pairwise(self.bounds[start : stop + 1]))
        # A feed may point into the function's own arrays, which it is free to fill again.
        return [copy.deepcopy(dataset.feed(np.arange(len(dataset)), dtype)) for dataset in datasets]
