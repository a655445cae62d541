"""How several devices divide a batch. Each weighs its share's mean by the share's size, so all examples count alike."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from netlink.engine.protocol import Block, Feed, Rows, TrainingJob
from netlink.graph import Array, Graph
from netlink.graph.rewrites import uses_batch_statistics

_FEWEST_FOR_STATISTICS = 8  # each device normalizes its own share, and the statistics of fewer examples are noise


class Share(NamedTuple):
    rows: slice
    counted: int


class Division(NamedTuple):
    devices: int
    fewest: int = 1  # examples in a share, unless the batch itself has fewer

    @classmethod
    def of(cls, graph: Graph, devices: int) -> Division:
        return cls(devices, _FEWEST_FOR_STATISTICS if uses_batch_statistics(graph) else 1)

    def busy(self, size: int) -> int:
        """How many devices get a share of a batch of that size."""
        return max(1, min(self.devices, size // self.fewest))

    def share(self, size: int, device: int) -> Share:
        """A device that is left over repeats the first share and counts none of it, so no engine meets an empty batch.

        >>> [Division(2).share(5, device).counted for device in (0, 1)], Division(3).share(2, 2)
        ([3, 2], Share(rows=slice(0, 1, None), counted=0))
        """
        busy = self.busy(size)
        if device >= busy:
            return self.share(size, 0)._replace(counted=0)
        each, longer = divmod(size, busy)
        start, count = device * each + min(device, longer), each + (device < longer)
        return Share(slice(start, start + count), count)

    def part(self, batches: Rows | Sequence[Feed], device: int) -> tuple[Rows | list[Feed], Array]:
        """A device's share of each batch, and the fraction of the batch that it stands for."""
        sizes = batch_sizes(batches)
        shares = [self.share(size, device) for size in sizes]
        weights = np.array([share.counted for share in shares]) / sizes
        if isinstance(batches, Rows):
            rows = [batch[share.rows] for batch, share in zip(batches, shares, strict=True)]
            return Rows(np.concatenate(rows), list(accumulate(map(len, rows), initial=0))), weights
        return [
            {name: column[share.rows] for name, column in feed.items()}
            for feed, share in zip(batches, shares, strict=True)
        ], weights


def batch_sizes(batches: Rows | Sequence[Feed]) -> list[int]:
    if isinstance(batches, (Rows, Block)):
        return np.diff(batches.bounds).tolist()
    return [len(next(iter(feed.values()))) for feed in batches]


def job_for(job: TrainingJob, device: int) -> TrainingJob:
    """Each device draws its own dropout masks."""
    return replace(job, seed=job.seed + (device << 40))
