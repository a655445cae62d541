"""A trainer in a worker, and the pace at which it is fed."""

from __future__ import annotations

import time
from collections.abc import Sequence

import numpy as np

from netlink.data.batches import Batches, ShuffledBatches
from netlink.engine import Feed, Rows, TrainerState, TrainingJob, Worker
from netlink.graph import Array

# Long enough that a message costs nothing, short enough for a lively bar, Ctrl-C and a time goal.
_SECONDS_PER_MESSAGE = 0.1
_BYTES_PER_MESSAGE = 8 << 20

Chunk = Rows | Sequence[Feed]


class Session:
    """The worker holds the examples if they fit. Else the next batches are made while it trains on the present ones."""

    def __init__(self, worker: Worker, job: TrainingJob, batches: Batches) -> None:
        self.batches = batches
        self._worker = worker
        self._dtype = job.program.dtype
        self._handle = worker.create("trainer", job)
        self._held: ShuffledBatches | None = None
        self._pace = 1
        self._ahead: Chunk | None = None
        if isinstance(batches, ShuffledBatches) and batches.dataset.lengths is None:
            dataset = batches.dataset
            if len(dataset) * dataset.example_bytes <= worker.call(self._handle, "capacity"):
                worker.call(self._handle, "hold", dataset.feed(np.arange(len(dataset)), self._dtype))
                self._held = batches

    def next_chunk(self, round_number: int, position: int) -> Chunk:
        """Some batches from `position` on, within that round. They must go to `run` next."""
        chunk, self._ahead = self._ahead, None
        return chunk or self._chunk(round_number, position)

    def run(self, chunk: Chunk, round_number: int, position: int, step: int, rates: Array) -> Array:
        """Train on a chunk, and return the loss of each batch."""
        started = time.perf_counter()
        self._worker.send(self._handle, "run", chunk, step, rates)
        try:
            if self._held is None and position + len(chunk) < len(self.batches.bounds) - 1:
                self._ahead = self._chunk(round_number, position + len(chunk))
        finally:
            losses = self._worker.receive()
        fitting = int(len(chunk) * _SECONDS_PER_MESSAGE / max(time.perf_counter() - started, 1e-6))
        self._pace = max(1, min(fitting, 8 * self._pace))
        return losses

    def arrays(self) -> dict[str, Array]:
        return self._worker.call(self._handle, "arrays")

    def state(self) -> TrainerState:
        return self._worker.call(self._handle, "state")

    def close(self) -> None:
        if self._worker.sound:
            self._worker.release(self._handle)

    def _chunk(self, round_number: int, position: int) -> Chunk:
        bounds = self.batches.bounds
        count = min(self._pace, len(bounds) - 1 - position)
        if self._held is None:
            count = min(count, max(1, _BYTES_PER_MESSAGE // (self.batches.example_bytes * bounds[1])))
            return self.batches.feeds(round_number, position, position + count, self._dtype)
        part = bounds[position : position + count + 1]
        return Rows(self._held.order(round_number)[part[0] : part[-1]], [bound - part[0] for bound in part])


def batch_sizes(chunk: Chunk) -> list[int]:
    if isinstance(chunk, Rows):
        return np.diff(chunk.bounds).tolist()
    return [len(next(iter(feed.values()))) for feed in chunk]
