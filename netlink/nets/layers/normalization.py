"""Layers that normalize."""

from __future__ import annotations

from dataclasses import KW_ONLY
from math import inf
from typing import Any

from netlink.data.shapes import VARYING, Shape, fixed_size
from netlink.graph import Value
from netlink.nets.layer import Arrays, Layer, Misfit, Operation, as_axes, engine_axes, engine_axis, flag
from netlink.nets.operations.arithmetic import binary, reduced, unary
from netlink.nets.operations.arrays import common
from netlink.nets.operations.sequences import EXCLUDED, as_rows, filled, from_rows
from netlink.nets.tracing import ArraySpec, Scope, Tensor
from netlink.records import real, whole


class BatchNormalizationLayer(Layer):
    """Standardize each channel over the batch in training, and by moving statistics in evaluation.

    Channels come first, or with `interleaving=True` last, as in a sequence of vectors. Padding never counts.
    """

    _: KW_ONLY
    momentum: float = 0.9
    epsilon: float = 0.001
    interleaving: bool = False

    takes_varying = True

    extra_options = ("scaling", "biases", "moving_mean", "moving_variance")

    def __post_init__(self) -> None:
        self.settle(
            momentum=real("momentum", self.momentum, 0, 1),
            epsilon=real("epsilon", self.epsilon, positive=True),
            interleaving=flag("interleaving", self.interleaving),
        )
        super().__post_init__()

    def output_shape(self, *shapes: Shape) -> Shape:
        if not 1 <= len(shapes[0]) <= 4:
            raise Misfit("a vector, or channels with up to three more axes")
        if shapes[0][-self.interleaving] == VARYING:
            raise Misfit("a fixed number of channels", "For a sequence of vectors, give it interleaving=True.")
        return shapes[0]

    def array_specs(self, *shapes: Shape) -> dict[str, ArraySpec]:
        shape = (shapes[0][-self.interleaving],)
        zeros, ones = ArraySpec(shape), ArraySpec(shape, fill=1)
        return {"scaling": ones, "biases": zeros, "moving_mean": zeros, "moving_variance": ones}

    def lower(self, scope: Scope, arrays: Arrays, *inputs: Tensor) -> Value:
        (x,) = inputs
        channels = x.sizes[-self.interleaving]
        if scope.batch is None and VARYING not in x.sizes and fixed_size(x.sizes) == channels:
            scope.trace.need_batch_mates.add(scope.node(arrays["moving_mean"]).name)
        if self.interleaving and len(x.sizes) > 1:
            inner, (rows,) = as_rows(scope, [x])
            return from_rows(scope, Tensor(self.lower(inner, arrays, rows), rows.shape), x).value

        def normalized(value: Value) -> Value:
            return scope.op(
                "BatchNorm", value, *arrays.values(), eps=self.epsilon, momentum=self.momentum, fix_gamma=False
            )

        if scope.present is None or not scope.trace.training:
            return normalized(x.value)

        # Only the operator can update the moving statistics, and it counts every row. So it gets the mean in place of
        # padding, and the other rows stretched until the variance is theirs alone. Its result is then shrunk again.
        def mean(value: Value) -> Value:
            return scope.op("mean", value, axis=(0, *range(2, len(x.sizes) + 1)), keepdims=True)

        def scaled(value: Value, centre: Value, factor: Value) -> Value:
            offsets = scope.op("broadcast_mul", scope.op("broadcast_sub", value, centre), factor)
            return scope.op("broadcast_add", offsets, centre)

        present = scope.op("Reshape", scope.present, shape=(-1, *[1] * len(x.sizes)))
        share = mean(present)
        centre = scope.op("broadcast_div", mean(scope.op("broadcast_mul", x.value, present)), share)
        y = normalized(scaled(x.value, centre, scope.op("broadcast_mul", present, scope.op("rsqrt", share))))
        return scaled(y, mean(y), scope.op("sqrt", share))


class NormalizationLayer(Operation):
    """Standardize each example over `axes`, then apply a trained `scaling` and `biases` that run along `scaling_axes`.

    By default it is instance normalization: over all but the first axis, with a scaling for each channel. Given
    `axes`, the scaling runs along those, so `NormalizationLayer(-1)` is a transformer's layer normalization.
    """

    axes: Any = None
    scaling_axes: Any = None
    _: KW_ONLY
    epsilon: float = 0.001

    extra_options = ("scaling", "biases")

    def __post_init__(self) -> None:
        for name in ("axes", "scaling_axes"):
            if getattr(self, name) is not None:
                self.settle(**{name: as_axes(f"Each of the {name}", getattr(self, name))})
        self.settle(epsilon=real("epsilon", self.epsilon, positive=True))
        super().__post_init__()

    def array_specs(self, *shapes: Shape) -> dict[str, ArraySpec]:
        shape = tuple(shapes[0][axis - 1] for axis in self._axes(shapes[0])[1])
        if VARYING in shape:
            raise Misfit("scaling axes of fixed size", "For a sequence of vectors, write NormalizationLayer(-1).")
        return {"scaling": ArraySpec(shape, fill=1), "biases": ArraySpec(shape)}

    def lower(self, scope: Scope, arrays: Arrays, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        over, along = self._axes(x.sizes)
        if over == along == [len(x.sizes)]:
            return x._replace(value=scope.op("LayerNorm", x.value, *arrays.values(), axis=-1, eps=self.epsilon))
        axes = [axis - 1 for axis in over]
        centred = binary(scope, "subtract", x, reduced(scope, "mean", x, axes, keep=True))
        variance = reduced(scope, "mean", unary(scope, "square", centred), axes, keep=True)
        standard = binary(
            scope, "multiply", centred, unary(scope, "rsqrt", binary(scope, "add", variance, self.epsilon))
        )
        shape = tuple(size if axis in along else 1 for axis, size in enumerate(x.sizes, 1))
        scaling, biases = (common(scope, array, shape) for array in arrays.values())
        return binary(scope, "add", binary(scope, "multiply", standard, scaling), biases)

    def _axes(self, shape: Shape) -> tuple[list[int], list[int]]:
        over = self.axes or tuple(range(1, len(shape))) or (0,)
        return engine_axes(over, shape), engine_axes(self.scaling_axes or self.axes or (0,), shape)


class LocalResponseNormalizationLayer(Layer):
    """Divide by (bias + alpha * m) ** beta, where m is the mean square of the channels up to `window` away."""

    window: int = 2
    _: KW_ONLY
    alpha: float = 1.0
    beta: float = 0.5
    bias: float = 1.0

    def __post_init__(self) -> None:
        self.settle(
            window=whole("window", self.window),
            alpha=real("alpha", self.alpha, 0),
            beta=real("beta", self.beta, positive=True),
            bias=real("bias", self.bias, positive=True),
        )
        super().__post_init__()

    def output_shape(self, *shapes: Shape) -> Shape:
        if len(shapes[0]) != 3:
            raise Misfit("channels x height x width")
        return shapes[0]

    def lower(self, scope: Scope, arrays: Arrays, *inputs: Tensor) -> Value:
        options = {"alpha": self.alpha, "beta": self.beta, "knorm": self.bias}
        return scope.op("LRN", inputs[0].value, nsize=2 * self.window + 1, **options)


class SoftmaxLayer(Layer):
    """Turn the numbers along `axis` into probabilities."""

    axis: int = -1

    keeps_shape = takes_varying = True

    def __post_init__(self) -> None:
        self.settle(axis=whole("axis", self.axis, -inf))
        super().__post_init__()

    def output_shape(self, *shapes: Shape) -> Shape:
        engine_axis(self.axis, shapes[0])
        return shapes[0]

    def lower(self, scope: Scope, arrays: Arrays, *inputs: Tensor) -> Value:
        (x,) = inputs
        if x.shape and x.lengths is not None and engine_axis(self.axis, x.sizes) == 1:
            x = filled(scope, x, EXCLUDED)
        return scope.op("softmax", x.value, axis=self.axis + (self.axis >= 0))
