"""Recurrent layers, on the engines' fused operator."""

from __future__ import annotations

from typing import ClassVar

import numpy as np

from netlink.data.shapes import Shape
from netlink.graph import Value
from netlink.nets.layer import Arrays, Layer, Misfit
from netlink.nets.operations.sequences import swapped
from netlink.nets.tracing import ArraySpec, Scope, Tensor
from netlink.records import whole


class RecurrentLayer(Layer):
    """Maps a sequence of vectors to that of its states, which start at zero. The arrays have `size` rows for each gate.

    The operator is never told the lengths, which MXNet ignores or refuses: running one way, padding comes too late to
    matter.
    """

    size: int

    extra_options = ("input_weights", "state_weights", "biases")
    takes_varying = True
    mode: ClassVar[str]
    gates: ClassVar[int]

    def __post_init__(self) -> None:
        self.settle(size=whole(f"A {type(self).__name__}'s size", self.size))
        super().__post_init__()

    def output_shape(self, *shapes: Shape) -> Shape:
        if len(shapes[0]) != 2:
            raise Misfit(
                "a sequence of vectors (length x features)",
                "Put an EmbeddingLayer before it for tokens, or give a series of single numbers the shape (length, 1).",
            )
        return (shapes[0][0], self.size)

    def array_specs(self, *shapes: Shape) -> dict[str, ArraySpec]:
        rows, features = self.gates * self.size, shapes[0][1]
        # Kaiming's 2 is meant for a ramp. Here it would make the state grow from step to step.
        return {
            "input_weights": ArraySpec((rows, features), fan_in=features, gain=1),
            "state_weights": ArraySpec((rows, self.size), fan_in=self.size, gain=0.5),
            "biases": ArraySpec((rows,)),
        }

    def lower(self, scope: Scope, arrays: Arrays, *inputs: Tensor) -> Value:
        steps = swapped(scope, inputs[0].value, 3)
        # MXNet joins matrices many times faster than vectors.
        parts = [scope.op("Reshape", array, shape=(-1, self.size)) for array in arrays.values()]
        second_biases = scope.graph.constant(np.zeros((self.gates, self.size), np.float32))
        packed = scope.op("Reshape", scope.op("Concat", *parts, second_biases, dim=0, num_args=4), shape=(-1,))
        column = scope.op("zeros_like", scope.op("slice", steps, begin=(0, 0, 0), end=(1, None, 1)))
        zeros = scope.op("broadcast_axis", column, axis=2, size=self.size)
        states = [zeros] * (2 if self.mode == "lstm" else 1)
        return swapped(
            scope, scope.op("RNN", steps, packed, *states, state_size=self.size, num_layers=1, mode=self.mode), 3
        )


class BasicRecurrentLayer(RecurrentLayer):
    """state = tanh(input_weights @ x + state_weights @ state + biases)

    >>> BasicRecurrentLayer(8).output_shape(("Varying", 3))
    ('Varying', 8)
    """

    mode = "rnn_tanh"
    gates = 1


class GatedRecurrentLayer(RecurrentLayer):
    """A GRU. Its gates are reset, update and memory; the reset gate scales the state after its weights."""

    mode = "gru"
    gates = 3


class LongShortTermMemoryLayer(RecurrentLayer):
    """An LSTM. Its gates are input, forget, memory and output."""

    mode = "lstm"
    gates = 4
