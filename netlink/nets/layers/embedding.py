"""Layers that turn indices, which count from 0, into vectors."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from netlink.data.shapes import Shape
from netlink.errors import OptionError, ShapeError
from netlink.graph import Value
from netlink.nets.layer import Arrays, Layer
from netlink.nets.operations.indices import MOST_INDICES, looked_up, origin
from netlink.nets.tracing import ArraySpec, Scope, Tensor
from netlink.records import whole


class IndexLayer(Layer):
    """Its field `count`, the number of different indices, may be left to the net's encoder."""

    takes_varying = True

    def __post_init__(self) -> None:
        if (count := self.options()["count"]) is not None:
            self.settle(count=whole(f"The count of a {type(self).__name__}", count))
            if count > MOST_INDICES:
                raise OptionError(f"A {type(self).__name__} takes up to {MOST_INDICES:,} indices, not {count:,}.")
        super().__post_init__()

    def apply(self, scope: Scope, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        (x,) = inputs.values()
        subject = scope.subject[0].upper() + scope.subject[1:]
        encoder = scope.trace.encoded.get(origin(scope, x.value))
        produced = getattr(encoder, "count", None)
        count = self.options()["count"] or len(self.values.get("weights", ())) or produced
        if count and produced and produced > count:
            raise ShapeError(f"{subject} takes {count:,} different indices, but the encoder gives {produced:,}.")
        if count or x.shape is None:
            return Layer.apply(self.changed(count=count, input=None, output=None), scope, inputs)
        scope.trace.pending.append(
            f"{subject} has no count: its encoder has no vocabulary until the net is trained."
            if hasattr(encoder, "count")
            else f"{subject} needs count=, the number of different indices, or an encoder that gives indices."
        )
        shape = self.output_shape(x.shape)
        return {"Output": Tensor(scope.op("pending"), None if None in shape else shape, x.lengths, scope.who)}


class EmbeddingLayer(IndexLayer):
    """Replace each index by a trained vector of `size` numbers. Weights are (count, size).

    >>> EmbeddingLayer(16, 1000).output_shape(("Varying",))
    ('Varying', 16)
    """

    size: int
    count: int | None = None

    extra_options = ("weights",)

    def __post_init__(self) -> None:
        self.settle(size=whole("An EmbeddingLayer's size", self.size))
        super().__post_init__()

    def output_shape(self, *shapes: Shape) -> Shape:
        return (*shapes[0], self.size)

    def array_specs(self, *shapes: Shape) -> dict[str, ArraySpec]:
        assert self.count is not None
        return {"weights": ArraySpec((self.count, self.size), fan_in=self.size)}

    def lower(self, scope: Scope, arrays: Arrays, *inputs: Tensor) -> Value:
        assert self.count is not None
        (x,) = inputs
        vectors = scope.op("Embedding", x.value, arrays["weights"], input_dim=self.count, output_dim=self.size)
        return looked_up(scope, vectors, x, self.count, new_axis=True)


class UnitVectorLayer(IndexLayer):
    """Replace each index by `count` numbers, which are 1 at that index and 0 elsewhere."""

    count: int | None = None

    def output_shape(self, *shapes: Shape) -> Shape:
        return (*shapes[0], self.count)

    def lower(self, scope: Scope, arrays: Arrays, *inputs: Tensor) -> Value:
        assert self.count is not None
        (x,) = inputs
        # Unlike one_hot, this follows the working precision.
        choices = scope.graph.constant(np.arange(self.count, dtype=np.float32))
        vectors = scope.op("broadcast_equal", scope.op("expand_dims", x.value, axis=-1), choices)
        return looked_up(scope, vectors, x, self.count, new_axis=True)
