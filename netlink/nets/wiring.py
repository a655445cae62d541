"""Which port feeds which, in a chain or a graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import TYPE_CHECKING, NamedTuple

from netlink.errors import OptionError, ShapeError, suggest

if TYPE_CHECKING:
    from netlink.nets.net import Net

_JOIN = "Join them with a TotalLayer or a CatenateLayer."


class End(NamedTuple):
    """A port of the layer of this name, or of the container if that is None."""

    layer: str | None
    port: str


class Wiring(NamedTuple):
    inputs: tuple[str, ...]
    feeding: dict[str, dict[str, End]]  # the source of each layer's ports, in an order in which the layers can run
    results: dict[str, End]  # the source of each output


class Link(NamedTuple):
    """Sources side by side that lead to a port, or to the next free ports of the layer of this name."""

    sources: tuple[End, ...]
    target: End | str


def in_a_row(layers: Mapping[str, Net]) -> Wiring:
    inputs = next(iter(layers.values())).input_ports
    feeding, ends = {}, [End(None, port) for port in inputs]
    for name, layer in layers.items():
        feeding[name] = dict(zip(layer.input_ports, ends, strict=True))
        ends = [End(name, port) for port in layer.output_ports]
    return Wiring(inputs, feeding, {end.port: end for end in ends})


def linked(layers: Mapping[str, Net], links: Sequence[Link]) -> Wiring:
    """A layer's port with no link becomes a port of the graph."""
    named: dict[str | None, dict[str, End]] = {name: {} for name in (None, *layers)}
    unnamed: dict[str, list[tuple[End, ...]]] = {name: [] for name in layers}
    for sources, target in links:
        if isinstance(target, str):
            unnamed[target].append(sources)
        elif any(named[target.layer].setdefault(target.port, source) != source for source in sources):
            owner = "the graph" if target.layer is None else f'layer "{target.layer}"'
            raise ShapeError(f'Two edges end at the port "{target.port}" of {owner}. {_JOIN}')
    feeding = {name: _feeding(name, layer, named[name], unnamed[name]) for name, layer in layers.items()}
    results = _with_loose_ends(layers, feeding, named[None])
    ends = [*(end for link in links for end in link.sources), *(end for by in feeding.values() for end in by.values())]
    ports = dict.fromkeys(end.port for end in ends if end.layer is None)
    inputs = tuple(sorted(ports, key=lambda port: port == "Target"))
    for port in results.keys() & inputs:
        raise ShapeError(f'The port "{port}" is both an input and an output of the graph. Rename one.')
    before = {name: [end.layer for end in by.values() if end.layer is not None] for name, by in feeding.items()}
    try:
        return Wiring(inputs, {name: feeding[name] for name in TopologicalSorter(before).static_order()}, results)
    except CycleError as error:
        raise ShapeError(f"The graph has a cycle: {' -> '.join(error.args[1])}. Remove one of its edges.") from None


def ancestors(feeding: Mapping[str, Mapping[str, End]], names: Iterable[str]) -> set[str]:
    """These layers, and all that they depend on."""
    found, waiting = set(), list(names)
    while waiting:
        if (name := waiting.pop()) not in found:
            found.add(name)
            waiting.extend(end.layer for end in feeding[name].values() if end.layer is not None)
    return found


def ports_for(layer: Net, count: int) -> tuple[str, ...]:
    """A layer's input ports. One that takes any number of inputs numbers them, when `count` edges end at it."""
    if count > 1 and getattr(layer, "takes_many", False):
        return tuple(f"Input{number}" for number in range(1, count + 1))
    return layer.input_ports


def check_port(layer: str, port: str, ports: Sequence[str], side: str) -> str:
    if port not in ports:
        raise OptionError(f'Layer "{layer}" has no {side} port {port!r}. {suggest(port, ports)}')
    return port


def _feeding(name: str, layer: Net, named: Mapping[str, End], groups: list[tuple[End, ...]]) -> dict[str, End]:
    if len(ports_for(layer, 2)) < 2:
        groups = list(dict.fromkeys(groups))  # paths may overlap
    for source, count in Counter(source for group in groups for source in set(group)).items():
        if count > 1 and len(ports_for(layer, 2)) > 1:
            start = f'NetPort("{source.port}")' if source.layer is None else f'"{source.layer}"'
            raise ShapeError(
                f'The edge from {start} to "{name}" ({type(layer).__name__}) is given twice, and could be one input '
                f'or two. For one, remove the repeat; for two, write ([{start}, {start}], "{name}").'
            )
    unnamed = [source for group in groups for source in group]
    ports = ports_for(layer, len(named) + len(unnamed))
    for port in named:
        check_port(name, port, ports, "input")
    free = [port for port in ports if port not in named]
    if len(unnamed) > len(free):
        raise ShapeError(
            f'Layer "{name}" ({type(layer).__name__}) takes {len(ports)} input{"s" * (len(ports) != 1)}, '
            f"but {len(unnamed) + len(named)} edges end at it. {_JOIN}"
        )
    given = {**dict(zip(free, unnamed, strict=False)), **named}
    return {port: given.get(port, End(None, port)) for port in ports}


def _with_loose_ends(
    layers: Mapping[str, Net], feeding: Mapping[str, Mapping[str, End]], results: dict[str, End]
) -> dict[str, End]:
    """Add an output for each layer that nothing reads. Those of one port name are told apart by their layers' names."""
    read = {end.layer for by in (*feeding.values(), results) for end in by.values()}
    loose = [End(name, port) for name, layer in layers.items() if name not in read for port in layer.output_ports]
    counts = Counter([*results, *(end.port for end in loose)])
    for end in loose:
        name = str(end.layer)
        several = len(layers[name].output_ports) > 1
        port = end.port if counts[end.port] == 1 else f"{name}.{end.port}" if several else name
        if results.setdefault(port, end) != end:
            raise ShapeError(f'The output of layer "{name}" leads nowhere. Connect it to a layer or a NetPort.')
    return results
