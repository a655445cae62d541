"""Attention, and the positions that it cannot see by itself."""

from __future__ import annotations

from dataclasses import KW_ONLY
from math import prod

import numpy as np

from netlink.data.shapes import VARYING, Shape
from netlink.graph import Value
from netlink.nets.layer import Arrays, Layer, Misfit, Operation, flag
from netlink.nets.operations.arrays import reshape, with_axis
from netlink.nets.operations.sequences import EXCLUDED, aligned, positions, presence
from netlink.nets.tracing import ArraySpec, Scope, Tensor
from netlink.records import one_of, whole


class AttentionLayer(Operation):
    """For each "Query", the mean of the "Value" elements, weighted by a softmax of its scores against each "Key".

    `scoring` is "Bilinear" (key @ weights @ query) or "Dot". With `multi_head`, the last axis but one of each input
    counts the heads. `mask="Causal"` hides later elements from each query, and `score_rescaling="DimensionSqrt"`
    divides the scores by the root of a key's size. The query may be a single one.

    >>> AttentionLayer().output_shape(("Varying", 8), ("Varying", 5), (3,))
    (5,)
    """

    scoring: str = "Bilinear"
    _: KW_ONLY
    multi_head: bool = False
    mask: str | None = None
    score_rescaling: str | None = None

    def __post_init__(self) -> None:
        self.settle(
            scoring=one_of("scoring", self.scoring, ["Bilinear", "Dot"]),
            multi_head=flag("multi_head", self.multi_head),
            mask=_optional("mask", self.mask, "Causal"),
            score_rescaling=_optional("score_rescaling", self.score_rescaling, "DimensionSqrt"),
        )
        super().__post_init__()

    @property
    def input_ports(self) -> tuple[str, ...]:
        return ("Key", "Value", "Query")

    def array_specs(self, *shapes: Shape) -> dict[str, ArraySpec]:
        key, value, query = shapes
        rank = 2 + self.multi_head
        heads = {shape[-2:-1] for shape in shapes} if self.multi_head else {()}
        if (
            len(key) != rank
            or key[:-1] != value[:-1]
            or len(query) not in (rank - 1, rank)
            or len(heads) > 1
            or VARYING in query[1 - rank :]
        ):
            element = "heads x size" if self.multi_head else "size"
            raise Misfit(f"keys and as many values, each length x {element}, and one query or a sequence of them")
        if self.mask and (len(query) != rank or query[0] != key[0]):
            raise Misfit("as many queries as keys, for a causal mask")
        if self.scoring == "Dot" and key[-1] != query[-1]:
            raise Misfit('keys and queries of one size, for "Dot" scoring')
        shape = (key[-1], query[-1])
        return {"weights": ArraySpec(shape, fan_in=prod(shape), gain=1)} if self.scoring == "Bilinear" else {}

    def lower(self, scope: Scope, arrays: Arrays, *inputs: Tensor) -> Tensor:
        key, value, query = inputs
        shape = (*query.sizes[:-1], value.sizes[-1])
        if arrays:
            query = _projected(scope, query, key.sizes[-1], arrays["weights"])
        if len(query.sizes) < len(key.sizes):
            query = with_axis(scope, query, 0)
        heads, scale = key.sizes[1] if self.multi_head else 1, key.sizes[-1] ** -0.5 if self.score_rescaling else 1
        return reshape(scope, _attend(scope, key, value, query, heads, scale, causal=bool(self.mask)), shape)


class SelfAttentionLayer(Layer):
    """A transformer's attention: `heads` scaled dot products between trained projections of one sequence of vectors.

    `mask="Causal"` lets each element see only itself and those before it.

    >>> SelfAttentionLayer(4, mask="Causal").output_shape(("Varying", 64))
    ('Varying', 64)
    """

    heads: int = 1
    _: KW_ONLY
    mask: str | None = None

    takes_varying = True

    def __post_init__(self) -> None:
        self.settle(heads=whole("heads", self.heads), mask=_optional("mask", self.mask, "Causal"))
        super().__post_init__()

    def output_shape(self, *shapes: Shape) -> Shape:
        if len(shapes[0]) != 2 or shapes[0][1] % self.heads:
            raise Misfit(f"a sequence of vectors whose size can be split among {self.heads} head(s)")
        return shapes[0]

    def array_specs(self, *shapes: Shape) -> dict[str, ArraySpec]:
        size, specs = shapes[0][1], {}
        for role in ("key", "value", "query", "output"):
            specs[f"{role}_weights"] = ArraySpec((size, size), fan_in=size, gain=1)
            if role != "key":  # whose bias would add the same to each score of a query
                specs[f"{role}_biases"] = ArraySpec((size,))
        return specs

    def lower(self, scope: Scope, arrays: Arrays, *inputs: Tensor) -> Tensor:
        size = inputs[0].sizes[1]

        def projected(x: Tensor, role: str) -> Tensor:
            return _projected(scope, x, size, *(array for name, array in arrays.items() if name.startswith(role)))

        key, value, query = (projected(inputs[0], role) for role in ("key", "value", "query"))
        scale = (size // self.heads) ** -0.5
        return projected(_attend(scope, key, value, query, self.heads, scale, causal=bool(self.mask)), "output")


class PositionEmbeddingLayer(Layer):
    """Add to each vector of a sequence one that tells its position.

    With `max_length` these are trained, and a longer sequence is an error. Without, they are sines and cosines.
    """

    max_length: int | None = None

    takes_varying = True

    def __post_init__(self) -> None:
        if self.max_length is not None:
            self.settle(max_length=whole("max_length", self.max_length))
        super().__post_init__()

    def output_shape(self, *shapes: Shape) -> Shape:
        if len(shapes[0]) != 2:
            raise Misfit("a sequence of vectors (length x features)")
        if self.max_length and shapes[0][0] != VARYING and shapes[0][0] > self.max_length:
            raise Misfit(f"a sequence of at most {self.max_length} elements")
        return shapes[0]

    def array_specs(self, *shapes: Shape) -> dict[str, ArraySpec]:
        size = shapes[0][1]
        return {"weights": ArraySpec((self.max_length, size), fan_in=size)} if self.max_length else {}

    def lower(self, scope: Scope, arrays: Arrays, *inputs: Tensor) -> Value:
        (x,) = inputs
        size, steps, most = x.sizes[1], positions(scope, x), self.max_length
        if most is None:
            features = np.arange(size)
            rates = scope.graph.constant(10000.0 ** (-(features - features % 2) / size))
            angles = scope.op("broadcast_mul", scope.op("expand_dims", steps, axis=1), rates)
            vectors = scope.op("sin", scope.op("broadcast_add", angles, scope.graph.constant(features % 2 * np.pi / 2)))
        else:
            vectors = scope.op("take", arrays["weights"], steps, axis=0, mode="clip")
            if x.lengths is not None:
                scope.require(
                    x.lengths,
                    holds=lambda lengths: lengths <= most,
                    fault=lambda length: f"takes at most {most} elements, its max_length, but gets {length:.0f}.",
                )
        return scope.op("broadcast_add", x.value, scope.op("expand_dims", vectors, axis=0))


def _attend(
    scope: Scope, key: Tensor, value: Tensor, query: Tensor, heads: int, scale: float, *, causal: bool
) -> Tensor:
    """Each input's elements are split among the heads, whose results are joined again."""
    query, key, value = aligned(scope, [query, key, value]) if causal else [query, *aligned(scope, [key, value])]
    keys, values, queries = (
        scope.op("transpose", scope.op("Reshape", x.value, shape=(0, 0, heads, -1)), axes=(0, 2, 1, 3))
        for x in (key, value, query)
    )
    queries = scope.op("_mul_scalar", queries, scalar=scale) if scale != 1 else queries
    scores, hidden = scope.op("batch_dot", queries, keys, transpose_b=True), None
    if causal:  # which hides the padding too, since that comes last
        row, column = (scope.op("Reshape", positions(scope, key), shape=s) for s in ((1, 1, 1, -1), (1, 1, -1, 1)))
        hidden = scope.op("broadcast_greater", row, column)
    elif key.lengths is not None:
        hidden = scope.op("Reshape", scope.op("logical_not", presence(scope, key)), shape=(0, 1, 1, -1))
    if hidden is not None:
        scores = scope.op("broadcast_add", scores, scope.op("_mul_scalar", hidden, scalar=EXCLUDED))
    mixed = scope.op("batch_dot", scope.op("softmax", scores, axis=-1), values)
    joined = scope.op("Reshape", scope.op("transpose", mixed, axes=(0, 2, 1, 3)), shape=(0, 0, -1))
    return Tensor(joined, (query.sizes[0], prod(value.sizes[1:])), query.lengths)


def _projected(scope: Scope, x: Tensor, size: int, *arrays: Value) -> Tensor:
    value = scope.op("FullyConnected", x.value, *arrays, num_hidden=size, no_bias=len(arrays) == 1, flatten=False)
    return x._replace(value=value, shape=(*x.sizes[:-1], size))


def _optional(name: str, given: object, word: str) -> str | None:
    return None if given is None else one_of(name, given, [word])
