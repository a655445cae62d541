"""Numbers that are used as indices. Engines clip those that are out of range, which would hide the mistake."""

from __future__ import annotations

import numpy as np

from netlink.graph import Array, Value
from netlink.graph.graph import VARIABLE
from netlink.nets.operations.sequences import filled
from netlink.nets.requirements import SELECTING
from netlink.nets.tracing import Scope, Tensor
from netlink.records import brief

MOST_INDICES = 1 << 24  # engines hold them as 32-bit floats

# Every number that goes into these also comes out, unchanged.
_KEEPING = {"Reshape", "reshape_like", "Flatten", "expand_dims", "squeeze", "transpose", "SequenceReverse", "take"}


def origin(scope: Scope, value: Value) -> Value:
    """The value from which this one's numbers were picked."""
    while (node := scope.node(value)).op in _KEEPING or node.op in SELECTING:
        value = node.inputs[0]
    return value


def require_indices(scope: Scope, x: Tensor, count: int) -> bool:
    """Have the data behind `x` checked for whole numbers from 0 to `count` - 1. False if the net computes them."""
    value = x.value
    while (node := scope.node(value)).op in _KEEPING:
        value = node.inputs[0]
    if node.op == VARIABLE:
        limits = scope.trace.index_limits
        limits[node.name] = min(count, limits.get(node.name, count))
        return True
    while node.op in SELECTING:
        node = scope.node(node.inputs[0])
    if node.op != VARIABLE:
        return False

    def valid(numbers: Array) -> Array:
        return (numbers >= 0) & (numbers < count) & (numbers == np.floor(numbers))

    scope.require(
        value,
        holds=lambda batch: valid(batch).reshape(len(batch), -1).all(1),
        fault=lambda given: (
            f"needs whole numbers from 0 to {count - 1}, but gets {brief(np.extract(~valid(given), given)[0])}."
        ),
    )
    return True


def looked_up(scope: Scope, result: Value, x: Tensor, count: int, *, new_axis: bool) -> Value:
    """Guard the `result` of using `x` as indices. Those that only the engine sees give NaN if they are wrong."""
    if require_indices(scope, x, count):
        return result
    indices = filled(scope, x).value
    nearest = scope.op("clip", scope.op("floor", indices), a_min=0, a_max=count - 1)
    zero_or_nan = scope.op("_rdiv_scalar", scope.op("broadcast_equal", indices, nearest), scalar=0)
    return scope.op("broadcast_add", result, scope.op("expand_dims", zero_or_nan, axis=-1) if new_axis else zero_or_nan)
