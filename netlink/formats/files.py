"""Saving, loading and exporting nets."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from netlink.errors import FormatError, OptionError, suggest
from netlink.formats.container import read_container, write_container
from netlink.formats.mxnet_export import export_mxnet
from netlink.formats.mxnet_import import load_mxnet
from netlink.nets import Net
from netlink.records import brief

KIND = "net"
VERSION = 1


def save(net: Net, path: str | os.PathLike[str]) -> None:
    path = _as_path(path)
    if path.suffix.lower() in (".json", ".params", ".onnx"):
        raise FormatError(f"`save` writes netlink's own format, so name the file {path.stem}.netlink, or use `export`.")
    write_container(path, KIND, VERSION, net)


def load(path: str | os.PathLike[str], *, epoch: int | None = None, input: Any = None) -> Net:
    """Read a net that `save` wrote, or an MXNet model: `NAME-symbol.json`, with its `.params` file beside it.

    `epoch` chooses among several `.params` files. `input` sets the net's input shape or encoder.
    """
    path = _as_path(path)
    if not path.is_file():
        symbol = Path(f"{path}-symbol.json")
        hint = f" Did you mean {symbol}?" if symbol.is_file() else ""
        raise FormatError(f"{path} {'is not a file' if path.exists() else 'does not exist'}.{hint}")
    if path.suffix.lower() in (".json", ".params"):
        return load_mxnet(path, epoch, input)
    if path.suffix.lower() == ".onnx":
        raise FormatError(f"{path} cannot be loaded: netlink writes ONNX files, but does not read them.")
    if epoch is not None:
        raise OptionError(f"epoch= chooses among an MXNet model's .params files, and {path.name} is not such a model.")
    net = read_container(path, KIND, VERSION)
    if not isinstance(net, Net):
        raise FormatError(f"{path} does not hold a net.")
    return net if input is None else net.changed(input=input)


def export(
    net: Net, path: str | os.PathLike[str], *, input: Any = None, epoch: int | None = None, **unknown: Any
) -> None:
    """Write `NAME-symbol.json` with `NAME-0000.params` (or the given `epoch`), or `NAME.onnx`.

    `input` is the shape to export for, where the net leaves it open.
    """
    for name in unknown:
        raise OptionError(f"export has no option {name!r}. {suggest(name, ('input', 'epoch'))}")
    path = _as_path(path)
    if path.name.endswith("-symbol.json"):
        export_mxnet(net if input is None else net.changed(input=input), path, 0 if epoch is None else epoch)
    elif path.suffix.lower() != ".onnx":
        raise FormatError(f"export writes NAME-symbol.json or NAME.onnx, and {path.name} is neither.")
    elif epoch is not None:
        raise OptionError("epoch= numbers an MXNet .params file; an ONNX file has none.")
    else:
        from netlink.formats.onnx import export_onnx

        export_onnx(net if input is None else net.changed(input=input), path)


def _as_path(given: Any) -> Path:
    if not isinstance(given, (str, os.PathLike)):
        raise OptionError(f"A net's file is given by its path, not as {brief(given)}.")
    return Path(given).expanduser()
