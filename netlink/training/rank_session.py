"""One rank's part of the feeding: it prepares only its own share of each batch."""

from __future__ import annotations

from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import DTypeLike

from netlink.data.batches import Batches, ShuffledBatches
from netlink.engine import Worker
from netlink.engine.shares import Division
from netlink.graph import Array
from netlink.training.history import Snapshot
from netlink.training.plan import Plan
from netlink.training.session import Chunk, Session
from netlink.training.team import Team


class RankSession(Session):
    _seconds_per_message = 0.4  # after each, the ranks confer several times

    def __init__(self, worker: Worker, plan: Plan, start: Snapshot, team: Team) -> None:
        division, whole = Division.of(plan.program.graph, team.size), plan.batches(start.history.batch_size)
        self._shares = (
            _ShuffledShares(whole, division, team.rank)
            if isinstance(whole, ShuffledBatches)
            else _GeneratedShares(plan, whole, division, team.rank)
        )
        self._sizes: list[int] = []
        super().__init__(worker, plan.job(start.state, team.size), self._shares, team=team)

    def sizes(self, chunk: Chunk) -> list[int]:
        return self._sizes

    def _more_arguments(self, position: int, count: int) -> tuple[Array, ...]:
        own = self._shares.counted[position : position + count]
        # A function may give each rank batches of other sizes, so the weights follow what the ranks really have.
        self._sizes = np.sum(self.team.gathered(own), axis=0).tolist()
        return (np.divide(own, self._sizes),)


class _ShuffledShares(ShuffledBatches):
    def __init__(self, whole: ShuffledBatches, division: Division, rank: int) -> None:
        shares = [division.share(stop - start, rank) for start, stop in pairwise(whole.bounds)]
        bounds = list(accumulate((share.rows.stop - share.rows.start for share in shares), initial=0))
        super().__init__(whole.dataset, bounds, seed=0)
        self.counted = [share.counted for share in shares]
        self._whole = whole
        starts = [start + share.rows.start for start, share in zip(whole.bounds, shares, strict=False)]
        self._places = np.arange(bounds[-1]) + np.repeat(np.subtract(starts, bounds[:-1]), np.diff(bounds))

    def order(self, round_number: int) -> Array:
        if self._latest is None or self._latest[0] != round_number:
            self._latest = (round_number, self._whole.order(round_number)[self._places])
        return self._latest[1]


class _GeneratedShares:
    """Each rank asks for whole batches. Asked for shares, a seeded function would give every rank the same ones."""

    def __init__(self, plan: Plan, whole: Batches, division: Division, rank: int) -> None:
        self.bounds, self.example_bytes = whole.bounds, whole.example_bytes
        self.counted = [0] * (len(whole.bounds) - 1)
        self._plan, self._division, self._rank = plan, division, rank

    def feeds(self, round_number: int, start: int, stop: int, dtype: DTypeLike) -> list[dict[str, Array]]:
        feeds = []
        for position in range(start, stop):
            dataset = self._plan.generate(self.bounds[position + 1] - self.bounds[position])
            rows, self.counted[position] = self._division.share(len(dataset), self._rank)
            feeds.append(dataset.feed(np.arange(len(dataset))[rows], dtype))
        return feeds
