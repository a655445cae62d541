"""Which arrays are trained, and how fast."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from netlink.errors import OptionError, suggest
from netlink.nets.imported import ImportedNet
from netlink.nets.net import Net
from netlink.records import real


def array_multipliers(net: Net, option: Mapping[Any, float] | list[tuple[Any, float]] | None) -> dict[str, float]:
    """Return the multiplier of each array. The deepest key that covers it decides, and among equals the last.

    A key is a name, a position, a slice or a range, or a path of those as a tuple or as "block/conv/weights".
    None or ... stands for every array that no other key covers.
    """
    multipliers = dict.fromkeys(net.arrays, 1.0)
    pairs = option.items() if isinstance(option, Mapping) else option or ()
    for key, value in sorted(pairs, key=lambda pair: len(_steps(pair[0]))):
        multiplier = real(f"The learning-rate multiplier of {key!r}", value, 0)
        multipliers.update(dict.fromkeys(_covered(net, "", _steps(key), key), multiplier))
    return multipliers


def _steps(key: Any) -> tuple[Any, ...]:
    if key is None or key is Ellipsis:
        return ()
    return key if isinstance(key, tuple) else tuple(key.split("/")) if isinstance(key, str) else (key,)


def _covered(net: Net, prefix: str, steps: tuple[Any, ...], key: Any) -> list[str]:
    if not steps:
        return [owner + name for _, owner, part in net.walk((), prefix) for name in part.values]
    prefix, step, names = net.array_prefix(prefix), steps[0], list(net.children)
    if not names:
        rest = step if len(steps) == 1 else "/".join(map(str, steps))
        own = net.arrays_at(rest) if isinstance(net, ImportedNet) else [_name(str(rest), list(net.values), key)]
        return [prefix + name for name in own]
    if isinstance(step, range):
        step = slice(step.start, step.stop, step.step)
    if isinstance(step, slice):
        # Ends are positions or names; as ever, the stop is left out.
        ends = [
            end if isinstance(end, (int, type(None))) else names.index(_name(end, names, key))
            for end in (step.start, step.stop)
        ]
        chosen = names[ends[0] : ends[1] : step.step]
        if not chosen:
            raise OptionError(f"learning_rate_multipliers names {key!r}, which covers none of {len(names)} layers.")
    else:
        chosen = [_name(step, names, key)]
    return [array for name in chosen for array in _covered(net.children[name], f"{prefix}{name}/", steps[1:], key)]


def _name(step: Any, names: list[str], key: Any) -> str:
    if hasattr(step, "__index__") and -len(names) <= step < len(names):
        return names[step]
    if step not in names:
        raise OptionError(f"learning_rate_multipliers names {key!r}, which the net lacks. {suggest(step, names)}")
    return step
