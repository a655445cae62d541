"""Why a GPU cannot be used, in words that say what was found, what is needed and what to do."""

from __future__ import annotations

import os
import re
import sys
import warnings
from typing import NamedTuple

from netlink.errors import DeviceError, DeviceFallbackWarning, EngineError, Reason

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class Problem(NamedTuple):
    reason: Reason
    found: str
    needed: str
    remedy: str

    def error(self, headline: str = "The GPU cannot be used, and fallback is off") -> DeviceError:
        return DeviceError(self._message(headline), self.reason, self.remedy)

    def warn(self, instead: str) -> None:
        """`instead` says what the CPU does, as in "training on the CPU"."""
        message = self._message(f"The GPU cannot be used, so netlink is {instead}")
        warn_every_time(DeviceFallbackWarning(message, self.reason, self.remedy))

    def _message(self, headline: str) -> str:
        return f"{headline} ({self.reason}).\n  found: {self.found}\n  needs: {self.needed}\n{self.remedy}"


class Fault(Exception):
    """A GPU that was chosen has failed. It is caught inside netlink, and becomes a fallback or a DeviceError."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem.found)
        self.problem = problem


def warn_every_time(warning: Warning) -> None:
    """Warn at the user's line. With no registry, Python's once-per-line default is off and filters still apply."""
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    module = frame.f_globals.get("__name__", "<string>")
    warnings.warn_explicit(warning, type(warning), frame.f_code.co_filename, frame.f_lineno, module)


REINSTALL = "Check that `nvidia-smi` works. If not, reboot, and then reinstall the NVIDIA driver."
CHECK_HARDWARE = (
    "Run `netlink resources verify` and look for Xid errors in `dmesg`. Undo any overclocking and reboot. "
    "If it happens again, report it with the output of `netlink doctor`."
)

# By CUDA error code: its meaning, the remedy, and how the CUDA runtime words it in an engine's messages.
_CODES = {
    34: (
        "a stub library was loaded in place of the driver",
        "Take the `stubs` folder off LD_LIBRARY_PATH.",
        "stub library",
    ),
    35: ("the driver is too old", "Update the NVIDIA driver.", "driver version is insufficient"),
    46: (
        "the device is unavailable",
        "Another process holds it in exclusive mode. Find that one with `nvidia-smi` and wait for it, "
        "or allow sharing with `sudo nvidia-smi -c DEFAULT`.",
        "busy or unavailable",
    ),
    100: (
        "no device is visible",
        "Check CUDA_VISIBLE_DEVICES. Start a container with `docker run --gpus all`, "
        "and ask a scheduler for a GPU in the job's allocation, as with `--gres=gpu:1`.",
        "no CUDA-capable device",
    ),
    209: (
        "there is no kernel image for this GPU",
        'The GPU is outside the build\'s list. Install a PyTorch that has code for it, and pass engine="torch".',
        "no kernel image",
    ),
    222: (
        "the PTX code comes from a newer toolkit than the driver",
        "Update the NVIDIA driver.",
        "unsupported toolchain",
    ),
    802: (
        "the system is not ready",
        "Start Fabric Manager: `sudo systemctl start nvidia-fabricmanager`.",
        "system not yet initialized",
    ),
    803: (
        "the kernel driver and libcuda differ in version",
        "Reboot if the driver was upgraded. Else take the stale `compat` folder off the library path.",
        "unsupported display driver",
    ),
    804: (
        "forward compatibility was tried on a card without it",
        "Remove the `cuda-compat` package, or take its `compat` folder off the library path.",
        "forward compatibility",
    ),
    999: (
        "an unknown error, which often follows a suspend",
        "Reload the kernel module with `sudo rmmod nvidia_uvm && sudo modprobe nvidia_uvm`, or reboot.",
        "CUDA(?: error)?: unknown error",
    ),
}
_REASONS: dict[int, Reason] = {35: "driver_too_old", 100: "no_device"}
_OUT_OF_MEMORY = r"(?i)out of memory|OutOfMemory|_ALLOC_FAILED|Failed to find any .* algorithm"


def from_code(code: int, source: str, name: str = "") -> Problem:
    """`source` gave a CUDA error, which the driver may have a `name` for."""
    meaning, remedy, _ = _CODES.get(code, (name or "which netlink does not know", REINSTALL, ""))
    needed = "a visible NVIDIA GPU" if code == 100 else "a working NVIDIA driver and a free GPU"
    return Problem(_REASONS.get(code, "driver_error"), f"{source} gave CUDA error {code}: {meaning}", needed, remedy)


def is_out_of_memory(error: EngineError) -> bool:
    """A worker that the system has killed met the limit of the host's memory, not the card's."""
    return bool(re.search(_OUT_OF_MEMORY, str(error))) and "the system ran out of memory" not in str(error)


def from_engine(error: EngineError, gpu: object, otherwise: Reason = "engine_crashed") -> Problem:
    """Explain the failure of a GPU's worker."""
    text = str(error)
    if is_out_of_memory(error):
        remedy = "Use a smaller net or smaller inputs, or end the other programs that `nvidia-smi` shows on this GPU."
        return Problem("out_of_memory", f"{gpu} ran out of memory", "more free GPU memory", remedy)
    for code, (_, _, wording) in _CODES.items():
        if re.search(wording, text):
            return from_code(code, str(gpu))
    return Problem(otherwise, f"the engine failed on {gpu}. {text}", "a GPU that runs without errors", CHECK_HARDWARE)


def wrong_result(gpu: object, what: str) -> Problem:
    return Problem("self_test_failed", f"{gpu} computes wrongly: {what}", "a GPU that computes rightly", CHECK_HARDWARE)
