"""Where a net's outputs meet their targets, and what can be measured there."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from netlink.coders.classes import ClassDecoder
from netlink.coders.coder import Decoder, require_numbers, require_probabilities
from netlink.coders.ctc import CTCDecoder
from netlink.data.dataset import Dataset
from netlink.data.shapes import Shape, describe, fixed_size, is_varying
from netlink.errors import DataError
from netlink.graph import Array
from netlink.nets.evaluation import Outputs
from netlink.nets.layers.losses import CrossEntropyLossLayer, LossLayer
from netlink.nets.net import Net
from netlink.nets.tracing import Tensor, Trace
from netlink.training.measurement_names import OF_NUMBERS, OF_PAIRS, OF_PROBABILITIES, OF_RANKS, Measurement
from netlink.training.objective import Objective, target_name
from netlink.training.tallies import ClassTally, NumberTally

MOST_CLASSES_IN_A_MATRIX = 10_000  # 800 MB


@dataclass
class Comparison:
    """One output and its target, which is a column of the data, or a tensor if the net has the loss inside."""

    port: str
    output: Tensor
    target: Tensor | None
    target_shape: Shape
    decoder: Decoder | None
    loss: Net
    labels: Sequence[Any] | None
    trace: Trace

    def __post_init__(self) -> None:
        found = self.trace.logits(self.output)
        self.ending: str | None = found[0] if found else None
        self._logits = found[1] if found else None
        shape, has_classes = self.output.sizes, isinstance(self.decoder, ClassDecoder)
        step = shape[1:] if is_varying(shape) else shape
        is_binary = self.ending == "sigmoid" or getattr(self.loss, "form", None) == "Binary"
        is_cross_entropy = isinstance(self.loss, CrossEntropyLossLayer)
        self.form: str | None = None
        if step[-1:] in ((), (1,)):
            self.form = "Binary" if has_classes or is_binary or is_cross_entropy else None
        elif is_binary and not has_classes and self.target_shape == shape:
            self.form = "Labels" if len(step) == 1 else "Binary"
        elif has_classes or is_cross_entropy or self.ending == "softmax":
            self.form = "Classes"
        self._width = step[-1] if self.form in ("Classes", "Labels") else 1
        self._step_size = fixed_size(step)
        self._is_index = self.form == "Classes" and self.target_shape in (shape[:-1], (*shape[:-1], 1))
        size = max(self._width, 2)
        self.labels = self.labels if self.labels is not None and len(self.labels) == size else range(size)
        self._classes: ClassTally | None = None
        self._numbers: NumberTally | None = None

    def objection(self, measurement: Measurement) -> str | None:
        """Why this cannot be measured here."""
        kind, shape = measurement.kind, self.output.sizes
        is_alike = (fixed_size(shape), is_varying(shape)) == (
            fixed_size(self.target_shape),
            is_varying(self.target_shape),
        )
        if isinstance(self.decoder, CTCDecoder) or "CTC" in type(self.loss).__name__:
            return 'its steps are not aligned with the labels of a CTC target. Measure the "Loss"'
        if not (is_alike or self._is_index):
            return f"it is {describe(shape)}, and its target is {describe(self.target_shape)}"
        if kind in OF_NUMBERS:
            gives_classes = isinstance(self.decoder, ClassDecoder) or self._is_index
            return 'it gives classes, not amounts. Try "Accuracy" or "MeanCrossEntropy"' if gives_classes else None
        if self.form is None:
            return 'it gives amounts, not classes. Try "MeanSquare" or "RSquared", or end the net with a SoftmaxLayer'
        if self.form == "Labels" and (kind in OF_PAIRS or (kind in OF_RANKS and (measurement.setting or 1) > 1)):
            return "it gives several labels at once, not one class"
        if kind in OF_PAIRS and self._width > MOST_CLASSES_IN_A_MATRIX:
            return f"it has {self._width:,} classes, and a matrix can have {MOST_CLASSES_IN_A_MATRIX:,}"
        return None

    def start(self, measurements: Sequence[Measurement]) -> dict[str, Tensor]:
        """Get ready to measure, and return what must be evaluated for it."""
        of_classes = [each for each in measurements if each.kind not in OF_NUMBERS]
        if of_classes:
            assert self.form is not None
            assert self.labels is not None
            self._classes = ClassTally(self.labels, self.form, of_classes)
        if len(of_classes) < len(measurements):
            self._numbers = NumberTally(np.asarray(getattr(self.decoder, "std", 1.0)))
        self._needs_probabilities = any(each.kind in OF_PROBABILITIES for each in measurements)
        tensors = {"output": self.output, "given": self.target}
        if self._needs_probabilities and self._logits and (self.ending == "softmax") == (self.form == "Classes"):
            tensors["logits"] = self.output._replace(value=self._logits)
        return {f"{self.port}:{name}": tensor for name, tensor in tensors.items() if tensor is not None}

    def add(self, outputs: Outputs, part: Dataset) -> None:
        given, logits = outputs[f"{self.port}:output"], outputs.get(f"{self.port}:logits")
        targets = _targets(part, self.port) if self.target is None else outputs[f"{self.port}:given"]
        if isinstance(given, list):
            for row, output, target in zip(part.rows, given, targets, strict=True):
                if len(output) != len(target):
                    raise DataError(
                        f"For example {row} the net gives {len(output)} steps, but the target has {len(target)}."
                    )
        given, targets = _joined(given), _joined(targets)
        if self._numbers:
            self._numbers.add(given.reshape(-1, self._step_size), targets.reshape(-1, self._step_size))
        if self._classes:
            require_numbers(given, "a class", by_example=False)
            if self._needs_probabilities:
                require_probabilities(given, "A cross entropy")
            rows = (-1, self._width)
            logits = None if logits is None else _joined(logits).reshape(rows)
            self._classes.add(given.reshape(rows), targets.reshape(-1 if self._is_index else rows), logits)

    def value(self, measurement: Measurement, averaging: str) -> Any:
        if self._numbers and measurement.kind in OF_NUMBERS:
            return self._numbers.value(measurement)
        assert self._classes is not None
        return self._classes.value(measurement, averaging)


def comparisons(objective: Objective, dataset: Dataset, trace: Trace) -> dict[str, Comparison]:
    """By port, for the outputs that have targets and for those that come from a loss layer."""
    net, outputs, found = objective.net, trace.outputs[()], {}
    for port, term in objective.terms.items():
        if term.loss is not None:
            decoder, shape = net.decoder(port), dataset.columns[target_name(port)].shape
            labels = getattr(decoder, "labels", None)
            found[port] = Comparison(port, outputs[port], None, shape, decoder, term.loss, labels, trace)
        elif inner := _loss_behind(net, trace, outputs[port]):
            loss, given, target = inner[0], inner[1]["Input"], inner[1]["Target"]
            coders = [trace.encoded.get(target.value), *(net.decoder(p) for p in outputs if outputs[p] == given)]
            labels = next((coder.labels for coder in coders if coder and hasattr(coder, "labels")), None)
            found[port] = Comparison(port, given, target, target.sizes, None, loss, labels, trace)
    return found


def _loss_behind(net: Net, trace: Trace, tensor: Tensor) -> tuple[Net, Mapping[str, Tensor]] | None:
    for path, _, part in net.walk():
        is_source = isinstance(part, LossLayer) and tensor.value in [t.value for t in trace.outputs[path].values()]
        if is_source and {"Input", "Target"} <= trace.inputs[path].keys():
            return part, trace.inputs[path]
    return None


def _targets(part: Dataset, port: str) -> Array | list[Array]:
    column = part.columns[target_name(port)]
    batch = column.take(part.rows)
    if column.lengths is None:
        return batch
    return [row[:length] for row, length in zip(batch, column.lengths[part.rows], strict=True)]


def _joined(examples: Array | list[Array]) -> Array:
    return np.concatenate(examples) if isinstance(examples, list) else examples
