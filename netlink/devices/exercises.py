"""The small nets of the self-test, each as a graph and again in plain NumPy.

The NumPy forms take complex arrays with any leading axes, so that one call gives every derivative exactly.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from netlink.graph import Array, Graph, GraphBuilder, Value

BATCH = 4
STATISTICS = ("mean", "variance")
_EPSILON, _MOMENTUM = 1e-3, 0.9
_UNITS = 3

Arrays = Mapping[str, Array]


class Exercise(NamedTuple):
    operators: frozenset[str]  # a net with none of these can do without it; every net needs one that lists none
    inputs: Mapping[str, tuple[int, ...]]
    arrays: Mapping[str, tuple[int, ...]]
    lower: Callable[[GraphBuilder, Mapping[str, Value]], Value]
    compute: Callable[[Arrays, bool], tuple[Array, Arrays]]  # (variables, in training) to result and new statistics

    def graph(self) -> Graph:
        """Its output is each example's mean squared distance from the input "y"."""
        builder = GraphBuilder()
        variables = {name: builder.variable(name) for name in (*self.inputs, *self.arrays)}
        squares = builder.op("square", builder.op("elemwise_sub", self.lower(builder, variables), variables["y"]))
        return builder.build({"Loss": builder.op("mean", builder.op("Flatten", squares), axis=1)})

    def losses(self, variables: Arrays, training: bool) -> tuple[Array, Arrays]:
        result, statistics = self.compute(variables, training)
        return ((result - variables["y"]) ** 2).mean(tuple(range(-len(self.inputs["y"]), 0))), statistics


def _linear_graph(builder: GraphBuilder, v: Mapping[str, Value]) -> Value:
    hidden = builder.op("FullyConnected", v["x"], v["w1"], v["b1"], num_hidden=6)
    hidden = builder.op("Activation", hidden, act_type="tanh")
    return builder.op("log_softmax", builder.op("FullyConnected", hidden, v["w2"], v["b2"], num_hidden=3), axis=-1)


def _linear(v: Arrays, training: bool) -> tuple[Array, Arrays]:
    scores = _affine(np.tanh(_affine(v["x"], v["w1"], v["b1"])), v["w2"], v["b2"])
    return scores - np.log(np.exp(scores).sum(-1, keepdims=True)), {}


def _affine(x: Array, weights: Array, biases: Array) -> Array:
    return x @ weights.swapaxes(-1, -2) + biases[..., None, :]


def _image_graph(builder: GraphBuilder, v: Mapping[str, Value]) -> Value:
    x = builder.op("Convolution", v["x"], v["w1"], v["b1"], kernel=(2, 2), num_filter=2)
    x = builder.op("Activation", x, act_type="tanh")
    x = builder.op("Convolution", x, v["w2"], kernel=(3, 3), num_filter=2, no_bias=True)
    normalization = [v[name] for name in ("scaling", "shift", *STATISTICS)]
    x = builder.op("BatchNorm", x, *normalization, eps=_EPSILON, momentum=_MOMENTUM, fix_gamma=False)
    x = builder.op("Activation", x, act_type="relu")
    return builder.op("Pooling", x, kernel=(2, 2), stride=(2, 2), pool_type="max")


def _image(v: Arrays, training: bool) -> tuple[Array, Arrays]:
    each = {name: v[name][..., None, :, None, None] for name in ("b1", "scaling", "shift", *STATISTICS)}
    x = _convolved(np.tanh(_convolved(v["x"], v["w1"]) + each["b1"]), v["w2"])
    mean = x.mean((-4, -2, -1), keepdims=True) if training else each["mean"]
    variance = ((x - mean) ** 2).mean((-4, -2, -1), keepdims=True) if training else each["variance"]
    x = (x - mean) / np.sqrt(variance + _EPSILON) * each["scaling"] + each["shift"]
    largest: Array = np.zeros(())
    for part in (x[..., row::2, column::2] for row in range(2) for column in range(2)):
        largest = np.where(part.real > largest.real, part, largest)
    moved = zip(STATISTICS, (mean, variance), strict=True)
    return largest, {name: _MOMENTUM * v[name] + (1 - _MOMENTUM) * now[..., 0, :, 0, 0] for name, now in moved}


def _convolved(x: Array, weights: Array) -> Array:
    windows = sliding_window_view(x, weights.shape[-2:], (-2, -1))  # type: ignore[call-overload, unused-ignore]
    return np.einsum("...nchwij,...fcij->...nfhw", windows, weights)


def _recurrent_graph(builder: GraphBuilder, v: Mapping[str, Value]) -> Value:
    parts = [builder.op("Reshape", v[name], shape=(-1,)) for name in ("wx", "wh", "bx", "bh")]
    packed = builder.op("Concat", *parts, dim=0, num_args=len(parts))
    steps, state, cell = (builder.op("SwapAxis", v[name], dim1=0, dim2=1) for name in ("x", "state", "cell"))
    states = builder.op("RNN", steps, packed, state, cell, state_size=_UNITS, num_layers=1, mode="lstm")
    return builder.op("SwapAxis", states, dim1=0, dim2=1)


def _recurrent(v: Arrays, training: bool) -> tuple[Array, Arrays]:
    state, cell, states = v["state"][:, 0], v["cell"][:, 0], []
    for x in v["x"].swapaxes(0, 1):
        gates = _affine(x, v["wx"], v["bx"]) + _affine(state, v["wh"], v["bh"])
        admit, keep, _, show = np.split(1 / (1 + np.exp(-gates)), 4, -1)
        cell = keep * cell + admit * np.tanh(np.split(gates, 4, -1)[2])
        state = show * np.tanh(cell)
        states.append(state)
    return np.stack(states, -2), {}


EXERCISES = {
    "linear": Exercise(
        frozenset(),
        {"x": (5,), "y": (3,)},
        {"w1": (6, 5), "b1": (6,), "w2": (3, 6), "b2": (3,)},
        _linear_graph,
        _linear,
    ),
    "convolution, pooling and normalization": Exercise(
        frozenset({"Convolution", "Deconvolution", "Pooling", "BatchNorm"}),
        {"x": (2, 7, 7), "y": (2, 2, 2)},
        {"w1": (2, 2, 2, 2), "w2": (2, 2, 3, 3), **dict.fromkeys(("b1", "scaling", "shift", *STATISTICS), (2,))},
        _image_graph,
        _image,
    ),
    "recurrent": Exercise(
        frozenset({"RNN"}),
        {"x": (3, 2), "state": (1, _UNITS), "cell": (1, _UNITS), "y": (3, _UNITS)},
        {"wx": (4 * _UNITS, 2), "wh": (4 * _UNITS, _UNITS), "bx": (4 * _UNITS,), "bh": (4 * _UNITS,)},
        _recurrent_graph,
        _recurrent,
    ),
}
