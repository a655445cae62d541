"""Finding a net's parts by position, name or path."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any

from netlink.errors import OptionError, suggest
from netlink.records import brief

Key = Any
"""A position from 0, a name, or a path of those: ("block", 0) or "block/0"."""


class UnknownPartError(OptionError, KeyError, IndexError):
    """A key names nothing in the net."""

    __str__ = OptionError.__str__  # KeyError's would put the message in quotes


def steps_of(key: Key) -> tuple[Any, ...]:
    """
    >>> steps_of("block/conv"), steps_of(("block", -1)), steps_of(2)
    (('block', 'conv'), ('block', -1), (2,))
    """
    given = key if isinstance(key, tuple) else (key,)
    if not given:
        raise OptionError("A path needs at least one name or position.")
    return tuple(step for each in given for step in (each.split("/") if isinstance(each, str) else (each,)))


def key_of(steps: Sequence[Any]) -> Key:
    """The key for what is left of a path. The names in an imported graph may themselves hold "/"."""
    if all(isinstance(step, str) for step in steps):
        return "/".join(steps)
    return steps[0] if len(steps) == 1 else tuple(steps)


def is_position(step: Any) -> bool:
    return isinstance(step, numbers.Integral) and not isinstance(step, bool)


def unknown_part(kind: str, step: Any, names: Sequence[str]) -> UnknownPartError:
    if not names:
        return UnknownPartError(f"The {kind} has no parts, so it has no {brief(step)}.")
    advice = f"Its positions are 0 to {len(names) - 1}." if is_position(step) else suggest(step, names)
    return UnknownPartError(f"The {kind} has no layer {brief(step)}. {advice}")
