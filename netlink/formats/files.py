"""Saving, loading and exporting nets."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from netlink.errors import FormatError
from netlink.formats.container import read_container, write_container
from netlink.nets import Net

KIND = "net"
VERSION = 1


def save(net: Net, path: str | os.PathLike[str]) -> None:
    write_container(Path(path).expanduser(), KIND, VERSION, net)


def load(path: str | os.PathLike[str], *, input: Any = None) -> Net:
    """Read a net that `save` wrote. `input` replaces its input shape or encoder."""
    path = Path(path).expanduser()
    if not path.is_file():
        raise FormatError(f"{path} {'is not a file' if path.exists() else 'does not exist'}.")
    net = read_container(path, KIND, VERSION)
    if not isinstance(net, Net):
        raise FormatError(f"{path} does not hold a net.")
    return net if input is None else net.changed(input=input)
