"""What every encoder and decoder offers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from netlink.data.columns import Column
from netlink.data.numbers import check_unmasked
from netlink.data.shapes import Shape
from netlink.errors import DataError, OptionError
from netlink.graph import Array
from netlink.records import Record, brief, one_of, whole


class Encoder(Record, ABC):
    """Turns users' values into the arrays that a net takes."""

    @property
    @abstractmethod
    def shape(self) -> Shape:
        """The shape of one encoded example."""

    @abstractmethod
    def is_batch(self, value: Any) -> bool:
        """Whether `value` is several examples rather than one."""

    @abstractmethod
    def column(self, values: Any, what: str) -> Column:
        """Check and encode a batch, leaving out `scaling`. `what` names it in errors, such as 'the input'."""

    @property
    def scaling(self) -> tuple[Array, Array] | None:
        """A factor and then an offset that broadcast to `shape`. The engine applies them, so columns stay compact."""
        return None

    @property
    def count(self) -> int | None:
        """How many different indices it gives, from 0. None if it gives other numbers, or is not yet fitted."""
        return None

    @property
    def is_fitted(self) -> bool:
        """False while it waits for training data, from which `fitted` takes a vocabulary or the like."""
        return True

    def fitted(self, values: Any) -> Encoder:
        """This encoder with whatever it left open taken from a batch of training examples. Once fitted, it stays."""
        return self

    def __call__(self, value: Any) -> Any:
        """Return what the net would receive for one example or for a batch."""
        batch = self.is_batch(value)
        column = self.column(value if batch else [value], "the input")
        encoded = column.take(np.arange(len(column)))
        if self.scaling is not None:
            encoded = encoded * self.scaling[0] + self.scaling[1]
        examples: Any = encoded.astype(np.float32 if self.count is None else np.int64)
        if column.lengths is not None:
            examples = [example[:length] for example, length in zip(examples, column.lengths, strict=True)]
        return examples if batch else examples[0]


class Decoder(Record, ABC):
    """Turns a net's arrays into users' values, and users' targets into arrays."""

    properties: ClassVar[tuple[str, ...]] = ("Decision", "Raw")  # those that begin with "Top" also take a count
    rank: ClassVar[int] = 1  # of one example's array, when the decoder is called by itself

    @property
    @abstractmethod
    def size(self) -> int:
        """The size that a last `LinearLayer()` takes."""

    @abstractmethod
    def objection(self, shape: Shape) -> str | None:
        """What this decoder needs, if an output of this shape is not that."""

    @abstractmethod
    def read(self, outputs: Array, property: str, count: int | None) -> Any:
        """Return one of `properties`, as an array or a list with an entry for each example."""

    @abstractmethod
    def column(self, targets: Any, what: str, shape: Shape | None = None) -> Column:
        """Check and encode a batch of targets, for an output of this shape if that is known."""

    def decode(self, outputs: Array, property: Any) -> Any:
        """Return an array or a list with an entry for each example. `property` is None for the decision."""
        name, count = self._parsed(property)
        return outputs if name == "Raw" else self.read(outputs, name, count)

    def has(self, property: Any) -> bool:
        try:
            return bool(self._parsed(property))
        except OptionError:
            return False

    def __call__(self, output: Any, property: Any = None) -> Any:
        """Decode the array of one example, or a batch of those."""
        check_unmasked(output, "the output")
        outputs = np.asarray(output, float)
        is_batch = outputs.ndim > self.rank
        if needs := self.objection(outputs.shape[is_batch:]):
            raise OptionError(f"This decoder needs {needs}, but the array has shape {outputs.shape}.")
        return self.decode(outputs, property) if is_batch else first(self.decode(outputs[None], property))

    def _parsed(self, property: Any) -> tuple[str, int | None]:
        if property is None:
            return "Decision", None
        name, count = property if isinstance(property, (tuple, list)) and len(property) == 2 else (property, None)
        name = one_of(f"The property of a {type(self).__name__}", name, self.properties)
        if count is not None and not name.startswith("Top"):
            raise OptionError(f"The property {name!r} takes no count, but it has {brief(count)}.")
        return name, None if count is None else whole(f"The count for {name!r}", count)


def first(decoded: Any) -> Any:
    """The result for the only example of a batch, as a plain Python value unless it is an array."""
    return decoded[0].item() if isinstance(decoded[0], np.generic) else decoded[0]


def is_listing(value: Any) -> bool:
    """Whether `value` holds values in order, as a list, an array or a pandas column does."""
    return isinstance(value, (list, tuple, range)) or getattr(value, "ndim", 0) > 0


def require_numbers(outputs: Array, instead: str, *, by_example: bool = True) -> None:
    """The largest of some NaNs or infinities would be the first, which would pass for a decision."""
    if not outputs.size or np.isfinite(outputs).all():
        return
    # Minus infinity rules a class out, which is fine as long as one is left.
    if (wrong := ~(outputs < np.inf) | (outputs == -np.inf).all(axis=-1, keepdims=True)).any():
        position = tuple(np.argwhere(wrong)[0])
        found = "NaN" if np.isnan(outputs[position]) else "an infinite value"
        where = f" for example {position[0]}" if by_example and len(outputs) > 1 else ""
        raise DataError(
            f"The net gave {found}{where}, which is not {instead}. Look for an input far outside the range that it "
            'was trained on, or a layer that divides by 0. The property "Raw" gives the array as it is.'
        )


def require_probabilities(outputs: Array, what: str) -> None:
    if outputs.size and not -1e-4 <= outputs.min() <= outputs.max() <= 1 + 1e-4:
        raise OptionError(
            f"{what} needs probabilities, but the net gave numbers from {outputs.min():g} to {outputs.max():g}. "
            'End it with a SoftmaxLayer or LogisticSigmoid. The property "Raw" gives the array as it is.'
        )
