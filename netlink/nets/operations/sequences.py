"""Sequences in a batch: their padding, their lengths and their order.

Tensors with the same `lengths` value are padded to the same width. Others need not be, whatever their lengths.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from netlink.data.shapes import VARYING
from netlink.graph import Value
from netlink.nets.tracing import Scope, Tensor

EXCLUDED = -1e30  # a score that a softmax turns into exactly 0


class Common(Tensor):
    """The same for every example, such as a layer's array. Its batch axis has size 1."""


def filled(scope: Scope, x: Tensor, number: float = 0) -> Tensor:
    """Put `number` wherever there is padding. No gradient passes there, not even a NaN."""
    if x.lengths is not None:
        value = scope.op("SequenceMask", x.value, x.lengths, use_sequence_length=True, axis=1, value=number)
        return x._replace(value=value)
    if scope.present is not None and not isinstance(x, Common):
        return x._replace(value=scope.op("where", scope.present, x.value, full_like(scope, x.value, number)))
    return x


def full_like(scope: Scope, value: Value, number: float) -> Value:
    zeros = scope.op("zeros_like", value)
    return scope.op("_plus_scalar", zeros, scalar=number) if number else zeros


def corner(scope: Scope, value: Value, rank: int, kept: int = 1) -> Value:
    """Zeros with the first `kept` of a value's `rank` axes, and a size of 1 along the others."""
    ends = (None,) * kept + (1,) * (rank - kept)
    return scope.op("zeros_like", scope.op("slice", value, begin=(0,) * rank, end=ends) if rank > kept else value)


def positions(scope: Scope, x: Tensor) -> Value:
    """0, 1, … along the padded sequence, with no batch axis."""
    return scope.op("_contrib_arange_like", x.value, axis=1)


def presence(scope: Scope, x: Tensor) -> Value:
    """A row for each sequence of varying length: 1 for its elements, then 0 for its padding."""
    assert x.lengths is not None
    steps, lengths = scope.op("expand_dims", positions(scope, x), axis=0), scope.op("expand_dims", x.lengths, axis=1)
    return scope.op("broadcast_lesser", steps, lengths)


def aligned(scope: Scope, tensors: Sequence[Tensor]) -> list[Tensor]:
    """Require sequences to have the same lengths, and pad them all like the first."""
    first = next((x for x in tensors if x.lengths is not None), None)
    results = []
    for x in tensors:
        if first is not None and first.lengths is not None and x.lengths not in (None, first.lengths):
            assert x.lengths is not None
            scope.require(
                first.lengths,
                x.lengths,
                holds=np.equal,
                fault=lambda one, other, sources=(first.source, x.source): (
                    f"needs sequences of one length, but gets {one:.0f} elements from {sources[0]} "
                    f"and {other:.0f} from {sources[1]}."
                ),
            )
            value = scope.op("take", x.value, positions(scope, first), axis=1, mode="clip")
            x = x._replace(value=value, lengths=first.lengths)
        results.append(x)
    return results


def as_rows(scope: Scope, tensors: Sequence[Tensor]) -> tuple[Scope, list[Tensor]]:
    """Make a batch of all the elements of aligned sequences, and the scope that knows which of them are padding."""
    first, present = tensors[0], scope.present
    if first.lengths is not None:
        present = scope.op("Reshape", presence(scope, first), shape=(-1,))
    elif present is not None and first.shape is not None:
        present = scope.op("repeat", present, repeats=first.shape[0], axis=0)
    rows = [
        Tensor(scope.op("Reshape", x.value, shape=(-3, -2)), x.shape and x.shape[1:], None, x.source) for x in tensors
    ]
    return replace(scope, batch=rows[0].value, present=present), rows


def from_rows(scope: Scope, rows: Tensor, like: Tensor) -> Tensor:
    """Undo `as_rows`."""
    value = scope.op("reshape_like", rows.value, like.value, lhs_begin=0, lhs_end=1, rhs_begin=0, rhs_end=2)
    shape = None if rows.shape is None or like.shape is None else (like.shape[0], *rows.shape)
    return Tensor(value, shape, like.lengths, rows.source)


def shortened(scope: Scope, lengths: Value, span: int, stride: int = 1) -> Value:
    """How many windows of `span` elements fit into each sequence. There must be one: nothing is ever empty."""
    if span > 1:
        scope.require(
            lengths,
            holds=lambda given: given >= span,
            fault=lambda given: f"needs a sequence of at least {span} elements, but gets {given:.0f}.",
        )
    if stride == 1:
        return scope.op("_plus_scalar", lengths, scalar=1 - span)
    # The half keeps a quotient that should be whole from being rounded to just under that.
    room = scope.op("_plus_scalar", lengths, scalar=stride - span + 0.5)
    return scope.op("floor", scope.op("_div_scalar", room, scalar=stride))


def swapped(scope: Scope, value: Value, rank: int) -> Value:
    """Exchange the batch axis and the sequence axis. Between sequence layers, two such exchanges cancel."""
    axes, node = (1, 0, *range(2, rank)), scope.node(value)
    if node.op == "transpose" and node.get("axes") == axes:
        return node.inputs[0]
    return scope.op("transpose", value, axes=axes)


def last(scope: Scope, x: Tensor) -> Tensor:
    is_swapped = scope.node(x.value).op == "transpose"
    value = swapped(scope, x.value, len(x.sizes) + 1) if is_swapped else x.value
    axis = int(not is_swapped)
    if x.lengths is not None:
        return Tensor(_by_length(scope, "SequenceLast", value, x.lengths, axis=axis), x.sizes[1:])
    # Given no lengths, MXNet's SequenceLast takes them for its gradient from memory that it never set.
    final = scope.op("slice_axis", value, axis=axis, begin=x.sizes[0] - 1, end=x.sizes[0])
    return Tensor(scope.op("squeeze", final, axis=axis), x.sizes[1:])


def reverse(scope: Scope, x: Tensor) -> Tensor:
    rank = len(x.sizes) + 1
    value = _by_length(scope, "SequenceReverse", swapped(scope, x.value, rank), x.lengths)
    return x._replace(value=swapped(scope, value, rank))


def joined(scope: Scope, tensors: Sequence[Tensor]) -> Tensor:
    """Put sequences end to end, where some vary in length."""

    def join(one: Tensor, other: Tensor) -> Tensor:
        if one.lengths is None:
            lengths = other.lengths and scope.op("_plus_scalar", other.lengths, scalar=one.sizes[0])
            shape = (VARYING if lengths else one.sizes[0] + other.sizes[0], *one.sizes[1:])
            return Tensor(scope.op("Concat", one.value, other.value, dim=1, num_args=2), shape, lengths)
        # Two reversals move the first one's padding to the front, and two more move it behind them both.
        flush_right = scope.op("reverse", reverse(scope, one).value, axis=1)
        both = one._replace(value=scope.op("Concat", flush_right, other.value, dim=1, num_args=2))
        width = scope.op("sum", scope.op("ones_like", presence(scope, one)), axis=1)
        ends = [
            scope.op("elemwise_add", start, other.lengths)
            if other.lengths
            else scope.op("_plus_scalar", start, scalar=other.sizes[0])
            for start in (width, one.lengths)
        ]
        return reverse(scope, reverse(scope, both._replace(lengths=ends[0]))._replace(lengths=ends[1]))

    return reduce(join, tensors)


def _by_length(scope: Scope, op: str, value: Value, lengths: Value | None, **attrs: int) -> Value:
    return scope.op(op, value, *([lengths] if lengths else []), use_sequence_length=lengths is not None, **attrs)
