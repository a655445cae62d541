"""Measurements as sums over parts of the data, so that no more than a part's outputs are ever held.

Only the area under the ROC curve needs every score. Each tally takes a row for each example, or each sequence element.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from netlink.graph import Array
from netlink.training.confusion import ConfusionMatrixPlot
from netlink.training.measurement_names import OF_EACH_CLASS, OF_PAIRS, OF_PROBABILITIES, OF_RANKS, Measurement

_TINY = 1e-30  # keeps the logarithm of a probability of 0 finite, as in the loss


class NumberTally:
    """The errors of a regression, by column. `unit` is the size of 1 in the targets' own units."""

    def __init__(self, unit: Any = 1.0) -> None:
        self._unit = unit
        self._rows = 0
        self._squares: Any = 0.0
        self._deviations: Any = 0.0
        self._origin: Array | None = None
        self._sums: Any = 0.0
        self._spreads: Any = 0.0

    def add(self, outputs: Array, targets: Array) -> None:
        targets = targets.astype(np.float64)
        errors = (outputs - targets) * self._unit
        # Counting from the first row keeps a large mean from swallowing the variance, and a constant's exactly 0.
        self._origin = targets[0].copy() if self._origin is None else self._origin
        targets = (targets - self._origin) * self._unit
        self._rows += len(targets)
        self._squares += np.square(errors).sum(0)
        self._deviations += np.abs(errors).sum(0)
        self._sums += targets.sum(0)
        self._spreads += np.square(targets).sum(0)

    def value(self, measurement: Measurement) -> float:
        if measurement.kind == "RSquared":
            spread = self._spreads - self._sums**2 / self._rows
            # As in scikit-learn, a constant target counts as 1 if it is met exactly, and else as 0.
            unexplained = np.divide(self._squares, spread, out=np.sign(self._squares), where=spread > 0)
            return float(1 - unexplained.mean()) if self._rows > 1 else math.nan
        if measurement.kind == "MeanDeviation":
            return float(self._deviations.mean() / self._rows)
        mean_square = float(self._squares.mean() / self._rows)
        return mean_square if measurement.kind == "MeanSquare" else math.sqrt(mean_square)


class ClassTally:
    """Decisions among `labels`.

    `form` is "Classes" where a row has a score for each, "Binary" where it has one for the second of two, and "Labels"
    where each of its scores is a yes or a no of its own.
    """

    def __init__(self, labels: Sequence[Any], form: str, measurements: Sequence[Measurement]) -> None:
        self._labels, self._form = labels, form
        kinds, size = {each.kind for each in measurements}, len(labels)
        self._rows = 0
        self._right = {each.setting or 1: 0 for each in measurements if each.kind in OF_RANKS}
        self._hits, self._actual, self._decided = np.zeros((3, size), np.int64)
        self._pairs = np.zeros((size, size), np.int64) if kinds & OF_PAIRS.keys() else None
        self._entropy = 0.0 if kinds & OF_PROBABILITIES.keys() else None
        self._kept: list[tuple[Array, Array]] | None = [] if "AreaUnderROCCurve" in kinds else None

    def add(self, scores: Array, targets: Array, logits: Array | None) -> None:
        """`targets` has a class index for each row, or a row of probabilities like those of `scores`."""
        self._rows += len(scores)
        if self._entropy is not None:
            self._entropy += self._cross_entropy(scores, targets, logits)
        if self._form == "Labels":
            truth = targets > 0.5
            self._add_labels(scores > 0.5, truth)
        elif self._form == "Binary":
            truth = (targets[:, 0] > 0.5).astype(np.intp)
            self._add_classes(np.concatenate([1 - scores, scores], 1), truth)
        else:
            truth = targets.argmax(1) if targets.ndim == 2 else targets.astype(np.intp)
            self._add_classes(scores, truth)
        if self._kept is not None:
            self._kept.append((scores, truth))

    def value(self, measurement: Measurement, averaging: str) -> Any:
        """`averaging` is for a measurement that names none, unless the net gives one probability."""
        kind, setting, _ = measurement
        if kind in OF_RANKS:
            right = self._right[setting or 1]
            return (right if kind == "Accuracy" else self._rows - right) / self._rows
        if kind in OF_EACH_CLASS:
            has_one = self._form == "Binary" or (kind == "AreaUnderROCCurve" and self._is_pair)
            return self._by_class(kind, setting or ("Second" if has_one else averaging))
        if kind in OF_PAIRS:
            assert self._pairs is not None
            return self._pairs if kind == "ConfusionMatrix" else ConfusionMatrixPlot(tuple(self._labels), self._pairs)
        assert self._entropy is not None
        mean = self._entropy / self._rows
        return mean if kind == "MeanCrossEntropy" else math.exp(mean) if mean < 709 else math.inf

    @property
    def _is_pair(self) -> bool:
        return self._form != "Labels" and len(self._labels) == 2

    def _add_classes(self, scores: Array, truth: Array) -> None:
        decided, size = scores.argmax(1), len(self._labels)
        self._hits += np.bincount(truth[truth == decided], minlength=size)
        self._actual += np.bincount(truth, minlength=size)
        self._decided += np.bincount(decided, minlength=size)
        if self._pairs is not None:
            np.add.at(self._pairs, (truth, decided), 1)
        places = decided != truth
        if max(self._right, default=1) > 1:
            own = np.take_along_axis(scores, truth[:, None], 1)
            # A tie goes to the earlier class, as in a decoder's decisions.
            places = ((scores > own) | ((scores == own) & (np.arange(size) < truth[:, None]))).sum(1)
        for count in self._right:
            self._right[count] += int((places < count).sum())

    def _add_labels(self, decided: Array, truth: Array) -> None:
        self._hits += (decided & truth).sum(0)
        self._actual += truth.sum(0)
        self._decided += decided.sum(0)
        for count in self._right:
            self._right[count] += int((decided == truth).all(1).sum())

    def _cross_entropy(self, scores: Array, targets: Array, logits: Array | None) -> float:
        """From the logits where there are any, since a 32-bit probability rounds a sure mistake to an infinite one."""
        numbers = (scores if logits is None else logits).astype(np.float64)
        if self._form != "Classes":
            if logits is None:
                numbers = np.log(np.maximum(numbers, _TINY)) - np.log(np.maximum(1 - numbers, _TINY))
            return float((np.logaddexp(0, numbers) - numbers * targets).mean(1).sum())
        if logits is None:
            logs = np.log(np.maximum(numbers, _TINY))
        else:
            logs = np.maximum(numbers - numbers.max(1, keepdims=True), -1e300)
            logs -= np.log(np.exp(logs).sum(1, keepdims=True))
        gains = logs * targets if targets.ndim == 2 else logs[np.arange(len(logs)), targets.astype(np.intp)]
        return -float(gains.sum())

    def _by_class(self, kind: str, averaging: str) -> Any:
        if kind == "AreaUnderROCCurve":
            values = self._areas(pooled=averaging == "Micro")
        else:
            totals = {"Precision": self._decided, "Recall": self._actual}.get(kind, (self._decided + self._actual) / 2)
            hits, totals = (self._hits.sum(), totals.sum()) if averaging == "Micro" else (self._hits, totals)
            values = np.atleast_1d(hits / np.where(totals > 0, totals, 1))
        if averaging in ("Micro", "Second"):
            return float(values[-1])
        if averaging == "PerClass":
            return dict(zip(self._labels, values.tolist(), strict=True))
        # As in scikit-learn, a class that neither occurs nor is decided on is left out.
        occurs = (self._actual + self._decided > 0) | (self._form == "Labels")
        weights = np.where(np.isnan(values), 0, occurs if averaging == "Macro" else self._actual)
        return float(np.nan_to_num(values) @ weights / weights.sum()) if weights.any() else math.nan

    def _areas(self, *, pooled: bool) -> Array:
        assert self._kept is not None
        if len(self._kept) > 1:
            self._kept = [(np.concatenate([s for s, _ in self._kept]), np.concatenate([t for _, t in self._kept]))]
        scores, truth = self._kept[0]
        if self._form == "Binary":
            return np.full(2, _area(scores[:, 0], truth == 1))
        classes = np.arange(len(self._labels))
        if pooled:
            return np.array([_area(scores.ravel(), (truth if truth.ndim == 2 else truth[:, None] == classes).ravel())])
        return np.array([_area(scores[:, i], truth[:, i] if truth.ndim == 2 else truth == i) for i in classes])


def _area(scores: Array, positive: Array) -> float:
    """The chance that a positive example scores above a negative one, a tie counting half."""
    positives, negatives = np.sort(scores[positive]), np.sort(scores[~positive])
    if not (len(positives) and len(negatives)):
        return math.nan
    beaten = int(np.searchsorted(negatives, positives, "left").sum())
    reached = int(np.searchsorted(negatives, positives, "right").sum())
    return (beaten + reached) / (2 * len(positives) * len(negatives))
