"""What `netlink doctor` knows. Nothing is downloaded, and no engine is started."""

from __future__ import annotations

import os
import platform
from importlib import metadata
from typing import Any

from netlink import resources
from netlink.devices import trust
from netlink.devices.choice import Card, Machine, choose, judge
from netlink.devices.gpus import this_machine
from netlink.devices.machine import Gpu, cuda_text
from netlink.devices.placement import cpu_target
from netlink.devices.problems import Problem
from netlink.devices.request import parse_request
from netlink.engine import Target
from netlink.engine.cores import thread_count
from netlink.resources.selection import cpu_paclets

# A report is pasted in public, so it has only variables that hold no address with a password.
_VARIABLES = (
    "CUDA_VISIBLE_DEVICES",
    "CUDA_DEVICE_ORDER",
    "LD_LIBRARY_PATH",
    "LD_PRELOAD",
    "NETLINK_CACHE_DIR",
    "NETLINK_CATALOG",
    "NETLINK_ENGINE",
    "NETLINK_FALLBACK",
    "NETLINK_OFFLINE",
    "NETLINK_RESOURCE_PATH",
    "NETLINK_THREADS",
)


def paclets_to_install() -> list[str]:
    machine = this_machine()
    verdicts = [judge(machine, gpu, "mxnet") for gpu in machine.driver.gpus]
    names = [verdict.paclet for verdict in verdicts if isinstance(verdict, Target) and verdict.paclet]
    return list(dict.fromkeys([*cpu_paclets(machine.platform), *names]))


def report() -> dict[str, Any]:
    """The outer `reason` is None when some GPU is usable."""
    machine, request = this_machine(), parse_request("GPU")
    driver = machine.driver
    return {
        "netlink": _version("netlink-nn"),
        "python": platform.python_version(),
        "numpy": _version("numpy"),
        "pytorch": _version("torch"),
        "platform": machine.platform,
        "system": platform.platform(),
        "cpu": {"engine": cpu_target(machine.platform, request.engine).engine, "threads": thread_count()},
        "driver": driver.path
        and {"path": driver.path, "version": driver.version, "cuda": cuda_text(driver.cuda) if driver.cuda else None},
        "gpus": [_gpu(machine, gpu, request.engine) for gpu in driver.gpus],
        "cache": str(resources.cache_dir()),
        "paclets": [
            {"name": listed.paclet.name, "version": listed.paclet.version, "state": listed.state}
            for listed in resources.list_paclets()
        ],
        "environment": {name: os.environ[name] for name in _VARIABLES if name in os.environ},
        **_explained(choose(machine, request).problem),
    }


def _gpu(machine: Machine, gpu: Gpu, engine: str | None) -> dict[str, Any]:
    verdict = judge(machine, gpu, engine)
    card = Card(gpu, verdict) if isinstance(verdict, Target) else None
    return {
        "number": gpu.number,
        "name": gpu.name,
        "compute_capability": "{}.{}".format(*gpu.capability),
        "memory": gpu.memory,
        "usable": card is not None,
        "engine": card and card.target.engine,
        "paclet": card and card.target.paclet,
        "downloaded": card and trust.is_downloaded(card),
        "self_test_passed": card and trust.has_passed(machine, card),
        **_explained(verdict if isinstance(verdict, Problem) else None),
    }


def _explained(problem: Problem | None) -> dict[str, str | None]:
    return dict(problem._asdict()) if problem else dict.fromkeys(Problem._fields)


def _version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None
