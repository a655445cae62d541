"""Layers joined by edges."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any, NamedTuple

from netlink.errors import OptionError, ShapeError, suggest
from netlink.nets.containers import Container, inherited, named_layers
from netlink.nets.net import Net, check_name
from netlink.nets.tracing import Scope, Tensor
from netlink.records import Record, brief


class NetPort(Record):
    """`NetPort("Input")` is a port of the graph itself, and `NetPort("loss", "Target")` a port of one of its layers."""

    name: Any
    port: str | None = None


class End(NamedTuple):
    """A port of the layer of this name, or of the graph if that is None."""

    layer: str | None
    port: str


class Wiring(NamedTuple):
    sources: dict[End, End]  # for each input of a layer and each output of the graph
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    feeding: dict[str, dict[str, End]]  # by layer, in an order in which they can run


class NetGraph(Container):
    """Each edge is a tuple that spells a path; a list in it stands for several layers side by side.

    A layer's port with no edge becomes a port of the graph, under its own name.

    >>> import netlink as nl
    >>> net = nl.NetGraph({"a": 4, "b": 4, "sum": nl.TotalLayer()}, [(nl.NetPort("x"), ["a", "b"], "sum")], input=3)
    >>> net.input_ports, net.output_shapes
    (('x',), {'Output': (4,)})
    """

    edges: Any = ()

    def __post_init__(self) -> None:
        self.settle(layers=named_layers(self.layers))
        self.settle(edges=tuple(self._pairs()))
        sources, inputs, outputs = self.wiring.sources, {}, {}
        for end, source in sources.items():
            if end.layer is not None and source.layer is None and end.port in self.layers[end.layer].input:
                inputs[source.port] = self.layers[end.layer].input[end.port]
            if end.layer is None and source.layer is not None and source.port in self.layers[source.layer].output:
                outputs[end.port] = self.layers[source.layer].output[source.port]
        self.settle(
            input=inherited(self.input, self.input_ports, inputs),
            output=inherited(self.output, self.output_ports, outputs),
        )
        super().__post_init__()

    @property
    def input_ports(self) -> tuple[str, ...]:
        return self.wiring.inputs

    @property
    def output_ports(self) -> tuple[str, ...]:
        return self.wiring.outputs

    def apply(self, scope: Scope, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        tensors = {End(None, port): tensor for port, tensor in inputs.items()}
        for name, sources in self.wiring.feeding.items():
            outputs = scope.run(self.layers[name], {port: tensors[source] for port, source in sources.items()}, name)
            tensors.update((End(name, port), tensor) for port, tensor in outputs.items())
        return {port: tensors[self.wiring.sources[End(None, port)]] for port in self.output_ports}

    def __getitem__(self, key: Any) -> Net:
        return self.layers[self.name_of(key)]

    @cached_property
    def wiring(self) -> Wiring:
        feeding, results = self._connect()
        used = {source for sources in (*feeding.values(), results) for source in sources.values()}
        read = {source.layer for source in used}
        loose = [End(name, port) for name, net in self.layers.items() if name not in read for port in net.output_ports]
        for end in loose:
            # Several loose outputs of one name are told apart by their layers' names.
            clash = end.port in results or sum(other.port == end.port for other in loose) > 1
            several = len(self.layers[end.layer].output_ports) > 1
            port = end.port if not clash else f"{end.layer}.{end.port}" if several else str(end.layer)
            if results.setdefault(port, end) != end:
                raise ShapeError(
                    f'The output of layer "{end.layer}" leads nowhere. Connect it to a layer or a NetPort.'
                )
        declared = [edge[0].name for edge in self.edges if isinstance(edge[0], NetPort) and edge[0].port is None]
        implied = [source.port for sources in feeding.values() for source in sources.values() if source.layer is None]
        inputs = tuple(dict.fromkeys(sorted([*declared, *implied], key=lambda port: port == "Target")))
        for port in results.keys() & inputs:
            raise ShapeError(f'The port "{port}" is both an input and an output of the graph. Rename one.')
        before = {name: [s.layer for s in sources.values() if s.layer] for name, sources in feeding.items()}
        try:
            order = list(TopologicalSorter(before).static_order())
        except CycleError as error:
            raise ShapeError(f"The graph has a cycle: {' -> '.join(error.args[1])}.") from None
        sources = {End(name, port): source for name in order for port, source in feeding[name].items()}
        sources.update((End(None, port), source) for port, source in results.items())
        return Wiring(sources, inputs, tuple(results), {name: feeding[name] for name in order})

    def _connect(self) -> tuple[dict[str, dict[str, End]], dict[str, End]]:
        """The source of each layer's ports, and of each output that an edge names."""
        named: dict[str | None, dict[str, End]] = {name: {} for name in (None, *self.layers)}
        unnamed: dict[str, list[End]] = {name: [] for name in self.layers}
        for start, stop in self.edges:
            source = self._source(start)
            if not isinstance(stop, NetPort):
                unnamed[stop].append(source)
                continue
            layer, port = (None, stop.name) if stop.port is None else (stop.name, stop.port)
            if layer is not None:
                _check_port(layer, port, self.layers[layer].input_ports)
            if named[layer].setdefault(port, source) != source:
                raise ShapeError(f"Two edges end at {stop}. Join them with a TotalLayer or a CatenateLayer.")
        feeding = {}
        for name, net in self.layers.items():
            if getattr(net, "takes_many", False) and len(unnamed[name]) > 1 and not named[name]:
                feeding[name] = {f"Input{number}": source for number, source in enumerate(unnamed[name], 1)}
                continue
            free = [port for port in net.input_ports if port not in named[name]]
            if len(unnamed[name]) > len(free):
                raise ShapeError(
                    f'Layer "{name}" ({type(net).__name__}) takes {len(net.input_ports)} input(s), but '
                    f"{len(unnamed[name]) + len(named[name])} edges end at it. "
                    "Join them with a TotalLayer or a CatenateLayer."
                )
            given = {**dict(zip(free, unnamed[name], strict=False)), **named[name]}
            feeding[name] = {port: given.get(port, End(None, port)) for port in net.input_ports}
        return feeding, named[None]

    def _source(self, start: str | NetPort) -> End:
        if isinstance(start, NetPort):
            if start.port is None:
                return End(None, start.name)
            return End(start.name, _check_port(start.name, start.port, self.layers[start.name].output_ports))
        ports = self.layers[start].output_ports
        if len(ports) > 1:
            raise ShapeError(
                f'Layer "{start}" has the outputs {", ".join(ports)}. Pick one with NetPort("{start}", …).'
            )
        return End(start, ports[0])

    def _pairs(self) -> list[tuple[Any, Any]]:
        """The edges, each from one layer or port to another."""
        pairs: list[tuple[Any, Any]] = []
        for edge in self.edges:
            if not isinstance(edge, (tuple, list)) or len(edge) < 2:
                raise OptionError(f'An edge is a tuple such as ("a", "b"), but one is {brief(edge)}.')
            stages = [[self._vertex(v) for v in (s if isinstance(s, (list, tuple)) else [s])] for s in edge]
            for starts, stops in pairwise(stages):
                pairs.extend((start, stop) for start in starts for stop in stops)
        return pairs

    def _vertex(self, given: Any) -> str | NetPort:
        if not isinstance(given, NetPort):
            return self.name_of(given)
        if given.port is None:
            check_name("A port's name", given.name)
            return given
        return NetPort(self.name_of(given.name), given.port)


def _check_port(layer: str, port: str, ports: tuple[str, ...]) -> str:
    if port not in ports:
        raise OptionError(f'Layer "{layer}" has no port {port!r} on that side. {suggest(port, ports)}')
    return port
