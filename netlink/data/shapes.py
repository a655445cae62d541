"""The shape of one example, which never includes the batch axis."""

from __future__ import annotations

from math import prod
from typing import Any

from netlink.errors import OptionError
from netlink.records import brief, whole

VARYING = "Varying"

Shape = tuple[Any, ...]
"""Whole numbers. The first may be VARYING. In a declared input, None is any size that a whole batch shares."""


def as_shape(name: str, given: Any) -> Shape:
    """Check a shape as users write it.

    >>> as_shape("input", 3), as_shape("input", ["Varying", 8]), as_shape("input", "Real")
    ((3,), ('Varying', 8), ())
    """
    if isinstance(given, str) and given in ("Real", "Scalar"):
        return ()
    sizes = tuple(given) if isinstance(given, (tuple, list)) else (given,)
    if VARYING in sizes[1:]:
        raise OptionError(f'Only the first axis can be "Varying", but {name} is {brief(given)}.')
    return tuple(size if size in (None, VARYING) else whole(f"Each size in {name}", size) for size in sizes)


def is_varying(shape: Shape) -> bool:
    return bool(shape) and shape[0] == VARYING


def fits(declared: Shape, actual: Shape) -> bool:
    """Whether arrays of the `actual` shape may go where `declared` is asked for."""
    return len(declared) == len(actual) and all(d in (a, None, VARYING) for d, a in zip(declared, actual, strict=True))


def fixed_size(shape: Shape) -> int:
    """How many numbers an example holds, or each element of a sequence of varying length."""
    return prod(size for size in shape if isinstance(size, int))


def spell(shape: Shape | None) -> str:
    """
    >>> spell((3, 32, 32)), spell(("Varying", 8)), spell(()), spell(None)
    ('3 x 32 x 32', 'Varying x 8', 'scalar', '?')
    """
    return "?" if shape is None else " x ".join("any" if size is None else str(size) for size in shape) or "scalar"


def describe(shape: Shape) -> str:
    """
    >>> describe((128,))
    'a vector of 128 numbers'
    """
    if not shape:
        return "a single number"
    if is_varying(shape):
        return f"a sequence of varying length ({spell(shape)})"
    if len(shape) == 1:
        return f"a vector of {shape[0] or 'any count of'} number{'' if shape[0] == 1 else 's'}"
    return f"an array of {spell(shape)} numbers"
