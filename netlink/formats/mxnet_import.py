"""From an MXNet checkpoint to a net: find the files, and take out of the graph what served only MXNet's trainer."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from netlink.errors import FormatError, OptionError
from netlink.formats.mxnet_arrays import read_arrays
from netlink.formats.mxnet_symbols import read_symbol
from netlink.formats.mxnet_upgrade import evaluation_graph
from netlink.graph import Array
from netlink.nets.imported import ImportedNet, SymbolGraph
from netlink.records import brief, whole

_ARRAY_NAME = re.compile(r".*(weight|bias|gamma|beta|_parameters|(moving|running)_(mean|var))")
_TAKE_ARRAYS = ("BatchNorm", "Convolution", "Deconvolution", "Embedding", "FullyConnected", "InstanceNorm", "LayerNorm")


def load_mxnet(path: Path, epoch: int | None = None, input: Any = None) -> ImportedNet:
    """`path` is the symbol file, or one epoch's .params file."""
    symbol_path, arrays_path = _checkpoint(path, epoch)
    file = read_symbol(symbol_path)
    arrays = _named_arrays(arrays_path) if arrays_path else {}
    shapes = {name: array.shape for name, array in arrays.items()}
    asked_for: Collection[str] = input if isinstance(input, Mapping) else ()
    try:
        symbol = evaluation_graph(file, shapes, asked_for)
        if missing := _missing_arrays(symbol, asked_for):
            if arrays_path is None:
                raise FormatError(f"It needs a .params file beside it, such as {prefix_of(path).name}-0000.params.")
            raise FormatError(f"{arrays_path.name} lacks the arrays {brief(missing)}. Do the files belong together?")
        net = ImportedNet(symbol, values={name: _real(name, arrays[name]) for name in symbol.array_shapes})
    except FormatError as error:
        raise FormatError(f"{symbol_path} cannot be loaded. {error}") from None
    except (TypeError, ValueError, LookupError, ArithmeticError) as error:
        raise FormatError(f"{symbol_path} is damaged: a node has an attribute of the wrong kind ({error}).") from error
    return net if input is None else net.changed(input=input)


def prefix_of(symbol_path: Path) -> Path:
    """
    >>> prefix_of(Path("mnet.25-symbol.json")).name
    'mnet.25'
    """
    return symbol_path.with_name(re.sub(r"(.)[-_.]symbol$", r"\1", symbol_path.stem, flags=re.IGNORECASE))


def _checkpoint(path: Path, epoch: int | None) -> tuple[Path, Path | None]:
    if path.suffix.lower() == ".params":
        if epoch is not None:
            raise OptionError(f"{path.name} is one epoch's file already, so epoch= has nothing to choose.")
        stems = (path.stem, re.sub(r"-\d+$", "", path.stem))
        for name in (f"{stem}{ending}" for ending in ("-symbol.json", ".json") for stem in stems):
            if path.with_name(name).is_file():
                return path.with_name(name), path
        raise FormatError(
            f"{path} holds only arrays, and there is no {stems[1]}-symbol.json beside it. "
            "In Gluon, `export` writes both files; `save_parameters` does not."
        )
    pattern = re.compile(re.escape(prefix_of(path).name) + r"(?:-(\d+))?\.params")
    beside = sorted(each for each in path.parent.iterdir() if each.is_file() and pattern.fullmatch(each.name))
    epochs = {each: int(match[1]) for each in beside if (match := pattern.fullmatch(each.name)) and match[1]}
    listed = ", ".join(map(str, sorted(set(epochs.values())))) or "none"
    if epoch is not None:
        beside = [each for each in epochs if epochs[each] == whole("epoch", epoch, 0)]
        if not beside:
            raise FormatError(
                f"{path} has no .params file for epoch {epoch} beside it. The epochs there are: {listed}."
            )
    if len(beside) > 1:
        raise FormatError(
            f"{path} has several .params files beside it: {brief(tuple(each.name for each in beside))}. "
            f"Choose one of the epochs {listed} with epoch= (--epoch in a shell), or give the .params file's path."
        )
    return path, beside[0] if beside else None


def _named_arrays(path: Path) -> dict[str, Array]:
    arrays: dict[str, Array] = {}
    for stored, array in read_arrays(path):
        if stored is None:
            raise FormatError(f"{path} holds arrays without names, so they cannot be matched to a graph.")
        name, array = re.sub("^(arg|aux):", "", stored), np.atleast_1d(array)
        if (first := arrays.setdefault(name, array)) is not array and not np.array_equal(first, array):
            raise FormatError(f"{path} holds two different arrays called {brief(name)}.")
    return arrays


def _missing_arrays(symbol: SymbolGraph, asked_for: Collection[str]) -> tuple[str, ...]:
    """A variable that the .params file lacks would otherwise turn into an input."""
    nodes = symbol.nodes
    weights = {nodes[value.node].name for node in nodes if node.op in _TAKE_ARRAYS for value in node.inputs[1:]}
    free = [name for name in symbol.inputs.values() if name not in asked_for]
    return tuple(name for name in free if name in weights or _ARRAY_NAME.fullmatch(name))


def _real(name: str, array: Array) -> Array:
    with np.errstate(invalid="ignore"):
        if np.isnan(array.max()):
            raise FormatError(f"Its array {brief(name)} holds NaN: the file is damaged, or training had diverged.")
    if array.dtype.kind != "f" and np.abs(array.astype(np.float64)).max() > 1 << 24:
        raise FormatError(f"Its array {brief(name)} holds whole numbers above 2^24, which 32-bit floats would round.")
    return array if array.dtype == np.float64 else array.astype(np.float32, copy=False)
