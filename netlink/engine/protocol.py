"""What crosses the boundary to a worker, and what an engine must offer there."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from netlink.errors import EngineError
from netlink.graph import Array, Graph

Precision = Literal["Real32", "Real64", "Mixed"]

Feed = Mapping[str, Array]
"""A batch: an array for each input variable, batch axis first, of any real dtype. The engine casts it."""


HOST_CAPACITY = 64 << 20
"""Bytes of examples that a trainer on the CPU holds. More are streamed, so that large data is in memory once."""


class Target(NamedTuple):
    """Which engine a worker loads, and where it computes."""

    engine: str = "mxnet"
    paclet: str | None = "mxnet-cpu"
    gpu: str | None = None  # a card's UUID, or several with commas between; the worker sees no other card
    settings: tuple[tuple[str, str], ...] = ()  # more environment variables for the worker

    @property
    def cards(self) -> list[str]:
        return self.gpu.split(",") if self.gpu else []


class Meeting(NamedTuple):
    """Where a worker of the bridge finds those that it trains with: in a `file`, or at `host` and `port`."""

    rank: int
    size: int
    one_machine: bool
    file: str = ""
    host: str = ""
    port: int = 0
    launcher_has_store: bool = False  # else rank 0 listens at that port
    silence: float = 0.0  # seconds after which a rank counts as dead; with 0, the caller watches the workers
    patience: float = 1800.0  # seconds to wait for a rank that has not come yet, or is alive but busy


class RankLost(EngineError):
    """Another rank of the job has failed."""

    MARK = "netlink lost a rank:"  # in the last output of a worker that ended for that reason


@dataclass(frozen=True, eq=False)
class Program:
    """A graph with the arrays of its net. Its other variables, constants aside, are its inputs."""

    graph: Graph
    arrays: Mapping[str, Array]
    precision: Precision = "Real32"

    @property
    def dtype(self) -> type[np.float32 | np.float64]:
        return np.float64 if self.precision == "Real64" else np.float32

    @property
    def values(self) -> dict[str, Array]:
        """The arrays and constants that the graph reads."""
        known = {**self.arrays, **self.graph.constants}
        return {name: known[name] for name in self.graph.variables if name in known}

    @property
    def inputs(self) -> list[str]:
        values = self.values
        return [name for name in self.graph.variables if name not in values]


@dataclass(frozen=True)
class UpdateRule:
    """How a gradient moves an array `w`. With `g = clip(gradient) + l2 * w`, moments from 0 and steps `t` from 1:

    adam     m = momentum m + (1 - momentum) g;  v = decay v + (1 - decay) g²
             w -= rate * (m / (1 - momentum^t)) / (sqrt(v / (1 - decay^t)) + epsilon)
    sgd      m = momentum m - rate g;  w += m
    rmsprop  v = decay v + (1 - decay) g²;  w -= rate g / sqrt(v + epsilon)
    signsgd  m = momentum m - (1 - momentum) g;  w += rate sign(m)

    `w` is then clipped. Both clippings are elementwise, to plus or minus the bound.
    """

    kind: Literal["adam", "sgd", "rmsprop", "signsgd"]
    momentum: float = 0.0
    decay: float = 0.0
    epsilon: float = 0.0
    l2: float = 0.0
    gradient_clipping: float | None = None
    weight_clipping: float | None = None

    @property
    def moment_count(self) -> int:
        return 2 if self.kind == "adam" else 1


@dataclass(frozen=True)
class TrainerState:
    """All that training changes. It means the same on every engine and device."""

    arrays: Mapping[str, Array]
    moments: Mapping[str, tuple[Array, ...]] = field(default_factory=dict)  # per trained array; zeros when absent


@dataclass(frozen=True)
class TrainingJob:
    """Lower the batch mean of the program's one output, which is a loss for each example, of shape (batch,)."""

    program: Program
    rule: UpdateRule
    multipliers: Mapping[str, float]  # of the rate, for each array to train; the others get no gradient
    seed: int
    moments: Mapping[str, tuple[Array, ...]] = field(default_factory=dict)
    devices: tuple[int, ...] = (0,)  # one of the worker's cards; or all its cards or ranks, which share each batch


@dataclass(frozen=True)
class Rows:
    """Batches of the examples that a trainer holds: batch `i` is `order[bounds[i]:bounds[i + 1]]`."""

    order: Array
    bounds: Sequence[int]

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __iter__(self) -> Iterator[Array]:
        return (self.order[start:stop] for start, stop in pairwise(self.bounds))


@dataclass(frozen=True)
class Block(Sequence[Feed]):
    """Batches that lie end to end, which cross to a worker far quicker than each by itself."""

    examples: Feed
    bounds: Sequence[int]

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, position: Any) -> Any:
        position = range(len(self))[position]
        start, stop = self.bounds[position], self.bounds[position + 1]
        return {name: column[start:stop] for name, column in self.examples.items()}

    def outputs(self, evaluate: Callable[[Feed], list[Array]]) -> list[Array]:
        """Evaluate each batch, and join the results."""
        return [np.concatenate(parts) for parts in zip(*map(evaluate, self), strict=True)]


class Trainer(Protocol):
    """One training run. Batches may differ in size and shape; none is ever padded."""

    def capacity(self) -> int:
        """How many bytes of examples are worth holding."""

    def hold(self, examples: Feed) -> None:
        """Keep all the examples beside the engine, in their own dtypes, for `Rows` to point into."""

    def run(self, batches: Rows | Sequence[Feed], step: int, rates: Array) -> Array:
        """Take a step for each batch, at its rate, and return each batch's mean loss from before its update.

        `step` steps came before. Random operators depend on the seed and the step alone, so results do not depend
        on how steps are divided among calls or workers.
        """

    def arrays(self) -> dict[str, Array]:
        """Copy out the trained arrays and the moving statistics."""

    def state(self) -> TrainerState:
        """Copy out those arrays, with their moments."""


class Evaluator(Protocol):
    def evaluate(self, feed: Feed) -> list[Array]:
        """Return the graph's outputs, in order, with no dropout and with the moving statistics."""


class Backend(Protocol):
    """An engine inside its worker. It is made as `Backend(target, runtime)`."""

    def evaluator(self, program: Program) -> Evaluator: ...

    def trainer(self, job: TrainingJob) -> Trainer: ...

    def free_cached_memory(self) -> None:
        """Give the card back what released trainers and evaluators had. Only a GPU's worker is asked."""

    def gradients(self, program: Program, feed: Feed, variables: Sequence[str]) -> tuple[Array, dict[str, Array]]:
        """Return the one output in training mode (seed 0, step 0), and its sum's gradient for each of `variables`."""

    def shapes(self, graph: Graph, known: Mapping[str, tuple[int, ...]]) -> dict[str, tuple[int, ...]]:
        """Return the shape of each node's first output, by name, given those of the inputs and arrays.

        Shapes include the batch axis. Raises ShapeError where they do not fit.
        """
