"""Layers joined by edges."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import pairwise
from typing import Any

from netlink.errors import OptionError, ShapeError
from netlink.nets.containers import Wired, inherited, named_layers
from netlink.nets.net import check_name
from netlink.nets.wiring import End, Link, Wiring, check_port, linked
from netlink.records import Record, brief


class NetPort(Record):
    """`NetPort("Input")` is a port of the graph itself, and `NetPort("loss", "Target")` a port of one of its layers."""

    name: Any
    port: str | None = None


class NetGraph(Wired):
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
        self.settle(edges=tuple(self._steps()))
        self._check_all_used()
        inputs: dict[str, Any] = {}
        layers, outputs = self.layers, {}
        for name, sources in self.wiring.feeding.items():
            for port, source in sources.items():
                declared = layers[name].input.get(port)
                if source.layer is None and declared is not None:
                    inputs[source.port] = _agreed(source.port, inputs.get(source.port), declared, self.input)
        for port, source in self.wiring.results.items():
            if source.layer is not None and source.port in layers[source.layer].output:
                outputs[port] = layers[source.layer].output[source.port]
        self.settle(
            input=inherited(self.input, self.input_ports, inputs),
            output=inherited(self.output, self.output_ports, outputs),
        )
        super().__post_init__()

    @cached_property
    def wiring(self) -> Wiring:
        links = [Link(tuple(map(self._source, _side_by_side(starts))), _target(stop)) for starts, stop in self.edges]
        return linked(self.layers, links)

    def _source(self, start: str | NetPort) -> End:
        if isinstance(start, NetPort):
            if start.port is None:
                return End(None, start.name)
            return End(start.name, check_port(start.name, start.port, self.layers[start.name].output_ports, "output"))
        ports = self.layers[start].output_ports
        if len(ports) > 1:
            raise ShapeError(
                f'Layer "{start}" has the outputs {", ".join(ports)}. Pick one with NetPort("{start}", …).'
            )
        return End(start, ports[0])

    def _steps(self) -> Iterator[tuple[Any, Any]]:
        """The edges in their normal form: each leads from one or several layers or ports to a single one."""
        if isinstance(self.edges, (str, Mapping, set)) or not isinstance(self.edges, Iterable):
            raise OptionError(f'Edges come as a list such as [("a", "b")], but they are {brief(self.edges)}.')
        for edge in self.edges:
            if not isinstance(edge, (tuple, list)) or len(edge) < 2 or not all(map(_side_by_side, edge)):
                raise OptionError(f'An edge is a tuple such as ("a", "b"), but one is {brief(edge)}.')
            for starts, stops in pairwise(tuple(map(self._vertex, _side_by_side(stage))) for stage in edge):
                yield from ((starts if len(starts) > 1 else starts[0], stop) for stop in stops)

    def _vertex(self, given: Any) -> str | NetPort:
        if not isinstance(given, NetPort):
            if isinstance(given, str) and given in ("Input", "Output", "Target") and given not in self.layers:
                raise OptionError(f'The graph has no layer "{given}". For the port, write NetPort("{given}").')
            return self.name_of(given)
        if given.port is None:
            check_name("A port's name", given.name)
            return given
        return NetPort(self.name_of(given.name), given.port)

    def _check_all_used(self) -> None:
        """A forgotten layer would silently become a second output."""
        vertices = [vertex for starts, stop in self.edges for vertex in (*_side_by_side(starts), stop)]
        used = {vertex if isinstance(vertex, str) else vertex.port and vertex.name for vertex in vertices}
        for name, layer in self.layers.items():
            if self.edges and name not in used:
                raise ShapeError(
                    f'Layer "{name}" ({type(layer).__name__}) is in no edge of the graph. Connect it, or leave it out.'
                )


def _side_by_side(stage: Any) -> tuple[Any, ...]:
    return tuple(stage) if isinstance(stage, (list, tuple)) else (stage,)


def _target(stop: str | NetPort) -> End | str:
    if isinstance(stop, str):
        return stop
    return End(None, stop.name) if stop.port is None else End(stop.name, stop.port)


def _agreed(port: str, one: Any, other: Any, own: Any) -> Any:
    """What two layers that read the same port declare for it. An encoder says more than a shape."""
    is_given = port in own if isinstance(own, Mapping) else own is not None
    if isinstance(one, Record) and isinstance(other, Record) and one != other and not is_given:
        raise OptionError(
            f'The layers that read the port "{port}" have different encoders: {brief(one)} and {brief(other)}. '
            "Give each a port of its own, or choose one with `input=`."
        )
    return one if isinstance(one, Record) else other
