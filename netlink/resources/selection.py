"""Turns names and GPU capabilities into the paclets that they stand for."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from netlink.errors import ResourceError
from netlink.resources import pins
from netlink.resources.paclet import Capability, has_code_for, parse_capability

CPU_ENGINE = "mxnet-cpu"
Names = str | Iterable[str]
Gpus = Capability | str | float | list[Capability | str | float] | None


class Selection(NamedTuple):
    names: list[str]
    bridged: list[str]  # the capabilities that only PyTorch can serve


def flatten(names: Iterable[Names]) -> list[str]:
    """Accept both `install("a", "b")` and `install(["a", "b"])`."""
    return [name for each in names for name in ([each] if isinstance(each, str) else each)]


def cpu_paclets(platform: str) -> list[str]:
    return [CPU_ENGINE] if CPU_ENGINE in pins.catalog(platform) else []


def for_gpus(gpus: Gpus, platform: str) -> Selection:
    """Return what these cards need, with the CPU engine to fall back on."""
    capabilities = [parse_capability(each) for each in (gpus if isinstance(gpus, list) else [gpus]) if each is not None]
    if not capabilities:
        return Selection([], [])
    if platform.startswith("macos"):
        raise ResourceError(f"No NVIDIA GPU can be used on {platform}. Leave out --gpu.")
    engines = [paclet for paclet in pins.catalog(platform).values() if paclet.engine and paclet.capabilities]
    selection = Selection(cpu_paclets(platform), [])
    for capability in capabilities:
        shown = "{}.{}".format(*capability)
        if able := [engine.name for engine in engines if has_code_for(engine, capability)]:
            selection.names.append(able[0])
        elif engines and capability < (oldest := min(engine.capabilities[0] for engine in engines)):
            raise ResourceError(
                f"A GPU of compute capability {shown} is too old: the least is {oldest[0]}.{oldest[1]}. "
                "Leave out --gpu to train on the CPU."
            )
        else:
            selection.bridged.append(shown)
    return selection
