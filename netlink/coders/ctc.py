"""The decoder for nets that are trained with a CTC loss."""

from __future__ import annotations

from dataclasses import KW_ONLY
from typing import Any, ClassVar

import numpy as np

from netlink.coders.classes import LIKELY
from netlink.coders.coder import Decoder, require_numbers, require_probabilities
from netlink.coders.labels import checked_labels, index_column
from netlink.data.columns import Column
from netlink.data.shapes import Shape
from netlink.errors import DataError
from netlink.graph import Array
from netlink.records import whole

Prefix = tuple[int, ...]


class CTCDecoder(Decoder):
    """Find the likeliest sequence of labels, by a beam search. Each step has a probability for each, then the blank's.

    An `alphabet` that is a string gives strings, and a list gives lists.

    >>> CTCDecoder("ab")([[1, 0, 0], [1, 0, 0], [0, 0, 1], [1, 0, 0], [0, 1, 0]])
    'aab'
    """

    properties: ClassVar[tuple[str, ...]] = ("Decision", "TopProbabilities", "TopDecisions", "Raw")
    rank: ClassVar[int] = 2

    alphabet: Any
    _: KW_ONLY
    beam_size: int = 16

    def __post_init__(self) -> None:
        is_text = isinstance(self.alphabet, str)
        labels = checked_labels(list(self.alphabet) if is_text else self.alphabet, "label")
        self.settle(alphabet=self.alphabet if is_text else labels, beam_size=whole("beam_size", self.beam_size))

    @property
    def size(self) -> int:
        return len(self.alphabet) + 1

    def objection(self, shape: Shape) -> str | None:
        if len(shape) == 2 and shape[1] == self.size:
            return None
        return f"a sequence of vectors of {self.size} numbers: one for each label, then one for the blank"

    def read(self, outputs: Array, property: str, count: int | None) -> list[Any]:
        require_numbers(outputs, "a label")
        require_probabilities(outputs, "A CTC decoder")
        results: list[Any] = []
        for steps in outputs:
            prefixes, logs = _search(steps, max(self.beam_size, count or 0))
            kept = count or int((logs >= logs[0] + np.log(LIKELY)).sum())
            found = [self._spelled(prefix) for prefix in prefixes[:kept]]
            pairs = list(zip(found, np.exp(logs).tolist(), strict=False))
            results.append({"Decision": found[0], "TopDecisions": found, "TopProbabilities": pairs}[property])
        return results

    def column(self, targets: Any, what: str, shape: Shape | None = None) -> Column:
        if isinstance(self.alphabet, str):
            targets = [list(target) if isinstance(target, str) else target for target in targets]
        indices = {label: index for index, label in enumerate(self.alphabet)}
        column = index_column(targets, indices, what, varying=True)
        if len(column.shape) != 1:
            raise DataError(f"With a CTC decoder, each of {what} must be a sequence of labels.")
        return column

    def _spelled(self, prefix: Prefix) -> Any:
        labels = [self.alphabet[index] for index in prefix]
        return "".join(labels) if isinstance(self.alphabet, str) else labels


def _search(steps: Array, width: int) -> tuple[list[Prefix], Array]:
    """The likeliest label sequences, best first, with the logarithms of their probabilities over all alignments."""
    logs = np.log(np.maximum(steps, 1e-300, dtype=np.float64))
    labels = steps.shape[1] - 1
    prefixes: list[Prefix] = [()]
    closed, open_ = np.zeros(1), np.full(1, -np.inf)  # by whether the alignment ends with a blank
    for step in logs:
        total, rows = np.logaddexp(closed, open_), np.arange(len(prefixes))
        last = np.array([prefix[-1] if prefix else labels for prefix in prefixes])
        longer = total[:, None] + step
        longer[rows, last] = closed + step[last]  # a label is doubled only across a blank
        closed, open_ = total + step[labels], open_ + step[last]
        places = {prefix: row for row, prefix in enumerate(prefixes)}
        for row, prefix in enumerate(prefixes):
            if prefix and (parent := places.get(prefix[:-1])) is not None:
                open_[row] = np.logaddexp(open_[row], longer[parent, prefix[-1]])
                longer[parent, prefix[-1]] = -np.inf
        closed = np.concatenate([closed, np.full(len(rows) * labels, -np.inf)])
        open_ = np.concatenate([open_, longer[:, :labels].ravel()])
        total = np.logaddexp(closed, open_)
        best = np.argsort(-total, kind="stable")[: min(width, int(np.isfinite(total).sum()))]
        prefixes = [
            prefixes[parent + len(rows)] if parent < 0 else (*prefixes[parent // labels], parent % labels)
            for parent in (best - len(rows)).tolist()
        ]
        closed, open_ = closed[best], open_[best]
    return prefixes, np.logaddexp(closed, open_)
