"""Every error and warning that netlink raises."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from typing import Any, Literal

__all__ = [
    "DataError",
    "DeviceError",
    "DeviceFallbackWarning",
    "DivergenceError",
    "EngineError",
    "FormatError",
    "NetlinkError",
    "OptionError",
    "ResourceError",
    "ShapeError",
]

Reason = Literal[
    "unsupported_os",
    "no_driver",
    "driver_too_old",
    "driver_error",
    "no_device",
    "gpu_too_old",
    "gpu_too_new",
    "resources_missing",
    "self_test_failed",
    "out_of_memory",
    "engine_crashed",
]


class NetlinkError(Exception):
    """The base of all netlink errors."""


class OptionError(NetlinkError, ValueError, TypeError):
    """An option is unknown, or has a value that it cannot take."""


class ShapeError(NetlinkError):
    """Layers do not fit together, or data does not fit a net."""


class DataError(NetlinkError):
    """Data cannot be used as it is."""


class DivergenceError(NetlinkError):
    """Training reached a loss or an array that is not finite. `net` is the last sound net."""

    net: Any = None


class FormatError(NetlinkError):
    """A file is damaged, or is not of a kind that netlink reads or writes."""


class ResourceError(NetlinkError):
    """A paclet cannot be fetched, verified or loaded."""


class EngineError(NetlinkError):
    """The engine refused an operation, or its worker process died."""


class _Explained(Exception):
    """Carries a fixed `reason` for programs and a `remedy` for people."""

    def __init__(self, message: str, reason: Reason, remedy: str) -> None:
        super().__init__(message)
        self.reason = reason
        self.remedy = remedy

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.reason, self.remedy)


class DeviceError(_Explained, NetlinkError):
    """The requested device cannot be used, and falling back is not allowed or not possible."""


class DeviceFallbackWarning(_Explained, UserWarning):
    """The requested device cannot be used, so the CPU does the work."""


# What other frameworks call our options.
_FOREIGN_NAMES = {
    "max_training_rounds": ("epochs", "num_epochs", "n_epochs", "max_epochs", "max_iter", "rounds"),
    "learning_rate": ("lr",),
    "method": ("optimizer", "solver"),
    "loss_function": ("loss", "criterion"),
    "validation_set": ("validation_data", "validation_split"),
    "stopping_criterion": ("early_stopping", "patience"),
    "measurements": ("metrics",),
    "progress": ("verbose",),
    "progress_function": ("callback", "callbacks"),
    "random_seed": ("seed", "random_state"),
    "target_device": ("device", "ctx"),
    "l2": ("weight_decay",),
    "biases": ("bias", "use_bias"),
    "input": ("input_shape",),
    "Grayscale": ("gray", "grey"),
}


def suggest(name: object, known: Iterable[object]) -> str:
    """Return the sentence that follows an unknown name: the nearest known one, else a list of them.

    >>> suggest("batchsize", ["batch_size", "method"])
    "Did you mean 'batch_size'?"
    """
    names = {str(each).lower(): each for each in known}
    for ours, theirs in _FOREIGN_NAMES.items():
        if str(name) in theirs and ours.lower() in names:
            return f"Did you mean {names[ours.lower()]!r}?"
    if nearest := difflib.get_close_matches(str(name).lower(), names, n=1, cutoff=0.7):
        return f"Did you mean {names[nearest[0]]!r}?"
    shown = ", ".join(repr(each) for each in list(names.values())[:25])
    return f"Choose from {shown}{', …' if len(names) > 25 else ''}." if names else "There are none."
