"""Evaluation on MXNet."""

from __future__ import annotations

from dataclasses import replace
from math import prod
from typing import NamedTuple

from netlink.engine.mxnet.arrays import NDArray
from netlink.engine.mxnet.card_graph import graph_for
from netlink.engine.mxnet.executor import Bindings, Executor, Shapes, infer_shapes
from netlink.engine.mxnet.fusion import fused_json, streamlined
from netlink.engine.mxnet.library import CPU, Context, Library
from netlink.engine.mxnet.small import with_light_operators
from netlink.engine.mxnet.tuning import for_evaluation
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
        self._graph = program.graph
        self._is_onednn = is_onednn
        self._inputs = program.inputs
        self._arrays = {
            name: NDArray.holding(library, context, array, self._dtype) for name, array in program.values.items()
        }
        self._bindings: Bindings[_Binding] = Bindings()

    def evaluate(self, feed: Feed) -> list[Array]:
        executor, inputs = self._bindings.get({name: feed[name].shape for name in self._inputs}, self._bind)
        for name, array in inputs.items():
            array.fill(feed[name])
        executor.forward(training=False)
        return [output.read() for output in executor.outputs]

    def _bind(self, shapes: Shapes, latest: _Binding | None) -> _Binding:
        library, context = self._library, self._context
        arrays = {name: array.shape for name, array in self._arrays.items()}
        inferred = infer_shapes(library, self._graph, {**shapes, **arrays})
        sizes = {name: prod(shape) for name, shape in arrays.items()}
        symbol = fused_json(with_light_operators(self._graph, inferred), sizes) if self._is_onednn else self._graph
        inputs = {name: NDArray.empty(library, context, shape, self._dtype) for name, shape in shapes.items()}
        sharing = latest.executor if latest else None
        return _Binding(Executor(library, context, symbol, {**self._arrays, **inputs}, {}, sharing), inputs)
