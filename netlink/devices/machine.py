"""What this machine has: its driver, its GPUs and its PyTorch, each asked in a child process."""

from __future__ import annotations

import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from importlib.util import find_spec
from typing import Any, NamedTuple

from netlink.devices.problems import REINSTALL, Problem, from_code
from netlink.errors import OptionError
from netlink.resources import cache
from netlink.resources.paclet import Capability

_DRIVER_SECONDS = 20.0  # eight cards without persistence mode take about ten to start
_PYTORCH_SECONDS = 180.0
_SECONDS_TO_REMEMBER_A_PROBLEM = 60
_QUESTIONS = os.path.join(os.path.dirname(__file__), "questions.py")


class Gpu(NamedTuple):
    number: int  # from 1, in PCI order among the visible ones
    name: str
    capability: Capability
    memory: int = 0
    handle: str = ""  # what CUDA_VISIBLE_DEVICES takes for it: its UUID, if the driver gives one
    status: int = 0  # the CUDA error that it answered with

    def __str__(self) -> str:
        return f"GPU {self.number} ({self.name})"


class Driver(NamedTuple):
    gpus: tuple[Gpu, ...] = ()
    cuda: int = 0  # as cuDriverGetVersion gives it: 11080 is 11.8
    version: str | None = None  # as nvidia-smi prints it
    path: str | None = None
    problem: Problem | None = None

    def __str__(self) -> str:
        return f"{f'driver {self.version}' if self.version else 'a driver'} for CUDA {cuda_text(self.cuda)}"


class PyTorch(NamedTuple):
    version: str
    cuda: str | None = None  # the toolkit that it was built with
    architectures: tuple[str, ...] = ()  # such as sm_90 for machine code, and compute_90 for PTX
    failure: str | None = None  # why it does not import


class _NoAnswer(Exception):
    pass


def cuda_text(cuda: int) -> str:
    return f"{cuda // 1000}.{cuda % 1000 // 10}"


_NO_CUDA = Driver()
_latest: tuple[object, float, Driver] | None = None


def find_driver() -> Driver:
    """Ask the driver, once for each environment. A problem may pass, so it is remembered only briefly."""
    global _latest
    if sys.platform == "darwin":
        return _NO_CUDA
    environment, latest = tuple(os.environ.items()), _latest
    if latest and latest[0] == environment and time.monotonic() < latest[1]:
        return latest[2]
    driver = _ask_driver()
    _latest = (environment, time.monotonic() + (_SECONDS_TO_REMEMBER_A_PROBLEM if driver.problem else 1e9), driver)
    return driver


def _ask_driver() -> Driver:
    needed = "a working NVIDIA driver"
    try:
        answer = _ask("driver", _driver_seconds(), "-S")
    except _NoAnswer as error:
        return Driver(problem=Problem("driver_error", f"the process that asked the driver {error}", needed, REINSTALL))
    path = answer["path"]
    if answer.get("absent"):
        remedy = (
            "Install the NVIDIA driver; netlink brings all the rest. Start a container with `docker run --gpus all`. "
            'Without an NVIDIA card, use target_device="CPU".'
        )
        return Driver(problem=Problem("no_driver", f"no NVIDIA driver: {path} is not on this system", needed, remedy))
    if "unloadable" in answer:
        found = f"the driver cannot be loaded: {answer['unloadable']}"
        return Driver(problem=Problem("driver_error", found, needed, REINSTALL))
    cards = sorted(answer["cards"], key=lambda card: card["pci"])
    gpus = tuple(_gpu(number, card) for number, card in enumerate(cards, 1))
    version = re.search(r"\.so\.(\d{3,}\.[\d.]+)$", path)
    problem = None
    if not gpus:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        source = path if visible is None else f"with CUDA_VISIBLE_DEVICES={visible!r}, {path}"
        problem = from_code(answer["status"] or 100, source, answer["status_name"])
    return Driver(gpus, answer["cuda"], version[1] if version else None, path, problem)


def _gpu(number: int, card: dict[str, Any]) -> Gpu:
    listed = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")[card["ordinal"] :]
    handle = card["uuid"] or (listed and listed[0].strip()) or str(card["ordinal"])
    major, minor = card["capability"]
    return Gpu(number, card["name"] or "unnamed", (major, minor), card["memory"], handle, card["status"])


def _driver_seconds() -> float:
    text = os.environ.get("NETLINK_DRIVER_TIMEOUT") or str(_DRIVER_SECONDS)
    with suppress(ValueError):
        if 0 < float(text) <= 3600:
            return float(text)
    raise OptionError(f"NETLINK_DRIVER_TIMEOUT must be a number of seconds up to 3600, but it is {text!r}.")


_builds: dict[str, PyTorch] = {}


def find_pytorch() -> PyTorch | None:
    """Describe the installed PyTorch. Importing it takes seconds, so the answer is kept until it is replaced."""
    spec = find_spec("torch")
    if spec is None or spec.origin is None:
        return None
    stat = os.stat(spec.origin)
    key = f"{spec.origin} {stat.st_ino} {stat.st_mtime_ns} {stat.st_ctime_ns}"
    if key not in _builds:
        note = cache.read_json(cache.cache_dir() / "devices" / "pytorch.json")
        if note.get("key") != key or not note.keys() >= {"version", "cuda", "architectures"}:
            try:
                note = {**_ask("pytorch", _PYTORCH_SECONDS), "key": key}
            except _NoAnswer as error:
                return PyTorch("", failure=f"the process that imported it {error}")
            if folder := cache.own_folder("devices"):
                cache.write_json(folder / "pytorch.json", note)
        _builds[key] = PyTorch(note["version"], note["cuda"], tuple(note["architectures"]))
    return _builds[key]


def _ask(question: str, seconds: float, *flags: str) -> dict[str, Any]:
    child = subprocess.Popen(
        [sys.executable, *flags, _QUESTIONS, question, *map(os.path.abspath, sys.path)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )
    try:
        output, errors = child.communicate(timeout=seconds)
    except subprocess.TimeoutExpired:
        raise _NoAnswer(f"hung: it gave no answer within {seconds:g} s") from None
    finally:
        child.kill()
        # A process that is stuck inside the kernel's driver cannot be killed, so the wait is short.
        with suppress(subprocess.TimeoutExpired):
            child.communicate(timeout=1)
    with suppress(ValueError, IndexError):
        return json.loads([line for line in output.splitlines() if line.startswith(b'{"')][-1])
    status = child.returncode
    how = f"crashed with signal {-status} ({signal.strsignal(-status)})" if status < 0 else f"exited with {status}"
    raise _NoAnswer(": ".join([how, *errors.decode(errors="replace").strip().splitlines()[-1:]]))
