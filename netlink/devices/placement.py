"""From the options `target_device`, `engine` and `fallback` to where the work is done."""

from __future__ import annotations

import os
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from netlink import resources
from netlink.devices.problems import Problem
from netlink.devices.request import parse_request
from netlink.engine import Block, Feed, Program, Target, Worker, ask, evaluate
from netlink.errors import Reason
from netlink.graph import Array
from netlink.resources.selection import CPU_ENGINE, cpu_paclets


@dataclass(frozen=True, eq=False, repr=False)
class Device:
    """It prints as, and is equal to, `CPU` or `GPU 1 (name)`.

    >>> Device(1, "Tesla T4") == "GPU 1 (Tesla T4)"
    True
    """

    number: int | None = None
    name: str = ""
    others: tuple[Device, ...] = ()  # the cards that trained beside this one

    def __repr__(self) -> str:
        return "CPU" if self.number is None else ", ".join([f"GPU {self.number} ({self.name})", *map(str, self.others)])

    def __format__(self, spec: str) -> str:
        return format(str(self), spec)

    def __eq__(self, other: object) -> bool:
        return str(self) == str(other) if isinstance(other, (str, Device)) else NotImplemented

    def __hash__(self) -> int:
        return hash(str(self))


@dataclass(eq=False)
class Placement:
    """Where one call's work is done. This class is the CPU; those in gpus.py guard a card."""

    target: Target
    device: Device = Device()
    fallback_reason: Reason | None = None

    def evaluate(self, program: Program, feed: Feed) -> list[Array]:
        return evaluate(self.target, program, feed)

    def evaluate_block(self, program: Program, block: Block) -> list[Array]:
        """The joined outputs of several batches, for the price of one crossing to the worker."""
        return evaluate(self.target, program, block)

    def gradient(self, program: Program, feed: Feed, variable: str) -> Array:
        """That of the sum of the program's one output."""
        return ask(self.target, "gradients", program, feed, [variable])[1][variable]


class InWorker(Placement):
    """A trainer's own worker, which is free between its calls. A second would cost a start, and memory."""

    def __init__(self, worker: Worker) -> None:
        super().__init__(worker.target)
        self.worker = worker

    def evaluate(self, program: Program, feed: Feed) -> list[Array]:
        return self.worker.evaluate(program, feed)

    def evaluate_block(self, program: Program, block: Block) -> list[Array]:
        return self.worker.evaluate(program, block)


_on_cpu: dict[str | None, Placement] = {}


def place(
    target_device: Any = "CPU",
    engine: str | None = None,
    fallback: bool | None = None,
    *,
    doing: str = "evaluating",
    progress: bool = True,
) -> Placement:
    """Choose the device and get it ready. `doing` is for the warning that the CPU takes over."""
    # Every call of a net comes through here.
    is_default = type(target_device) is str and target_device == "CPU" and engine is None and fallback is None
    if is_default and (placement := _on_cpu.get(os.environ.get("NETLINK_ENGINE"))):
        return placement
    request = parse_request(target_device, engine, fallback)
    if request.device == "CPU":
        return on_cpu(request.engine)
    from netlink.devices.gpus import Undecided, on_gpus

    return Undecided(request, progress) if request.device == "Automatic" else on_gpus(request, doing, progress)


def on_cpu(engine: str | None) -> Placement:
    if engine not in _on_cpu:
        target = cpu_target(resources.current_platform(), engine)
        if target.engine == "torch" and not find_spec("torch"):
            problem = Problem("resources_missing", "PyTorch is not installed", "PyTorch", "Run `pip install torch`.")
            raise problem.error('The engine "torch" cannot be used')
        _on_cpu[engine] = Placement(target)
    return _on_cpu[engine]


def cpu_target(platform: str, engine: str | None = None) -> Target:
    """MXNet where it has a binary, else the bridge."""
    if engine != "torch" and cpu_paclets(platform):
        return Target("mxnet", CPU_ENGINE)
    if engine == "mxnet":
        remedy = "Leave out engine=, and unset NETLINK_ENGINE: the same nets then run on PyTorch."
        problem = Problem(
            "unsupported_os", f"{platform}, for which MXNet has no binary", "x86-64 Linux or macOS", remedy
        )
        raise problem.error('The engine "mxnet" cannot be used')
    return Target("torch", None)
