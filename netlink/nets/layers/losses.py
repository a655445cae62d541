"""Loss layers. Each gives one number for each example."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from netlink.data.shapes import VARYING, Shape, describe
from netlink.errors import OptionError
from netlink.graph import Array, Value
from netlink.nets.layer import Arrays, Misfit, Operation
from netlink.nets.operations.arithmetic import binary, reduced, unary
from netlink.nets.operations.arrays import constant
from netlink.nets.operations.indices import looked_up, require_indices
from netlink.nets.operations.sequences import aligned, filled, swapped
from netlink.nets.tracing import Scope, Tensor
from netlink.records import brief, one_of, real

_TINY = 1e-30  # keeps the logarithm of a probability of 0 finite


class LossLayer(Operation):
    """Compares its port "Input" with its port "Target". Over a sequence, it is the mean of the elements' losses."""

    @property
    def input_ports(self) -> tuple[str, ...]:
        return ("Input", "Target")

    @property
    def output_ports(self) -> tuple[str, ...]:
        return ("Loss",)

    def shape_alone(self) -> Shape:
        return ()


class MeanSquaredLossLayer(LossLayer):
    """The mean of the squared differences."""

    def lower(self, scope: Scope, arrays: Arrays, *inputs: Tensor) -> Tensor:
        return reduced(scope, "mean", unary(scope, "square", binary(scope, "subtract", *_alike(scope, *inputs))))


class MeanAbsoluteLossLayer(LossLayer):
    """The mean of the absolute differences."""

    def lower(self, scope: Scope, arrays: Arrays, *inputs: Tensor) -> Tensor:
        return reduced(scope, "mean", unary(scope, "abs", binary(scope, "subtract", *_alike(scope, *inputs))))


class ContrastiveLossLayer(LossLayer):
    """The input is a distance. The loss is that distance for a False target, and for a True one (a pair that should
    lie apart) what it lacks of `margin`.
    """

    margin: float = 0.5

    def __post_init__(self) -> None:
        self.settle(margin=real("margin", self.margin, positive=True))
        super().__post_init__()

    def lower(self, scope: Scope, arrays: Arrays, *inputs: Tensor) -> Tensor:
        distance, apart = _alike(scope, *inputs)
        lack = unary(scope, "relu", binary(scope, "subtract", self.margin, distance))
        losses = _blend(scope, apart, distance, lack)
        return reduced(scope, "mean", losses._replace(value=looked_up(scope, losses.value, apart, 2, new_axis=False)))


class CrossEntropyLossLayer(LossLayer):
    """The cross entropy of probabilities, exact after a softmax or a sigmoid however sure that is.

    `form` says what the target is: the "Index" of a class along the last axis, from 0; "Probabilities" along that
    axis; or "Binary", where each number is a probability of its own. By default, the shapes and the layer before tell.

    `class_weights` multiply the loss of each class: a list in the classes' order (for "Binary", of 0 and of 1), or in
    NetTrain's `loss_function` a dict by label, where the others weigh 1.
    """

    form: str | None = None
    _: KW_ONLY
    class_weights: Any = None

    def __post_init__(self) -> None:
        if self.form is not None:
            self.settle(form=one_of("The form of a cross entropy", self.form, ["Index", "Probabilities", "Binary"]))
        weights = self.class_weights
        if isinstance(weights, Mapping):
            self.settle(class_weights={label: real("A class weight", weights[label], 0) for label in weights})
        elif weights is not None:
            if np.ndim(weights) != 1:
                raise OptionError(f"class_weights must be a list or a dict, but it is {brief(weights)}.")
            self.settle(class_weights=tuple(real("A class weight", weight, 0) for weight in weights))
        super().__post_init__()

    def lower(self, scope: Scope, arrays: Arrays, *inputs: Tensor) -> Tensor:
        x, target = inputs
        kind, logits = scope.trace.logits(x) or (None, None)
        has_classes = x.sizes[-1:] not in ((), (VARYING,))
        is_index = has_classes and target.shape == x.sizes[:-1] and x.sizes[-1] != 1
        is_binary = kind == "sigmoid" or not has_classes or x.sizes[-1] == 1
        form = self.form or ("Index" if is_index else "Binary" if is_binary else "Probabilities")
        if form == "Binary":
            x, target = _alike(scope, x, target)
            return reduced(scope, "mean", self._binary(scope, x, logits if kind == "sigmoid" else None, target))
        if not has_classes:
            raise Misfit("a probability for each class")
        logs = _logarithms(scope, x)
        if self.class_weights is not None:
            logs = binary(scope, "multiply", logs, constant(scope, self._weights(x.sizes[-1])))
        if form == "Probabilities":
            gains = reduced(scope, "sum", binary(scope, "multiply", *_alike(scope, logs, target)), [-1])
        elif target.shape != x.sizes[:-1]:
            raise Misfit(f"probabilities, and as the target's class {describe(x.sizes[:-1])}")
        else:
            _, target = aligned(scope, [x, target])
            picked = scope.op("pick", logs.value, target.value, axis=-1)
            gains = target._replace(value=looked_up(scope, picked, target, x.sizes[-1], new_axis=False))
        return unary(scope, "negative", reduced(scope, "mean", gains))

    def _binary(self, scope: Scope, x: Tensor, logits: Value | None, target: Tensor) -> Tensor:
        if logits is not None:
            scores = x._replace(value=logits)
            costs = [unary(scope, "softrelu", each) for each in (scores, unary(scope, "negative", scores))]
        else:
            costs = [unary(scope, "negative", _log(scope, each)) for each in (binary(scope, "subtract", 1, x), x)]
        if self.class_weights is not None:
            costs = [binary(scope, "multiply", *pair) for pair in zip(costs, self._weights(2), strict=True)]
        return _blend(scope, target, *costs)

    def _weights(self, count: int) -> tuple[float, ...]:
        weights = self.class_weights
        if isinstance(weights, Mapping):
            if not all(label in range(count) for label in weights):
                raise OptionError(f"Here the keys of class_weights must be indices from 0 to {count - 1}.")
            return tuple(weights.get(index, 1.0) for index in range(count))
        if len(weights) != count:
            raise OptionError(f"There are {count} classes, but {len(weights)} class_weights.")
        return weights


class CTCLossLayer(LossLayer):
    """Connectionist temporal classification: minus the log probability of reading the target, however it is aligned.

    The input has probabilities for each step, of which the last is the blank's. The target is a sequence of indices.
    """

    def lower(self, scope: Scope, arrays: Arrays, *inputs: Tensor) -> Tensor:
        x, target = inputs
        if len(x.sizes) != 2 or x.sizes[1] < 2 or len(target.sizes) != 1:
            raise Misfit("a sequence of probability vectors that end with the blank's, and a sequence of indices")
        if not require_indices(scope, target, x.sizes[1] - 1):
            raise Misfit("a target that comes straight from the data")
        self._require_room(scope, x, target)
        # The operator applies a softmax, which gives the probabilities back.
        steps = swapped(scope, filled(scope, _logarithms(scope, x)).value, 3)
        lengths = [each.lengths for each in inputs if each.lengths]
        uses = {"use_data_lengths": x.lengths is not None, "use_label_lengths": target.lengths is not None}
        return Tensor(scope.op("CTCLoss", steps, target.value, *lengths, **uses, blank_label="last"), ())

    def _require_room(self, scope: Scope, x: Tensor, target: Tensor) -> None:
        """Engines give an impossible target a loss of 0, or an infinite one."""

        def counts(labels: Array, *lengths: Array) -> tuple[Array, Array]:
            steps = lengths[0] if x.lengths else np.array(x.sizes[0])
            length = lengths[-1] if target.lengths else np.array(target.sizes[0])
            repeats = (np.diff(labels) == 0) & (np.arange(1, labels.shape[-1]) < length[..., None])
            return length + repeats.sum(-1), steps

        scope.require(
            target.value,
            *(each.lengths for each in (x, target) if each.lengths),
            holds=lambda *batches: np.less_equal(*counts(*batches)),
            fault=lambda *example: (
                "needs {:.0f} steps to read the target, with a blank between repeats, but gets {:.0f}."
            ).format(*counts(*example)),
        )


def _alike(scope: Scope, x: Tensor, target: Tensor) -> list[Tensor]:
    if x.shape != target.shape:
        raise Misfit("an input and a target of the same shape")
    return aligned(scope, [x, target])


def _blend(scope: Scope, share: Tensor, at_zero: Tensor, at_one: Tensor) -> Tensor:
    rest = binary(scope, "subtract", 1, share)
    return binary(scope, "add", binary(scope, "multiply", rest, at_zero), binary(scope, "multiply", share, at_one))


def _logarithms(scope: Scope, probabilities: Tensor) -> Tensor:
    kind, logits = scope.trace.logits(probabilities) or (None, None)
    if logits is not None and kind == "softmax":
        return probabilities._replace(value=scope.op("log_softmax", logits, axis=-1))
    return _log(scope, probabilities)


def _log(scope: Scope, probabilities: Tensor) -> Tensor:
    return unary(scope, "log", binary(scope, "maximum", probabilities, _TINY))
