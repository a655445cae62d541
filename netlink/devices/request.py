"""The options `target_device`, `engine` and `fallback`, checked."""

from __future__ import annotations

import numbers
import os
from typing import Any, Literal, NamedTuple

from netlink.errors import DeviceError, OptionError
from netlink.records import brief, one_of

_FORMS = '"CPU", "GPU", ("GPU", 2), ("GPU", [1, 2]), ("GPU", "All") or "Automatic"'
_SWITCHES = {"1": True, "true": True, "yes": True, "on": True, "0": False, "false": False, "no": False, "off": False}


class NoSuchGpu(DeviceError, OptionError):
    """A number names no card. That is a mistake in the call, so it is never answered by falling back."""

    @classmethod
    def because(cls, found: str, remedy: str) -> NoSuchGpu:
        return cls(f"{found}\n{remedy}", "no_device", remedy)


class Request(NamedTuple):
    device: Literal["CPU", "GPU", "Automatic"] = "GPU"
    cards: tuple[int, ...] | Literal["First", "All"] = "First"
    engine: str | None = None
    fallback: bool = True


def parse_request(target_device: Any, engine: str | None = None, fallback: bool | None = None) -> Request:
    """Options that are None take their defaults from the environment.

    >>> parse_request(("gpu", [2, 1]), "torch", False)
    Request(device='GPU', cards=(2, 1), engine='torch', fallback=False)
    """
    if engine is not None:
        engine = one_of("engine", engine, ["mxnet", "torch"])
    elif default := os.environ.get("NETLINK_ENGINE"):
        engine = one_of("NETLINK_ENGINE", default, ["mxnet", "torch"])
    if fallback is None:
        switch = os.environ.get("NETLINK_FALLBACK", "").strip() or "1"
        if (fallback := _SWITCHES.get(switch.lower())) is None:
            raise OptionError(f"NETLINK_FALLBACK must be 0 or 1, but it is {switch!r}.")
    elif fallback not in (True, False):
        raise OptionError(f"fallback must be True or False, but it is {brief(fallback)}.")
    word = target_device.lower() if isinstance(target_device, str) else None
    for device in ("CPU", "GPU", "Automatic"):
        if word == device.lower():
            return Request(device, "First", engine, bool(fallback))
    is_pair = isinstance(target_device, (tuple, list)) and len(target_device) == 2
    if not is_pair or str(target_device[0]).upper() != "GPU":
        raise OptionError(f"target_device cannot be {brief(target_device)}. It is one of {_FORMS}.")
    return Request("GPU", _cards(target_device[1]), engine, bool(fallback))


def _cards(given: Any) -> tuple[int, ...] | Literal["All"]:
    if isinstance(given, str) and given.lower() == "all":
        return "All"
    cards = list(given) if isinstance(given, (list, tuple, range)) else [given]
    if not cards or not all(isinstance(card, numbers.Integral) and not isinstance(card, bool) for card in cards):
        raise OptionError(f"target_device cannot name the GPU {brief(given)}. It is one of {_FORMS}.")
    if min(cards) < 1:
        raise NoSuchGpu.because(
            f"There is no GPU {min(cards)}: GPUs count from 1, so the card that nvidia-smi calls 0 is GPU 1.",
            'Use ("GPU", 1) for the first card, or "GPU" for the first usable one. `netlink doctor` lists them.',
        )
    if len(set(cards)) < len(cards):
        raise OptionError(f"target_device lists a GPU twice: {brief(given)}.")
    return tuple(map(int, cards))
