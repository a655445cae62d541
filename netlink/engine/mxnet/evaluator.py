"""Evaluation on MXNet."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from math import prod
from typing import NamedTuple

from netlink.engine.cores import thread_count
from netlink.engine.mxnet.arrays import NDArray
from netlink.engine.mxnet.card_graph import graph_for
from netlink.engine.mxnet.executor import Bindings, Executor, Shapes, infer_shapes
from netlink.engine.mxnet.fusion import fused_json, streamlined, with_ramps_in_norms
from netlink.engine.mxnet.library import CPU, Context, Library
from netlink.engine.mxnet.small import with_light_operators
from netlink.engine.mxnet.tuning import for_evaluation
from netlink.engine.mxnet.winograd import in_tiles, mixed_kernels
from netlink.engine.protocol import Feed, Program
from netlink.graph import Array


class _Binding(NamedTuple):
    executor: Executor
    inputs: dict[str, NDArray]


class MXNetEvaluator:
    """Has arrays of its own, which never change: MXNet reorders them in place, and caches those of an RNN."""

    def __init__(self, library: Library, context: Context, program: Program) -> None:
        program = for_evaluation(program)
        graph = graph_for(context, program, training=False)
        is_onednn = context.kind == CPU.kind and program.precision != "Real64"
        program = replace(program, graph=streamlined(graph, program.arrays) if is_onednn else graph)
        self._library = library
        self._context = context
        self._dtype = program.dtype
        self._graph = replace(program.graph, constants={})  # they are among the arrays, and may be large
        self._is_onednn = is_onednn
        self._inputs = program.inputs
        self._arrays = self._held(program.values)
        self._kernels: dict[str, dict[str, NDArray]] = {}
        self._bindings: Bindings[_Binding] = Bindings()

    def evaluate(self, feed: Feed) -> list[Array]:
        executor, inputs = self._bindings.get({name: feed[name].shape for name in self._inputs}, self._bind)
        for name, array in inputs.items():
            array.fill(feed[name])
        executor.forward(training=False)
        return [output.read() for output in executor.outputs]

    def _bind(self, shapes: Shapes, latest: _Binding | None) -> _Binding:
        library, context = self._library, self._context
        known = {**shapes, **{name: array.shape for name, array in self._arrays.items()}}
        inferred = infer_shapes(library, self._graph, known)
        symbol, arrays = self._for_onednn(inferred) if self._is_onednn else (self._graph, self._arrays)
        inputs = {name: NDArray.empty(library, context, shape, self._dtype) for name, shape in shapes.items()}
        sharing = latest.executor if latest else None
        return _Binding(Executor(library, context, symbol, {**arrays, **inputs}, {}, sharing), inputs)

    def _for_onednn(self, shapes: Shapes) -> tuple[str, dict[str, NDArray]]:
        graph = in_tiles(self._graph, shapes, thread_count(), self._mix_kernels)
        graph = with_light_operators(with_ramps_in_norms(graph, shapes), shapes)
        arrays = {**self._arrays, **self._held(graph.constants)}
        # The mixed kernels are left out of the fusion, which would copy them for each binding.
        symbol = fused_json(graph, {name: prod(array.shape) for name, array in arrays.items()})
        return symbol, {**arrays, **dict(item for kernels in self._kernels.values() for item in kernels.items())}

    def _mix_kernels(self, weights: str) -> list[str]:
        if weights in self._arrays and weights not in self._kernels:
            kernels = mixed_kernels(self._arrays[weights].read())
            self._kernels[weights] = self._held({f"{weights}:mixed{at}": each for at, each in enumerate(kernels)})
        return list(self._kernels.get(weights, ()))

    def _held(self, arrays: Mapping[str, Array]) -> dict[str, NDArray]:
        library, context = self._library, self._context
        return {name: NDArray.holding(library, context, array, self._dtype) for name, array in arrays.items()}
