"""Python's indexing. An index is kept as its text, such as "1:, 0", since slices cannot be saved."""

from __future__ import annotations

import re
from math import inf
from typing import Any

import numpy as np

from netlink.data.shapes import VARYING
from netlink.errors import OptionError
from netlink.nets.layer import Misfit
from netlink.nets.operations.arrays import catenate, with_axis
from netlink.nets.operations.sequences import last, reverse, shortened
from netlink.nets.tracing import Scope, Tensor
from netlink.records import brief, whole


def spelled(index: Any) -> str:
    """Check an index, or the text of one.

    >>> spelled((slice(1, None), ..., [0, 2])), spelled("::-1,0")
    ('1:, ..., [0, 2]', '::-1, 0')
    """
    entries = _parsed(index) if isinstance(index, str) else index if isinstance(index, tuple) else (index,)
    entries = [entry.tolist() if isinstance(entry, (np.ndarray, np.generic)) else entry for entry in entries]
    texts = list(map(_spelled, entries))
    lists, numbers = (sum(isinstance(entry, kind) for entry in entries) for kind in (list, int))
    if not texts or texts.count("...") > 1 or (lists and lists + numbers > 1):
        raise OptionError(f"An index takes at most one ..., and a list only beside slices, but it is {brief(index)}.")
    return ", ".join(texts)


def part(scope: Scope, x: Tensor, index: str) -> Tensor:
    entries = _parsed(index)
    used = sum(entry is not None and entry is not ... for entry in entries)
    spare, axis = len(x.sizes) - used, 0
    if spare < 0:
        raise Misfit(f"an array of at least {used} axes, for the index [{index}]")
    for entry in entries:
        if entry is None:
            x = with_axis(scope, x, axis)
        elif isinstance(entry, list):
            x = catenate(scope, [_range(scope, x, axis, _only(x, axis, each)) for each in entry], axis)
        elif isinstance(entry, slice):
            x = _range(scope, x, axis, entry)
        elif entry is not ...:
            x = _element(scope, x, axis, entry)
        axis += spare if entry is ... else not isinstance(entry, int)
    return x


def _element(scope: Scope, x: Tensor, axis: int, position: int) -> Tensor:
    if axis == 0 and x.lengths is not None and position < 0:
        return last(scope, x._replace(lengths=shortened(scope, x.lengths, -position)))
    x = _range(scope, x, axis, _only(x, axis, position))
    return x._replace(value=scope.op("squeeze", x.value, axis=axis + 1), shape=x.sizes[:axis] + x.sizes[axis + 1 :])


def _only(x: Tensor, axis: int, position: int) -> slice:
    size = x.sizes[axis]
    if size != VARYING and not -size <= position < size:
        raise Misfit(f"an array with a position {position} along axis {axis}", "Positions count from 0.")
    return slice(position, position + 1 or None)


def _range(scope: Scope, x: Tensor, axis: int, span: slice) -> Tensor:
    if span == slice(None):
        return x
    if x.sizes[axis] == VARYING:
        return _range_of_sequence(scope, x, span)
    chosen = range(x.sizes[axis])[span]
    if not chosen:
        raise Misfit(f"an array with something at [{_spelled(span)}] along axis {axis}")
    low, high = sorted((chosen[0], chosen[-1]))
    if abs(chosen.step) == 1:
        value = scope.op("slice_axis", x.value, axis=axis + 1, begin=low, end=high + 1)
    else:
        earlier = axis + 1
        ends = {"begin": (*[0] * earlier, low), "end": (*[None] * earlier, high + 1)}
        value = scope.op("slice", x.value, **ends, step=(*[1] * earlier, abs(chosen.step)))
    value = scope.op("reverse", value, axis=axis + 1) if chosen.step < 0 else value
    return x._replace(value=value, shape=(*x.sizes[:axis], len(chosen), *x.sizes[axis + 1 :]))


def _range_of_sequence(scope: Scope, x: Tensor, span: slice) -> Tensor:
    assert x.lengths is not None
    start, stop = span.start or 0, span.stop
    if span == slice(None, None, -1):
        return reverse(scope, x)
    if span.step in (None, 1):
        if start >= 0 and (stop is None or stop < 0):
            value = scope.op("slice_axis", x.value, axis=1, begin=start, end="None") if start else x.value
            return x._replace(value=value, lengths=shortened(scope, x.lengths, 1 + start - (stop or 0)))
        if 0 <= start < stop:
            shortened(scope, x.lengths, stop)
            return Tensor(scope.op("slice_axis", x.value, axis=1, begin=start, end=stop), (stop - start, *x.sizes[1:]))
        if start < 0 and (stop is None or start < stop < 0):
            return reverse(scope, _range_of_sequence(scope, reverse(scope, x), slice(-(stop or 0), -start)))
    raise Misfit(f"an axis of fixed size, for the slice [{_spelled(span)}]")


def _spelled(entry: Any) -> str:
    if entry is None or entry is ...:
        return "None" if entry is None else "..."
    if isinstance(entry, list) and entry:
        return str([whole("Each position in an index", each, -inf) for each in entry])
    if isinstance(entry, slice) and entry.step != 0:
        bounds = (entry.start, entry.stop, *([] if entry.step is None else [entry.step]))
        return ":".join("" if each is None else str(whole("Each bound of a slice", each, -inf)) for each in bounds)
    return str(whole("An index that is no slice or list", entry, -inf))


def _parsed(text: str) -> list[Any]:
    def entry(word: str) -> Any:
        if word in ("None", "..."):
            return None if word == "None" else ...
        if word.startswith("["):
            return [int(each) for each in word[1:-1].split(",")]
        return slice(*(int(each) if each else None for each in word.split(":"))) if ":" in word else int(word)

    try:
        return [entry(word) for word in re.findall(r"\[.*?\]|[^,]+", text.replace(" ", ""))]
    except (ValueError, TypeError):
        raise OptionError(f'{brief(text)} is not an index such as "0", "1:" or ":, -1".') from None
