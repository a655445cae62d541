"""Training on several GPUs. The first holds the run's state; the others only add their gradients to its own."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from ctypes import c_int, c_void_p
from dataclasses import replace

from netlink.engine.mxnet.arrays import NDArray
from netlink.engine.mxnet.card_trainer import CardTrainer
from netlink.engine.mxnet.library import Context, Library, handles, integers
from netlink.engine.protocol import Feed, Rows, TrainingJob
from netlink.engine.shares import Division, job_for


class CardsTrainer(CardTrainer):
    def __init__(self, library: Library, contexts: Sequence[Context], job: TrainingJob) -> None:
        super().__init__(library, contexts[0], job)
        self._division = Division.of(job.program.graph, len(contexts))
        self._helpers = [_Helper(library, contexts[k], job_for(job, k)) for k in range(1, len(contexts))]
        names, helpers = list(job.multipliers), self._helpers
        self._spread_arrays = _Exchange(
            [[self._arrays[name]] for name in names], [[helper._arrays[name] for helper in helpers] for name in names]
        )
        self._add_gradients = _Exchange(
            [[card._gradients[name] for card in (self, *helpers)] for name in names],
            [[self._gradients[name]] for name in names],
        )

    def capacity(self) -> int:
        return min(super().capacity(), *(helper.capacity() for helper in self._helpers))

    def hold(self, examples: Feed) -> None:
        super().hold(examples)
        for helper in self._helpers:
            helper.hold(examples)

    def _backward(self, batches: Rows | Sequence[Feed], step: int) -> Iterator[list[tuple[NDArray, float]]]:
        parts = [self._division.part(batches, device) for device in range(self._division.devices)]
        cards: list[CardTrainer] = [self, *self._helpers]
        passes = [card._filled(part) for card, (part, _) in zip(cards, parts, strict=True)]
        for position, each in enumerate(zip(*passes, strict=True)):
            weighted = [(one, float(weights[position])) for one, (_, weights) in zip(each, parts, strict=True)]
            self._fence()
            self._spread_arrays()
            for training_pass, weight in weighted:
                training_pass.scale_gradients(weight * (self._scaler.scale if self._scaler else 1))
                training_pass.run(step + position)
            self._add_gradients()
            yield [(training_pass.output, weight) for training_pass, weight in weighted]


class _Helper(CardTrainer):
    def __init__(self, library: Library, context: Context, job: TrainingJob) -> None:
        super().__init__(library, context, replace(job, multipliers={}, moments={}))
        arrays = job.program.arrays
        self._gradients = {
            name: NDArray.holding(library, context, 0 * arrays[name], self._dtype) for name in job.multipliers
        }


class _Exchange:
    """A call queues, for each key of a kvstore, the sum of its sources and a copy of that to its destinations."""

    def __init__(self, sources: Sequence[Sequence[NDArray]], destinations: Sequence[Sequence[NDArray]]) -> None:
        self._library = library = sources[0][0].library
        self._store = c_void_p()
        # It adds on the cards, spreads the keys among them, and copies from card to card where they allow that.
        self._store = library.handle(library.MXKVStoreCreate, b"device")
        library.MXKVStoreInit(self._store, *_keyed([arrays[:1] for arrays in sources]))
        self._pushed, self._pulled = _keyed(sources), _keyed(destinations)

    def __call__(self) -> None:
        self._library.MXKVStorePush(self._store, *self._pushed, 0)
        self._library.MXKVStorePull(self._store, *self._pulled, 0)

    def __del__(self) -> None:
        self._library.MXKVStoreFree(self._store)


def _keyed(arrays: Sequence[Sequence[NDArray]]) -> tuple[object, ...]:
    keys = [key for key, each in enumerate(arrays) for _ in each]
    return len(keys), integers(c_int, keys), handles([array.handle for each in arrays for array in each])
