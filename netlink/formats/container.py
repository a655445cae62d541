"""netlink's own files: a safetensors file whose metadata describes records, in JSON, and points to its arrays."""

from __future__ import annotations

import hashlib
import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from netlink.errors import FormatError, NetlinkError
from netlink.formats.atomic import write_atomically
from netlink.graph import Array
from netlink.records import Record, brief


def write_container(path: Path, kind: str, version: int, content: object) -> None:
    from safetensors.numpy import save

    text, arrays = _encoded(content)
    metadata = {"netlink": kind, "version": str(version), "content": text, "crc32": _checksum(text, arrays)}
    write_atomically(path, save(arrays, metadata))


def read_container(path: Path, kind: str, newest_version: int) -> Any:
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if metadata.get("netlink") != kind:
                raise FormatError(f"{path} is a safetensors file, but not a netlink {kind}.")
            if int(metadata["version"]) > newest_version:
                raise FormatError(
                    f"{path} has format version {metadata['version']}, and this netlink reads up to {newest_version}. "
                    "Upgrade netlink."
                )
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (it is not a dict)
        if _checksum(metadata["content"], arrays) != metadata["crc32"]:
            raise FormatError(f"{path} is damaged: its content does not match its checksum.")
        for array in arrays.values():
            array.flags.writeable = False
        return _decoded(json.loads(metadata["content"]), arrays, path)
    except FormatError:
        raise
    except SafetensorError as error:
        raise FormatError(f"{path} is truncated, damaged or not a netlink {kind} ({error}).") from error
    except OSError as error:
        raise FormatError(f"{path} cannot be read: {error.strerror or error}.") from error
    except (NetlinkError, LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise FormatError(f"{path} does not describe a valid {kind}: {error}") from error


def digest(content: object) -> str:
    """A hash of anything that can be saved. Options at their defaults are left out, so new ones do not change it."""
    text, arrays = _encoded(content, defaults=False)
    return hashlib.sha256((text + _checksum("", arrays)).encode()).hexdigest()


def _encoded(content: object, *, defaults: bool = True) -> tuple[str, dict[str, Array]]:
    arrays: dict[str, Array] = {}
    names: dict[int, str] = {}

    def plain(value: Any) -> Any:
        if isinstance(value, Record):
            fields = value.__dataclass_fields__
            options = {
                name: plain(option)
                for name, option in value.options().items()
                if defaults or type(option) is not type(fields[name].default) or option != fields[name].default
            }
            return {"kind": type(value).__name__, "options": options}
        if isinstance(value, np.ndarray):
            # An array that several layers share is written once.
            name = names.setdefault(id(value), str(len(names))) if defaults else str(len(arrays))
            arrays[name] = np.require(value, requirements="C")
            return {"array": name}
        if isinstance(value, Mapping):
            return {"items": [[plain(key), plain(item)] for key, item in value.items()]}
        if isinstance(value, (tuple, list)):
            return [plain(item) for item in value]
        if value is None or isinstance(value, (str, int, float, np.generic)):
            return value.item() if isinstance(value, np.generic) else value
        raise FormatError(f"{brief(value)} cannot be saved.")

    return json.dumps(plain(content), separators=(",", ":")), arrays


def _decoded(plain: Any, arrays: Mapping[str, Array], path: Path) -> Any:
    if isinstance(plain, list):
        return tuple(_decoded(item, arrays, path) for item in plain)
    if not isinstance(plain, dict):
        return plain
    if "array" in plain:
        return arrays[plain["array"]]
    if "items" in plain:
        return dict(_decoded(plain["items"], arrays, path))
    kind = Record.kinds.get(plain["kind"])
    if kind is None or not plain["options"].keys() <= kind.__dataclass_fields__.keys():
        raise FormatError(f"{path} holds a {brief(plain['kind'])} that this netlink does not know. Upgrade netlink.")
    return kind(**{name: _decoded(option, arrays, path) for name, option in plain["options"].items()})


def _checksum(text: str, arrays: Mapping[str, Array]) -> str:
    checksum = zlib.crc32(text.encode())
    for name in sorted(arrays):
        array = arrays[name]
        checksum = zlib.crc32(array.data, zlib.crc32(f"{name} {array.dtype} {array.shape}".encode(), checksum))
    return f"{checksum:08x}"
