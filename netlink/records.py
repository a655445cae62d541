"""Immutable values that declare their options once, as typed fields. Printing, equality and saving follow."""

from __future__ import annotations

import dataclasses
import inspect
import math
import numbers
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np

from netlink.errors import OptionError, suggest

if TYPE_CHECKING:
    from typing_extensions import Self, dataclass_transform
else:

    def dataclass_transform(**_: object) -> Any:
        return lambda cls: cls


T = TypeVar("T")


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(dataclasses.field,))
class Record:
    """Every subclass is a frozen dataclass.

    Class and field names are written to users' files: never rename one, and give each new field a default.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]
    kinds: ClassVar[dict[str, type[Record]]] = {}
    extra_options: ClassVar[tuple[str, ...]] = ()  # that are accepted, and kept in some field

    def __init_subclass__(cls) -> None:
        cls.__doc__ = cls.__doc__ or cls.__name__  # else dataclass spends a millisecond writing one
        dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)
        if cls.__module__.startswith("netlink."):
            Record.kinds[cls.__name__] = cls

    def __new__(cls, *_: Any, **options: Any) -> Self:
        for name in options.keys() - cls.__dataclass_fields__.keys() - set(cls.extra_options):
            known = [*(field.name for field in dataclasses.fields(cls) if field.init), *cls.extra_options]
            raise OptionError(f"{cls.__name__} has no option {name!r}. {suggest(name, known)}")
        return super().__new__(cls)

    def __post_init__(self) -> None:
        """Check the fields, and `settle` them into their one normal form."""

    def settle(self, **fields: object) -> None:
        """Set fields; only while the value is being made."""
        self.__dict__.update(fields)

    def options(self) -> dict[str, Any]:
        """The arguments that make this value again."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self) if field.init}

    def changed(self, **fields: Any) -> Self:
        return type(self)(**{**self.options(), **fields})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Record) and type(other) is type(self) and _same(self.options(), other.options())

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        shown = []
        positional = True
        for field in dataclasses.fields(self):
            if field.repr and field.init:
                value = getattr(self, field.name)
                if not _same(value, field.default):
                    shown.append(brief(value) if positional and not field.kw_only else f"{field.name}={brief(value)}")
                if not field.kw_only:
                    positional = positional and field.default in (dataclasses.MISSING, None) and value is not None
        return f"{type(self).__name__}({', '.join(shown)})"

    def __getstate__(self) -> dict[str, Any]:
        """Leave out whatever is cached."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}


def brief(value: object) -> str:
    """A repr that stays short, for messages and printed forms."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, np.ndarray):
        return f"<array of shape {value.shape}>"
    if isinstance(value, (tuple, list)) and len(value) > 10:
        return f"({', '.join(map(brief, value[:4]))}, … {len(value):,} in all)"
    text = repr(value)
    return text if len(text) <= 200 else text[:200] + "…"


def whole(name: str, value: Any, least: float = 1) -> int:
    """Check an option that is a whole number."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        bound = f" from {least}" if math.isfinite(least) else ""
        raise OptionError(f"{name} must be a whole number{bound}, but it is {brief(value)}.")
    return int(value)


def real(name: str, value: Any, least: float = -math.inf, below: float = math.inf, *, positive: bool = False) -> float:
    """Check an option that is a finite number."""
    number = float(value) if isinstance(value, numbers.Real) and not isinstance(value, bool) else math.nan
    if not (math.isfinite(number) and least <= number < below) or (positive and number <= 0):
        lower = " above 0" if positive else f" from {least:g}" if math.isfinite(least) else ""
        upper = f" and below {below:g}" if math.isfinite(below) else ""
        raise OptionError(f"{name} must be a number{lower}{upper}, but it is {brief(value)}.")
    return number


def one_of(name: str, value: object, choices: Iterable[T]) -> T:
    """Check an option that is one of some words, in any letter case, and return it as `choices` spells it."""
    choices = list(choices)
    for choice in choices:
        if isinstance(value, str) and _folded(value) == _folded(str(choice)):
            return choice
    raise OptionError(f"{name} cannot be {brief(value)}. {suggest(value, choices)}")


def check_function(name: str, given: Any, argument: str) -> None:
    """Check an option that is None or a function of one `argument`."""
    if given is None:
        return
    try:
        inspect.signature(given, follow_wrapped=False).bind(None)
    except ValueError:  # some built-in functions do not tell
        return
    except TypeError:
        raise OptionError(f"{name} must be a function of one argument, {argument}, but it is {brief(given)}.") from None


def _folded(word: str) -> str:
    return word.replace("_", "").lower()


def _same(one: object, other: object) -> bool:
    if isinstance(one, np.ndarray) or isinstance(other, np.ndarray):
        return isinstance(one, np.ndarray) and isinstance(other, np.ndarray) and np.array_equal(one, other)
    if isinstance(one, Mapping) and isinstance(other, Mapping):
        return list(one) == list(other) and all(_same(one[key], other[key]) for key in one)
    return one == other
