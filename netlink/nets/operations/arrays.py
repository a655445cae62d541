"""Moving numbers about."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

import numpy as np
from numpy.typing import ArrayLike

from netlink.data.shapes import VARYING, Shape, fixed_size, is_varying, spell
from netlink.graph import Value
from netlink.nets.layer import Misfit, engine_axis
from netlink.nets.operations.sequences import Common, aligned, filled, full_like, joined
from netlink.nets.tracing import Scope, Tensor


def common(scope: Scope, array: Value, shape: Shape) -> Common:
    """One of a layer's arrays, in a shape that suits its input."""
    return Common(scope.op("Reshape", array, shape=(1, *shape)), shape)


def constant(scope: Scope, array: ArrayLike) -> Common:
    return Common(scope.graph.constant(np.asarray(array, float)[None]), np.shape(array))


def per_example(scope: Scope, x: Tensor) -> Tensor:
    """Repeat what is common to the examples for each of them."""
    if not isinstance(x, Common):
        return x
    batch = scope.batch or scope.trace.batch
    if batch is None:
        scope.trace.pending.append("A net needs an input, so a NetArrayLayer can only be part of a NetGraph with one.")
        return Tensor(scope.op("pending"), x.shape)
    return Tensor(scope.op("broadcast_like", x.value, batch, lhs_axes=(0,), rhs_axes=(0,)), x.shape)


def reshape(scope: Scope, x: Tensor, shape: Shape) -> Tensor:
    """One size may be -1 for "the rest". A sequence of varying length keeps its first axis."""
    if is_varying(x.sizes) and shape[:1] == (-1,) and prod(shape[1:]) == fixed_size(x.sizes):
        shape = (VARYING, *shape[1:])
    if is_varying(shape) and x.sizes and not is_varying(x.sizes):
        shape = (x.sizes[0], *shape[1:])
    if is_varying(shape) != is_varying(x.sizes):
        raise Misfit(
            f"an array that can become {spell(shape)}", 'To reshape each element, begin the shape with "Varying".'
        )
    known, count = abs(fixed_size(shape)), fixed_size(x.sizes)
    result = tuple(count // known if size == -1 else size for size in shape)
    if fixed_size(result) != count:
        raise Misfit(f"{'a multiple of ' * (-1 in shape)}{known} numbers, to make {spell(shape)}")
    if result == x.shape:
        return x
    sizes = (0, 0, *result[1:]) if is_varying(result) else (-1, *result)
    return x._replace(value=scope.op("Reshape", x.value, shape=sizes), shape=result)


def with_axis(scope: Scope, x: Tensor, axis: int) -> Tensor:
    """Add an axis of size 1, which is the result's `axis`."""
    at = engine_axis(axis, (*x.sizes, 1)) - 1
    if at == 0 and is_varying(x.sizes):
        raise Misfit("the axis of varying length to stay first")
    return x._replace(value=scope.op("expand_dims", x.value, axis=at + 1), shape=(*x.sizes[:at], 1, *x.sizes[at:]))


def repeated(scope: Scope, x: Tensor, axis: int, count: int) -> Tensor:
    """Make `count` copies along a new axis."""
    x = with_axis(scope, x, axis)
    at = engine_axis(axis, x.sizes)
    value = scope.op("broadcast_axis", x.value, axis=at, size=count)
    return x._replace(value=value, shape=(*x.sizes[: at - 1], count, *x.sizes[at:]))


def transpose(scope: Scope, x: Tensor, axes: Sequence[int]) -> Tensor:
    order = [engine_axis(axis, x.sizes) for axis in axes]
    if sorted(order) != list(range(1, len(x.sizes) + 1)):
        raise Misfit(f"an array whose axes are {', '.join(map(str, sorted(axes)))}")
    if order == sorted(order):
        return x
    if is_varying(x.sizes) and order[0] != 1:
        raise Misfit("the axis of varying length to stay first")
    value = scope.op("transpose", x.value, axes=(0, *order))
    return x._replace(value=value, shape=tuple(x.sizes[axis - 1] for axis in order))


def catenate(scope: Scope, tensors: Sequence[Tensor], axis: int) -> Tensor:
    shapes = [x.sizes for x in tensors]
    at = engine_axis(axis, shapes[0]) - 1
    if len({(len(shape), *shape[:at], *shape[at + 1 :]) for shape in shapes}) > 1:
        raise Misfit(f"arrays that differ only along axis {axis}")
    tensors = [per_example(scope, x) for x in tensors]
    if at == 0 and any(map(is_varying, shapes)):
        return joined(scope, tensors)
    value = scope.op("Concat", *(x.value for x in aligned(scope, tensors)), dim=at + 1, num_args=len(tensors))
    return Tensor(
        value, (*shapes[0][:at], sum(shape[at] for shape in shapes), *shapes[0][at + 1 :]), tensors[0].lengths
    )


def padded(scope: Scope, x: Tensor, axis: int, before: int, after: int, number: float) -> Tensor:
    """Add copies of a number at both ends of an axis. MXNet's own operator pads only images and volumes."""
    if not before and not after:
        return x
    size = x.sizes[axis]
    if size == VARYING:
        assert x.lengths is not None
        x = filled(scope, x, number)._replace(lengths=scope.op("_plus_scalar", x.lengths, scalar=before + after))
    else:
        x = x._replace(shape=(*x.sizes[:axis], size + before + after, *x.sizes[axis + 1 :]))
    slab = full_like(scope, scope.op("slice_axis", x.value, axis=axis + 1, begin=0, end=1), number)
    ends = [[scope.op("repeat", slab, axis=axis + 1, repeats=count)] if count else [] for count in (before, after)]
    parts = [*ends[0], x.value, *ends[1]]
    return x._replace(value=scope.op("Concat", *parts, dim=axis + 1, num_args=len(parts)))
