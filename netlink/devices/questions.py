"""Questions for the NVIDIA driver and for PyTorch, which a child process runs as a script.

It imports nothing of netlink, so that it starts in milliseconds. The answer is its last line of JSON.
"""

from __future__ import annotations

import ctypes
import json
import os
import sys
from ctypes import byref, c_char_p, c_int, c_size_t, create_string_buffer

_WSL_DRIVER = "/usr/lib/wsl/lib/libcuda.so.1"
_CAPABILITY = (75, 76)  # numbers of device attributes
_PCI_ADDRESS = (50, 33, 34)
_NOT_FOUND = 500


class _Driver:
    def __init__(self, name: str) -> None:
        self._dll = ctypes.CDLL(name)

    def call(self, name: str, *arguments: object) -> int:
        """Return the status. Old drivers lack some functions."""
        function = getattr(self._dll, name, None)
        return function(*arguments) if function else _NOT_FOUND

    def number(self, name: str, *arguments: object) -> tuple[int, int]:
        value = c_int()
        return self.call(name, byref(value), *arguments), value.value

    def attributes(self, numbers: tuple[int, ...], device: int) -> tuple[int, list[int]]:
        answers = [self.number("cuDeviceGetAttribute", number, device) for number in numbers]
        return max(status for status, _ in answers), [value for _, value in answers]

    def text(self, name: str, device: int) -> str:
        text = create_string_buffer(256)
        return "" if self.call(name, text, len(text), device) else text.value.decode(errors="replace")

    def uuid(self, name: str, device: int) -> str:
        raw = create_string_buffer(16)
        if self.call(name, raw, device) or not any(raw.raw):
            return ""
        return "-".join(raw.raw[a:b].hex() for a, b in ((0, 4), (4, 6), (6, 8), (8, 10), (10, 16)))

    def card(self, ordinal: int) -> dict[str, object]:
        lost, device = self.number("cuDeviceGet", ordinal)
        status, capability = self.attributes(_CAPABILITY, device)
        major, minor, memory = c_int(), c_int(), c_size_t()
        if status and not self.call("cuDeviceComputeCapability", byref(major), byref(minor), device):
            status, capability = 0, [major.value, minor.value]
        if self.call("cuDeviceTotalMem_v2", byref(memory), device):
            self.call("cuDeviceTotalMem", byref(memory), device)
        # The two differ for a part of a partitioned card.
        whole, part = self.uuid("cuDeviceGetUuid", device), self.uuid("cuDeviceGetUuid_v2", device)
        uuid = f"MIG-{part}" if whole and part and whole != part else (whole or part) and f"GPU-{whole or part}"
        address = "{:04x}:{:02x}:{:02x}.0".format(*self.attributes(_PCI_ADDRESS, device)[1])
        return {
            "ordinal": ordinal,
            "status": lost or status,
            "name": self.text("cuDeviceGetName", device),
            "capability": capability,
            "memory": memory.value,
            "uuid": uuid,
            "pci": (self.text("cuDeviceGetPCIBusId", device) or address).lower(),
        }


def _mapped_path(name: str) -> str:
    try:
        with open("/proc/self/maps", errors="replace") as maps:
            return next((line.split(maxsplit=5)[5].strip() for line in maps if "/libcuda." in line), name)
    except OSError:
        return name


def driver() -> dict[str, object]:
    name = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
    try:
        try:
            cuda = _Driver(name)
        except OSError:
            if not os.path.exists(_WSL_DRIVER):
                raise
            cuda = _Driver(_WSL_DRIVER)
    except OSError as error:
        absent = isinstance(error, FileNotFoundError) or str(error).startswith(f"{name}: cannot open shared object")
        return {"path": name, "absent": absent, "unloadable": str(error)}
    status, count, status_name = cuda.call("cuInit", 0), 0, c_char_p()
    if not status:
        status, count = cuda.number("cuDeviceGetCount")
    if status:
        cuda.call("cuGetErrorName", status, byref(status_name))
    return {
        "path": _mapped_path(name),
        "cuda": cuda.number("cuDriverGetVersion")[1],
        "status": status,
        "status_name": (status_name.value or b"").decode(errors="replace"),
        "cards": [] if status else [cuda.card(ordinal) for ordinal in range(count)],
    }


def pytorch() -> dict[str, object]:
    import torch

    # The public list is empty unless a GPU is visible, and the answer must hold for any.
    flags = getattr(getattr(torch, "_C", None), "_cuda_getArchFlags", None)
    architectures = (flags() or "").split() if flags else torch.cuda.get_arch_list()
    return {"version": str(torch.__version__), "cuda": torch.version.cuda, "architectures": architectures}


if __name__ == "__main__":
    sys.path[:] = sys.argv[2:]
    print("\n" + json.dumps(driver() if sys.argv[1] == "driver" else pytorch()), flush=True)
    os._exit(0)  # a broken driver can hang in its destructors
