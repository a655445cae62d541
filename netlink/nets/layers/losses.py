"""Loss layers. Each gives one number for each example."""

from __future__ import annotations

from netlink.data.shapes import Shape, describe
from netlink.graph import Value
from netlink.nets.layer import Arrays, Layer, Misfit
from netlink.nets.operations.indices import require_indices
from netlink.nets.tracing import Scope, Tensor
from netlink.records import one_of

_TINY = 1e-30  # keeps the logarithm of a probability of 0 finite


class LossLayer(Layer):
    """Compares its port "Input" with its port "Target"."""

    @property
    def input_ports(self) -> tuple[str, ...]:
        return ("Input", "Target")

    @property
    def output_ports(self) -> tuple[str, ...]:
        return ("Loss",)

    def shape_alone(self) -> Shape:
        return ()

    def output_shape(self, *shapes: Shape) -> Shape:
        if shapes[0] != shapes[1]:
            raise Misfit("an input and a target of the same shape")
        return ()


class MeanSquaredLossLayer(LossLayer):
    """The mean of the squared differences."""

    def lower(self, scope: Scope, arrays: Arrays, *inputs: Tensor) -> Value:
        x, target = inputs
        return example_mean(
            scope, x._replace(value=scope.op("square", scope.op("elemwise_sub", x.value, target.value)))
        )


class CrossEntropyLossLayer(LossLayer):
    """The cross entropy of probabilities, exact after a softmax or a sigmoid however sure that is.

    `form` says what the target is: the "Index" of a class along the last axis, from 0; "Probabilities" along that
    axis; or "Binary", where each number is a probability of its own. By default, the shapes and the layer before tell.
    """

    form: str | None = None

    def __post_init__(self) -> None:
        if self.form is not None:
            self.settle(form=one_of("The form of a cross entropy", self.form, ["Index", "Probabilities", "Binary"]))
        super().__post_init__()

    def output_shape(self, *shapes: Shape) -> Shape:
        given, target = shapes
        if self.form in ("Index", "Probabilities") and not given:
            raise Misfit("a probability for each class")
        if self.form == "Index" and target != given[:-1]:
            raise Misfit(f"probabilities, and as the target's class {describe(given[:-1])}")
        is_index = self.form in ("Index", None) and given and target == given[:-1] and given[-1] != 1
        return () if is_index or self.form == "Index" else super().output_shape(*shapes)

    def lower(self, scope: Scope, arrays: Arrays, *inputs: Tensor) -> Value:
        x, target = inputs
        kind, logits = scope.trace.logits(x) or (None, None)
        is_binary = kind == "sigmoid" or x.sizes[-1:] in ((), (1,))
        form = self.form or ("Index" if x.shape != target.shape else "Binary" if is_binary else "Probabilities")
        if form == "Binary":
            losses = _binary(scope, x.value, logits if kind == "sigmoid" else None, target.value)
            return example_mean(scope, x._replace(value=losses))
        logs = scope.op("log_softmax", logits, axis=-1) if logits and kind == "softmax" else _log(scope, x.value)
        if form == "Index":
            require_indices(scope, target, x.sizes[-1])
            gains = scope.op("pick", logs, target.value, axis=-1)
        else:
            gains = scope.op("sum", scope.op("elemwise_mul", logs, target.value), axis=-1)
        return scope.op("negative", example_mean(scope, x._replace(value=gains, shape=x.sizes[:-1])))


def example_mean(scope: Scope, x: Tensor) -> Value:
    """The mean of all the numbers of each example."""
    return scope.op("mean", x.value, axis=tuple(range(1, len(x.sizes) + 1))) if x.shape else x.value


def _log(scope: Scope, probabilities: Value) -> Value:
    return scope.op("log", scope.op("_maximum_scalar", probabilities, scalar=_TINY))


def _binary(scope: Scope, probabilities: Value, logits: Value | None, target: Value) -> Value:
    if logits is not None:
        softplus = scope.op("Activation", logits, act_type="softrelu")
        return scope.op("elemwise_sub", softplus, scope.op("elemwise_mul", logits, target))
    terms = [
        scope.op("elemwise_mul", _log(scope, probability), weight)
        for probability, weight in (
            (probabilities, target),
            (scope.op("_rminus_scalar", probabilities, scalar=1), scope.op("_rminus_scalar", target, scalar=1)),
        )
    ]
    return scope.op("negative", scope.op("elemwise_add", *terms))
