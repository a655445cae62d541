"""The forward and backward pass of training, for one shape of batch."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from netlink.engine.mxnet.arrays import NDArray
from netlink.engine.mxnet.executor import Executor, Shapes, infer_shapes, separate_memory
from netlink.engine.mxnet.library import CPU, Context, Library
from netlink.engine.mxnet.queue import Inlet
from netlink.engine.mxnet.small import with_light_operators
from netlink.engine.noise import Noise
from netlink.graph import Array, Graph, GraphBuilder, Node, Value, rewrite
from netlink.graph.rewrites import with_right_gradients

_JOINT_GRADIENTS = {"FullyConnected", "Convolution", "Deconvolution", "BatchNorm"}


class TrainingPass:
    """Fill `inputs`, then `run`: it writes `output`, and the gradients of `weight` times the output's sum."""

    def __init__(
        self,
        library: Library,
        context: Context,
        graph: Graph,
        dtype: DTypeLike,
        *,
        arrays: Mapping[str, NDArray],
        gradients: Mapping[str, NDArray],
        input_shapes: Shapes,
        seed: int,
        weight: float,
        sharing: TrainingPass | None = None,
    ) -> None:
        self._empty = partial(NDArray.empty, library, context, dtype=dtype)
        self._seed = seed
        self._weight, self._scale = weight, 1.0
        self._shapes = infer_shapes(library, graph, {**input_shapes, **{n: a.shape for n, a in arrays.items()}})
        self._noise: dict[str, NDArray] = {}
        self._draws: list[Callable[[int], None]] = []
        graph = with_right_gradients(rewrite(graph, self._noise_as_input))
        if not library.queued:
            graph = with_light_operators(graph, self._shapes)
        self.inputs = {name: self._empty(shape) for name, shape in input_shapes.items()}
        self.inlets = {name: Inlet(a).put if library.queued else a.fill for name, a in self.inputs.items()}
        variables = {**arrays, **self.inputs, **self._noise}
        gradients = {**{name: self._empty(variables[name].shape) for name in _siblings(graph, gradients)}, **gradients}
        bind = partial(Executor, library, context, graph, variables, gradients, sharing._executor if sharing else None)
        self._executor: Executor = bind()
        if context.kind == CPU.kind and self._executor.has_zero_gradients():
            # MXNet makes those zeros like the value, whose memory may by then hold a blocked array of another size.
            with separate_memory():
                self._executor = bind()
        (self.output,) = self._executor.outputs
        self._output_gradient = NDArray.holding(library, context, np.full(self.output.shape, weight), dtype)

    def run(self, step: int) -> None:
        for draw in self._draws:
            draw(step)
        self._executor.forward(training=True)
        self._executor.backward(self._output_gradient)

    def scale_gradients(self, scale: float) -> None:
        if scale != self._scale:
            self._scale = scale
            self._output_gradient.write(np.full(self.output.shape, self._weight * scale))

    def _noise_as_input(self, builder: GraphBuilder, node: Node, _: int) -> Value | None:
        if node.op not in ("Dropout", "_random_uniform_like"):
            return None
        shared_axes = node.get("axes", ())
        shape = tuple(1 if axis in shared_axes else size for axis, size in enumerate(self._shapes[node.name]))
        name = f"{node.name}:noise"
        noise, array = Noise(self._seed, node.name), self._noise.setdefault(name, self._empty(shape))
        out: Array = np.empty(shape, array.dtype) if array.library.queued else array.host
        if node.op == "Dropout":
            self._draws.append(partial(noise.dropout_mask, probability=node.get("p", 0.5), out=out))
            value = builder.op("broadcast_mul" if shared_axes else "elemwise_mul", *node.inputs, builder.variable(name))
        else:
            self._draws.append(partial(noise.uniform, out=out))
            value = builder.variable(name)
        if array.library.queued:
            # MXNet's own generator cannot be set to a step, so a GPU is sent the numbers that the CPU would use.
            inlet = Inlet(array)
            self._draws.append(lambda _: inlet.put(out))
        return value


def _siblings(graph: Graph, wanted: Mapping[str, NDArray]) -> set[str]:
    """The other arrays of layers with a wanted one: oneDNN leaves a bias's gradient at 0 if its weights get none."""
    found = set()
    for node in graph.nodes:
        names = {graph.nodes[value.node].name for value in node.inputs[1:]}
        # Moving statistics are updated in the backward pass, so a normalization that keeps them must have one.
        keeps_statistics = node.op == "BatchNorm" and not node.get("use_global_stats")
        if keeps_statistics or (node.op in _JOINT_GRADIENTS and not names.isdisjoint(wanted)):
            found |= names
    return found.intersection(graph.variables) - graph.statistics - wanted.keys()
