"""The engine protocol on libmxnet."""

from __future__ import annotations

import gc
import os
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from netlink.engine.mxnet import processor
from netlink.engine.mxnet.arrays import NDArray
from netlink.engine.mxnet.card_graph import graph_for
from netlink.engine.mxnet.card_trainer import CardTrainer
from netlink.engine.mxnet.cards_trainer import CardsTrainer
from netlink.engine.mxnet.evaluator import MXNetEvaluator
from netlink.engine.mxnet.executor import Shapes, infer_shapes
from netlink.engine.mxnet.library import CPU, GPU, Library
from netlink.engine.mxnet.passes import TrainingPass
from netlink.engine.mxnet.trainer import MXNetTrainer
from netlink.engine.protocol import Feed, Program, Target, TrainingJob
from netlink.errors import EngineError
from netlink.graph import Array, Graph
from netlink.resources import Runtime

# libmxnet reads these once, as it loads.
_SETTINGS = {
    # Operators run in the calling thread, so NumPy can share their memory with no waiting.
    "MXNET_ENGINE_TYPE": "NaiveEngine",
    # oneDNN's subgraph fusion gives wrong outputs on some real models.
    "MXNET_SUBGRAPH_BACKEND": "NONE",
    # Unbounded by default, which leaks when shapes vary.
    "MXNET_MKLDNN_CACHE_NUM": "512",
    # Past this many uses of one array, gradients are added in place, which not every operator supports.
    "MXNET_EXEC_INPLACE_GRAD_SUM_CAP": "1000000",
}
_CARD_SETTINGS = {
    # Python queues the next steps while the card computes.
    "MXNET_ENGINE_TYPE": "ThreadedEnginePerDevice",
    "MXNET_GPU_WORKER_NTHREADS": "1",
    # The engine's thread waits for the card after each run of this many operators.
    "MXNET_EXEC_BULK_EXEC_MAX_NODE_TRAIN": "999",
    # It takes the pinned cuDNN 8.9 for a mismatch.
    "MXNET_CUDNN_LIB_CHECKING": "0",
}


class MXNetBackend:
    card = GPU  # the first of those that the worker sees

    def __init__(self, target: Target, runtime: Runtime) -> None:
        os.environ.update({**_SETTINGS, **_CARD_SETTINGS} if target.gpu else _SETTINGS)
        # The bundled OpenBLAS takes processors newer than itself for SSE-only ones.
        if processor.has("AVX2"):
            os.environ.setdefault("OPENBLAS_CORETYPE", "Haswell")
        self._library = Library(runtime.load(), queued=bool(target.gpu))
        processor.flush_tiny_numbers()
        self._contexts = [self.card._replace(number=number) for number in range(len(target.cards))] or [CPU]
        self._context = self._contexts[0]

    def evaluator(self, program: Program) -> MXNetEvaluator:
        return MXNetEvaluator(self._library, self._context, program)

    def trainer(self, job: TrainingJob) -> MXNetTrainer:
        contexts = [self._contexts[device] for device in job.devices]
        if len(contexts) > 1:
            return CardsTrainer(self._library, contexts, job)
        return (CardTrainer if self._library.queued else MXNetTrainer)(self._library, contexts[0], job)

    def free_cached_memory(self) -> None:
        gc.collect()
        # Freeing an array is queued too. Waiting would raise the failures of arrays that are gone.
        with suppress(EngineError):
            self._library.MXNDArrayWaitAll()
        for context in self._contexts:
            self._library.MXStorageEmptyCache(*context)

    def gradients(self, program: Program, feed: Feed, variables: Sequence[str]) -> tuple[Array, dict[str, Array]]:
        library, context, dtype = self._library, self._context, program.dtype
        values = {**feed, **program.values}
        arrays = {name: NDArray.holding(library, context, array, dtype) for name, array in values.items()}
        gradients = {name: NDArray.holding(library, context, np.zeros(values[name].shape), dtype) for name in variables}
        training_pass = TrainingPass(
            library,
            context,
            graph_for(context, program),
            dtype,
            arrays=arrays,
            gradients=gradients,
            input_shapes={},
            seed=0,
            weight=1,
        )
        training_pass.run(step=0)
        return training_pass.output.read(), {name: array.read() for name, array in gradients.items()}

    def shapes(self, graph: Graph, known: Shapes) -> dict[str, tuple[int, ...]]:
        return infer_shapes(self._library, graph, known)
