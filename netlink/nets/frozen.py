"""Mappings and arrays that refuse to change."""

from __future__ import annotations

from typing import Any, NoReturn, TypeVar

from netlink.graph import Array

T = TypeVar("T")


class FrozenDict(dict[str, T]):
    """A net caches its shapes and its program, so a change made in place would be ignored by some methods only."""

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("A net cannot be changed in place. `replace` and `with_arrays` return a changed one.")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self),)


def frozen(array: Array) -> Array:
    """The array if it is read-only, else a read-only copy."""
    return locked(array.copy()) if array.flags.writeable else array


def locked(array: Array) -> Array:
    """Make an array that nobody else holds read-only."""
    array.flags.writeable = False
    return array
