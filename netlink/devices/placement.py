"""From the options `target_device`, `engine` and `fallback` to a worker's target."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any

from netlink.engine import Feed, Program, Target, evaluate
from netlink.errors import Reason
from netlink.graph import Array
from netlink.records import one_of


@dataclass(frozen=True)
class Device:
    number: int | None = None
    name: str = ""

    def __str__(self) -> str:
        return "CPU" if self.number is None else f"GPU {self.number} ({self.name})"


@dataclass(frozen=True)
class Placement:
    target: Target
    device: Device = Device()
    fallback_reason: Reason | None = None

    def evaluate(self, program: Program, feed: Feed) -> list[Array]:
        return evaluate(self.target, program, feed)


def place(target_device: Any = "CPU", engine: str | None = None, fallback: bool | None = None) -> Placement:
    one_of("target_device", target_device, ["CPU"])
    engine = one_of("engine", engine or os.environ.get("NETLINK_ENGINE") or "mxnet", ["mxnet", "torch"])
    return Placement(Target(engine, "mxnet-cpu" if engine == "mxnet" else None))
