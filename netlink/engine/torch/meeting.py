"""How the ranks of a job find each other, and at which address each listens."""

from __future__ import annotations

import ipaddress
import os
import secrets
import socket
import time
from datetime import timedelta
from typing import Any

import torch.distributed as dist

from netlink.engine.protocol import Meeting

_LOOPBACK = "127.0.0.1"
_SECONDS_BETWEEN_LOOKS = 0.02


def meet(meeting: Meeting) -> tuple[Any, str]:
    """Wait for all ranks. Return a store that is this meeting's alone, and this rank's address for the others."""
    if meeting.file:
        store = dist.FileStore(meeting.file, meeting.size)
        store.set_timeout(timedelta(seconds=meeting.patience))
        return store, _LOOPBACK
    deadline = time.monotonic() + meeting.patience
    while True:
        try:
            store = _store(meeting)
            route = _route(meeting.host, meeting.port)
            name, host = _welcome(store, meeting, deadline) if meeting.rank == 0 else _arrive(store, meeting, route[1])
            break
        except dist.DistError:
            # Where rank 0 serves the store, this may have been the closing one of the call before.
            if meeting.rank == 0 or meeting.launcher_has_store or time.monotonic() > deadline:
                raise
            time.sleep(_SECONDS_BETWEEN_LOOKS)
    # Many systems give their own name a loopback address, so the first machine asks how the others reach it.
    own = _route(host, meeting.port)[0] if _is_loopback(route[0]) and host else route[0]
    return dist.PrefixStore(name, store), _LOOPBACK if meeting.one_machine else own


def _store(meeting: Meeting) -> Any:
    serves = meeting.rank == 0 and not meeting.launcher_has_store
    options = {}
    if serves and (meeting.one_machine or _is_loopback(meeting.host)) and os.name == "posix":
        # Left to itself, the store would listen on every interface.
        address = _route(meeting.host, meeting.port)[1]
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        options["master_listen_fd"] = socket.create_server((address, meeting.port), family=family).detach()
    patience = timedelta(seconds=meeting.patience)
    return dist.TCPStore(meeting.host, meeting.port, None, serves, patience, wait_for_workers=False, **options)


# A launcher's store outlives calls and restarts, so its keys may be stale. Only an answer to a fresh token counts.
def _arrive(store: Any, meeting: Meeting, host: str) -> tuple[str, str]:
    token = secrets.token_hex(8)
    store.set(f"netlink/arrived/{meeting.rank}", token)
    name = store.get(f"netlink/answer/{token}").decode()
    store.set(f"{name}/{meeting.rank}", host)
    return name, store.get(f"{name}/host").decode()


def _welcome(store: Any, meeting: Meeting, deadline: float) -> tuple[str, str]:
    name, missing = f"netlink/{secrets.token_hex(8)}", list(range(1, meeting.size))
    while missing := [rank for rank in missing if not store.check([f"{name}/{rank}"])]:
        if time.monotonic() > deadline:
            raise TimeoutError(f"rank {', '.join(map(str, missing))} did not come")
        for rank in missing:
            if store.check([key := f"netlink/arrived/{rank}"]):
                store.set(f"netlink/answer/{store.get(key).decode()}", name)
        time.sleep(_SECONDS_BETWEEN_LOOKS)
    hosts = (store.get(f"{name}/{rank}").decode() for rank in range(1, meeting.size))
    host = next((host for host in hosts if not _is_loopback(host)), "")
    store.set(f"{name}/host", host)
    return name, host


def _route(host: str, port: int) -> tuple[str, str]:
    """This machine's address on the way to a host, and the host's own. Nothing is sent."""
    found = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)
    family, kind, _, _, address = min(found, key=lambda each: each[0] != socket.AF_INET)
    with socket.socket(family, kind) as probe:
        probe.connect(address)
        return probe.getsockname()[0], probe.getpeername()[0]


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
