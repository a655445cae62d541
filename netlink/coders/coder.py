"""What every encoder and decoder offers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from netlink.data.columns import Column
from netlink.data.shapes import Shape
from netlink.errors import OptionError
from netlink.graph import Array
from netlink.records import Record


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
        examples: Any = encoded.astype(np.float32)
        if column.lengths is not None:
            examples = [example[:length] for example, length in zip(examples, column.lengths, strict=True)]
        return examples if batch else examples[0]


class Decoder(Record, ABC):
    """Turns a net's arrays into users' values, and users' targets into arrays."""

    @property
    @abstractmethod
    def size(self) -> int:
        """The size that a last `LinearLayer()` takes."""

    @abstractmethod
    def objection(self, shape: Shape) -> str | None:
        """What this decoder needs, if an output of this shape is not that."""

    @abstractmethod
    def decode(self, outputs: Array, property: Any) -> Any:
        """Return an array or a list with an entry for each example. `property` is None for the default."""

    @abstractmethod
    def column(self, targets: Any, what: str) -> Column:
        """Check and encode a batch of targets."""

    def __call__(self, output: Any, property: Any = None) -> Any:
        """Decode a vector, or a matrix with a row for each example."""
        outputs = np.asarray(output, float)
        if needs := self.objection(outputs.shape[-1:]):
            raise OptionError(f"This decoder needs {needs}, but the array has shape {outputs.shape}.")
        return self.decode(outputs, property) if outputs.ndim > 1 else first(self.decode(outputs[None], property))


def first(decoded: Any) -> Any:
    """The result for the only example of a batch, as a plain Python value unless it is an array."""
    return decoded[0].item() if isinstance(decoded[0], np.generic) else decoded[0]
