"""Layers that pick from a sequence or reorder it. Its elements lie along the first axis, which may be "Varying"."""

from __future__ import annotations

from netlink.nets.layer import Arrays, Misfit, Operation
from netlink.nets.operations.parts import part
from netlink.nets.operations.sequences import last, reverse
from netlink.nets.tracing import Scope, Tensor


class SequenceLastLayer(Operation):
    """The last element.

    >>> SequenceLastLayer().output_shape(("Varying", 8))
    (8,)
    """

    def lower(self, scope: Scope, arrays: Arrays, *inputs: Tensor) -> Tensor:
        return last(scope, _sequence(inputs[0]))


class SequenceReverseLayer(Operation):
    """The elements in the opposite order."""

    def lower(self, scope: Scope, arrays: Arrays, *inputs: Tensor) -> Tensor:
        return reverse(scope, _sequence(inputs[0]))


class SequenceMostLayer(Operation):
    """All but the last element."""

    def lower(self, scope: Scope, arrays: Arrays, *inputs: Tensor) -> Tensor:
        return part(scope, _sequence(inputs[0]), ":-1")


class SequenceRestLayer(Operation):
    """All but the first element."""

    def lower(self, scope: Scope, arrays: Arrays, *inputs: Tensor) -> Tensor:
        return part(scope, _sequence(inputs[0]), "1:")


def _sequence(x: Tensor) -> Tensor:
    if not x.sizes:
        raise Misfit("a sequence")
    return x
