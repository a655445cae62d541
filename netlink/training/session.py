"""A trainer in a worker, and the pace at which it is fed."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from netlink.data.batches import Batches, ShuffledBatches
from netlink.engine import Feed, Rows, TrainerState, TrainingJob, Worker
from netlink.engine.shares import batch_sizes
from netlink.graph import Array
from netlink.training.team import ALONE, Team

_BYTES_PER_MESSAGE = 8 << 20
_BYTES_PER_MESSAGE_TO_A_CARD = 64 << 20  # it waits between messages, but not between their batches

Chunk = Rows | Sequence[Feed]


class Session:
    """The worker holds the examples if they fit. Else the next batches are made while it trains on the present ones."""

    # Long enough that a message costs nothing, short enough for a lively bar, Ctrl-C and a time goal.
    _seconds_per_message = 0.1

    def __init__(
        self, worker: Worker, job: TrainingJob, batches: Batches, *, may_hold: bool = True, team: Team = ALONE
    ) -> None:
        self.team = team
        self.devices = len(job.devices)
        self.batches = batches
        self.worker = worker
        self.held_bytes = 0
        self.latest: Chunk | None = None  # the batches that were sent last
        self._dtype = job.program.dtype
        self._handle = worker.create("trainer", job)
        self._held: ShuffledBatches | None = None
        self._pace = 1
        self._ahead: Chunk | None = None
        most = _BYTES_PER_MESSAGE_TO_A_CARD if worker.target.gpu else _BYTES_PER_MESSAGE
        self._most_streamed = min(team.gathered(max(1, int(most // (batches.example_bytes * batches.bounds[1])))))
        if may_hold and isinstance(batches, ShuffledBatches) and batches.dataset.lengths is None:
            size = len(batches.dataset) * batches.dataset.example_bytes
            if all(team.gathered(bool(size <= self.call("capacity")))):
                self._held, self.held_bytes = batches, size
                self._hold()

    def call(self, method: str, *arguments: object) -> Any:
        """Call a method of the `Trainer` protocol."""
        return self.worker.call(self._handle, method, *arguments)

    def restart(self, job: TrainingJob) -> None:
        """Go on with a new trainer."""
        self.worker.release(self._handle)
        self._handle = self.worker.create("trainer", job)
        self._hold()

    def feed(self, chunk: Chunk, position: int) -> Feed:
        """One batch of a chunk."""
        if not isinstance(chunk, Rows):
            return chunk[position]
        assert self._held is not None
        return self._held.dataset.feed(chunk.order[chunk.bounds[position] : chunk.bounds[position + 1]], self._dtype)

    def next_chunk(self, round_number: int, position: int) -> Chunk:
        """Some batches from `position` on, within that round. They must go to `run` next."""
        chunk, self._ahead = self._ahead, None
        return chunk or self._chunk(round_number, position)

    def run(self, chunk: Chunk, round_number: int, position: int, step: int, rates: Array) -> Array:
        """Train on a chunk, and return the loss of each batch."""
        started = time.perf_counter()
        self.latest = chunk
        self.worker.send(self._handle, "run", chunk, step, rates, *self._more_arguments(position, len(chunk)))
        try:
            if self._held is None and position + len(chunk) < len(self.batches.bounds) - 1:
                self._ahead = self._chunk(round_number, position + len(chunk))
        finally:
            losses = self.worker.receive()
        fitting = int(len(chunk) * self._seconds_per_message / max(time.perf_counter() - started, 1e-6))
        self._pace = self.team.led(max(1, min(fitting, 8 * self._pace)))
        return losses

    def sizes(self, chunk: Chunk) -> list[int]:
        """How many examples each batch had, of the chunk that has just run."""
        return batch_sizes(chunk)

    def arrays(self) -> dict[str, Array]:
        return self.call("arrays")

    def state(self) -> TrainerState:
        return self.call("state")

    def close(self) -> None:
        if self.worker.sound:
            self.worker.release(self._handle)
            if self.worker.target.gpu:
                self.worker.free_card()

    def _more_arguments(self, position: int, count: int) -> tuple[Array, ...]:
        return ()

    def _hold(self) -> None:
        if self._held:
            dataset = self._held.dataset
            self.call("hold", dataset.feed(np.arange(len(dataset)), self._dtype))

    def _chunk(self, round_number: int, position: int) -> Chunk:
        bounds = self.batches.bounds
        count = min(self._pace, len(bounds) - 1 - position)
        if self._held is None:
            count = min(count, self._most_streamed)
            return self.batches.feeds(round_number, position, position + count, self._dtype)
        part = bounds[position : position + count + 1]
        return Rows(self._held.order(round_number)[part[0] : part[-1]], [bound - part[0] for bound in part])
