"""The worker process: loads one engine and answers its parent's requests until the parent is gone."""

from __future__ import annotations

import os
import pkgutil
import sys
import threading
import time
import traceback
from io import FileIO
from typing import Any, NoReturn

from netlink import resources
from netlink.engine.channel import Channel
from netlink.engine.crowding import Crowding
from netlink.engine.protocol import Block, Target
from netlink.errors import EngineError, NetlinkError
from netlink.graph import Array

SERVICE, BACKEND = 0, 1


class Service:
    """The objects that the parent can call, by number. It is itself number 0, and its backend is number 1."""

    def __init__(self) -> None:
        self.objects: dict[int, Any] = {SERVICE: self}
        self._runtime: resources.Runtime | None = None

    def start(self, backend: str, target: Target, runtime: resources.Runtime | None) -> None:
        self._runtime = runtime
        self.objects[BACKEND] = pkgutil.resolve_name(backend)(target, runtime)

    def create(self, handle: int, factory: str, argument: object) -> None:
        self.objects[handle] = getattr(self.objects[BACKEND], factory)(argument)

    def evaluate(self, handle: int, block: Block) -> list[Array]:
        return block.outputs(self.objects[handle].evaluate)

    def release(self, handle: int) -> None:
        del self.objects[handle]

    def libraries(self) -> tuple[resources.Library, ...]:
        return resources.mapped_libraries(self._runtime)


def main(shared: str) -> NoReturn:
    channel = Channel(FileIO(os.dup(0), "r"), FileIO(os.dup(1), "w"), int(shared) if shared else None)
    # Native libraries print where they please; the parent keeps it for error messages.
    os.dup2(2, 1)
    threading.Thread(target=_end_with_parent, args=(os.getppid(),), daemon=True).start()
    service, crowding = Service(), Crowding()
    try:
        while True:
            channel.send(_answer(service, *channel.receive()))
            crowding.adjust()
    except (EOFError, BrokenPipeError):
        # Engines hang or crash in their destructors, and there is nothing to save.
        os._exit(0)


def _answer(service: Service, handle: int, method: str, arguments: tuple[Any, ...]) -> tuple[bool, Any]:
    try:
        return True, getattr(service.objects[handle], method)(*arguments)
    except NetlinkError as error:
        return False, error
    except Exception as error:
        traceback.print_exc()
        return False, EngineError(f"The engine failed with {type(error).__name__}: {error}")


def _end_with_parent(parent: int) -> NoReturn:
    """A closed pipe ends an idle worker; this ends one that is computing, or stuck in a driver."""
    if sys.platform == "win32":
        import _winapi

        _winapi.WaitForSingleObject(_winapi.OpenProcess(_winapi.SYNCHRONIZE, False, parent), _winapi.INFINITE)
    else:
        while os.getppid() == parent:
            time.sleep(0.5)
    os._exit(0)
