"""What can be measured, and how users ask for it."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

from netlink.errors import OptionError
from netlink.records import brief, one_of, whole

OF_NUMBERS = {"MeanSquare": -1, "MeanDeviation": -1, "StandardDeviation": -1, "RSquared": 1}
OF_EACH_CLASS = {"Precision": 1, "Recall": 1, "F1Score": 1, "AreaUnderROCCurve": 1}
OF_RANKS = {"Accuracy": 1, "ErrorRate": -1}
OF_PROBABILITIES = {"MeanCrossEntropy": -1, "Perplexity": -1}
OF_PAIRS = {"ConfusionMatrix": 0, "ConfusionMatrixPlot": 0}
OF_CLASSES = OF_RANKS | OF_EACH_CLASS | OF_PAIRS | OF_PROBABILITIES

_DIRECTIONS = OF_CLASSES | OF_NUMBERS | {"Loss": -1}
_ALIASES = {
    "F1": "F1Score",
    "AUC": "AreaUnderROCCurve",
    "R2": "RSquared",
    "MSE": "MeanSquare",
    "MAE": "MeanDeviation",
    "RMSE": "StandardDeviation",
}
_AVERAGINGS = ("Macro", "Micro", "Weighted", "WeightedMacro", "PerClass")


class Measurement(NamedTuple):
    kind: str
    setting: Any = None  # the n of a top-n accuracy, or how classes are averaged
    port: str | None = None


def measurement_name(given: Any) -> Any:
    """Check a measurement, and return the key of its values: a name, (name, setting), or (name, setting, port).

    >>> measurement_name("accuracy"), measurement_name({"Measurement": "F1", "ClassAveraging": "micro"})
    ('Accuracy', ('F1', 'Micro'))
    """
    if isinstance(given, Mapping):
        keys = ("Measurement", "ClassAveraging", "Port")
        parts = {one_of("A key of a measurement", key, keys): value for key, value in given.items()}
        name, setting, port = _parts(parts.get("Measurement"))
        setting, port = parts.get("ClassAveraging", setting), parts.get("Port", port)
    else:
        name, setting, port = _parts(given)
    name = one_of("A measurement", name, [*_DIRECTIONS, *_ALIASES])
    kind = _ALIASES.get(name, name)
    if setting is not None:
        if kind in OF_RANKS:
            setting = whole(f"The n of a top-n {name}", setting)
        elif kind in OF_EACH_CLASS:
            setting = averaging_name(setting)
        else:
            raise OptionError(f"{name} takes no setting, but it has {brief(setting)}.")
    if port is not None and (kind == "Loss" or not isinstance(port, str)):
        raise OptionError(f"{name} cannot be measured for the port {brief(port)}.")
    return (name, setting, port) if port is not None else name if setting is None else (name, setting)


def measurement_names(given: Any) -> list[Any]:
    """Check one measurement or several."""
    return [measurement_name(each) for each in (given if is_several(given) else [given])]


def is_several(given: Any) -> bool:
    """A tuple is one measurement if its second part is a setting."""
    if isinstance(given, tuple) and len(given) in (2, 3):
        second = given[1]
        is_averaging = isinstance(second, str) and second.replace("_", "").lower() in map(str.lower, _AVERAGINGS)
        return not (second is None or isinstance(second, numbers.Number) or is_averaging)
    return isinstance(given, (list, tuple))


def averaging_name(given: Any) -> str:
    return one_of("The averaging of classes", given, _AVERAGINGS)


def parsed(name: Any) -> Measurement:
    """The meaning of a key that `measurement_name` returned."""
    word, setting, port = _parts(name)
    return Measurement(_ALIASES.get(word, word), setting, port)


def direction(name: Any) -> int:
    """1 if more is better, -1 if less is, and 0 if it is not one number."""
    kind, setting, _ = parsed(name)
    return 0 if setting == "PerClass" else _DIRECTIONS[kind]


def _parts(given: Any) -> tuple[Any, ...]:
    return (*given, None)[:3] if isinstance(given, tuple) and len(given) in (2, 3) else (given, None, None)
