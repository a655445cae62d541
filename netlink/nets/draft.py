"""A chain or a graph under surgery. Both are layers with wires between them, so one set of edits serves."""

from __future__ import annotations

from collections.abc import Collection, Container, Mapping, Sequence
from itertools import count
from typing import Any

from netlink.coders.coder import Decoder, Encoder
from netlink.data.shapes import Shape
from netlink.errors import OptionError, ShapeError
from netlink.nets.chain import NetChain
from netlink.nets.containers import Wired
from netlink.nets.net import Net
from netlink.nets.netgraph import NetGraph, NetPort
from netlink.nets.wiring import End, ancestors, ports_for

Entry = tuple[str | None, Net]
"""A layer to add, with its name unless its position is to name it."""


class Draft:
    """What is declared for the net's ends is held here alone, so it stays or goes with those ends."""

    def __init__(self, net: Wired) -> None:
        self.net = net
        self.layers = {name: bare(layer) for name, layer in net.separable_children.items()}
        self.feeding = {name: dict(sources) for name, sources in net.wiring.feeding.items()}
        self.results = dict(net.wiring.results)
        self.input: dict[str, Any] = {port: net.input.get(port) for port in net.input_ports}
        self.output: dict[str, Any] = dict(net.output)
        self.positional = {name for position, name in enumerate(net.layers) if name == str(position)}

    def keep(self, first: str | None, last: Sequence[str] | None) -> None:
        """Keep all that `last` depends on, except what comes before `first`. None stands for the net's own end."""
        kept = set(self.layers) if last is None else ancestors(self.feeding, last)
        if first is not None:
            if first not in kept:
                raise OptionError(f'Layer "{first}" does not come before "{", ".join(last or ())}" in the net.')
            kept -= ancestors(self.feeding, [first]) - {first}
        self._remove(self.layers.keys() - kept)
        ends = kept if last is None else last
        self.results = {port: end for port, end in self.results.items() if end.layer in ends}
        self.output = {port: declared for port, declared in self.output.items() if port in self.results}
        for name in last or ():
            if all(end.layer != name for end in self.results.values()):
                for port in self.layers[name].output_ports:
                    self.results[self._free_port(port if len(ends) == 1 else name)] = End(name, port)
        self._open_cuts()

    def drop(self, names: Collection[str]) -> None:
        """Remove layers. What a layer took goes to those that read it."""
        if len(names) == len(self.layers):
            raise OptionError("That would drop every layer, and a net needs at least one.")
        bypass: dict[End, End] = {}
        for name in filter(names.__contains__, self.feeding):
            taken = [bypass.get(source, source) for source in self.feeding[name].values()]
            if len(taken) == len(self.layers[name].output_ports) == 1:
                bypass[End(name, self.layers[name].output_ports[0])] = taken[0]
        self._remove(names)
        still_read = {end for sources in self.feeding.values() for end in sources.values()}
        for sources in self.feeding.values():
            for port, source in sources.items():
                # Where the first layers go, so does the input: the cut becomes one.
                if source in bypass and (bypass[source].layer is not None or bypass[source] in still_read):
                    sources[port] = bypass[source]
        for name, sources in self.feeding.items():
            for gone in {end.layer for end in sources.values() if end.layer is not None and end.layer in names}:
                feeding = self.net.wiring.feeding
                if not feeding[gone] or not ancestors(feeding, [gone]) <= set(names):
                    raise ShapeError(
                        f'Layer "{name}" reads "{gone}", which has several ports or no input, '
                        "so nothing can stand in for it. Use `replace`, or drop both."
                    )
        read = {end for sources in (*self.feeding.values(), self.results) for end in sources.values()}
        for port, end in list(self.results.items()):
            if end.layer in names:
                self.output.pop(port, None)
                if (before := bypass.get(end)) and before.layer in self.layers and before not in read:
                    self.results[port] = before
                    read.add(before)
                else:
                    del self.results[port]
        self._open_cuts()

    def replace(self, name: str, layer: Net) -> None:
        """Ports are matched by name if they can be, else in order."""
        old, sources = self.layers[name], self.feeding[name]
        self.layers[name] = layer
        matches = _matched(ports_for(layer, len(sources)), tuple(sources))
        self.feeding[name] = {
            port: sources[match] if match else self._new_input(port) for port, match in matches.items()
        }
        for port, source in self.feeding[name].items():
            if source.layer is None and layer.encoder(port):
                self.input[source.port] = layer.encoder(port)
        outputs = {End(name, port): match for port, match in _matched(old.output_ports, layer.output_ports).items()}
        for reader, sources in self.feeding.items():
            for port, source in sources.items():
                if source in outputs:
                    if (match := outputs[source]) is None:
                        raise ShapeError(f'Layer "{reader}" reads the port "{source.port}", which "{name}" would lose.')
                    sources[port] = End(name, match)
        for port, source in list(self.results.items()):
            if source in outputs:
                if (match := outputs[source]) is None:
                    del self.results[port]
                else:
                    self.results[port] = End(name, match)
                if match is None or layer.decoder(match):
                    self.output.pop(port, None)

    def replace_edited(self, name: str, part: Net, *, is_cut: bool = False) -> None:
        """Put back a part that was taken out and edited. Where it ends the net, its ends are the net's.

        `is_cut` says that it now starts further in, and so no longer reads what other layers may still read.
        """
        before = self.net[name]
        self.replace(name, bare(part))
        others = {end for reader, sources in self.feeding.items() if reader != name for end in sources.values()}
        for port, source in self.feeding[name].items():
            if source in others and is_cut:
                self.feeding[name][port] = self._new_input(name, part.input.get(port))
            elif source.layer is None and source not in others and part.input.get(port) != before.input.get(port):
                self.input[source.port] = part.input.get(port)
        for port, source in self.results.items():
            if source.layer == name and source.port not in part.output:
                self.output.pop(port, None)

    def append(self, entries: Sequence[Entry]) -> None:
        if len(self.results) != 1:
            raise ShapeError(
                f"The net has the outputs {', '.join(self.results)}, so it is not clear which to go on from. "
                "`take` one first, or use a NetGraph."
            )
        ((port, source),) = self.results.items()
        end = self._add(entries, source, len(self.layers))
        self.output.clear()
        ports = self.layers[str(end.layer)].output_ports
        self.results = {}
        for each in ports:
            self.results[self._free_port(port if ports == ("Output",) else each)] = End(end.layer, each)

    def prepend(self, entries: Sequence[Entry]) -> None:
        ports = [port for port in self.input if port != "Target"]
        if len(ports) != 1:
            raise ShapeError(
                f"The net has the inputs {', '.join(self.input) or '(none)'}, so it is not clear which to put a layer "
                "before. Use `insert` or a NetGraph."
            )
        source, readers = End(None, ports[0]), list(self.feeding.values())
        is_same = all(getattr(part, "keeps_shape", False) or part.children for _, n in entries for *_, part in n.walk())
        self.input[source.port] = self.net.input_shapes[source.port] if is_same else None
        if entries[0][1].input:
            self.input[source.port] = None  # it brings its own
        end = self._add(entries, source, 0)
        for sources in readers:
            sources.update({port: end for port, each in sources.items() if each == source})

    def insert(self, before: str, entries: Sequence[Entry]) -> None:
        sources = self.feeding[before]
        if isinstance(self.net, NetChain) and before == next(iter(self.layers)):
            return self.prepend(entries)
        if len(sources) != 1:
            raise ShapeError(
                f'Layer "{before}" has {len(sources)} inputs, so it is not clear which to put a layer before. '
                "`replace` the layer that feeds it by a list of that layer and the new one."
            )
        ((port, source),) = sources.items()
        sources[port] = self._add(entries, source, list(self.layers).index(before))

    def built(self, renamed: Mapping[str, str] | None = None) -> Net:
        """The net as edited. It keeps a decoder as long as the shape of that output has not changed."""
        names = self._final_names(renamed or {})
        layers = {names[name]: layer for name, layer in self.layers.items()}
        net: Net
        if isinstance(self.net, NetChain):
            first = self.feeding[next(iter(self.layers))]
            inputs = {port: self.input[source.port] for port, source in first.items() if source.layer is None}
            net = NetChain(layers, input=_given(inputs), share=self.net.share)
            ports = {port: source.port for port, source in self.results.items()}
        else:
            edges = self._edges(names)
            read = {start.name for start, _ in edges if start.port is None}
            inputs = {port: declared for port, declared in self.input.items() if port in read}
            net = NetGraph(layers, edges, input=_given(inputs), share=self.net.share)
            ports = {port: port for port in self.results}
        was = self.net.output_shapes
        kept = {ports[port]: each for port, each in self.output.items() if _is_like(net, ports[port], was[port])}
        return net.changed(output={**net.output, **kept}) if kept else net

    def _add(self, entries: Sequence[Entry], source: End, position: int) -> End:
        """Add layers in a row that starts from `source`, and return its end."""
        added: dict[str, Net] = {}
        for given, layer in entries:
            name = given or f":{len(self.feeding)}"
            if name in self.feeding:
                raise OptionError(f'The net already has a layer "{name}". Choose another name, or use `replace`.')
            if not layer.input_ports:
                raise ShapeError(f"A {type(layer).__name__} takes no input, so it cannot follow a layer or a port.")
            if added and len(added[str(source.layer)].output_ports) > 1:
                raise ShapeError("A layer with several outputs can only be added last. Use a NetGraph.")
            if given is None:
                self.positional.add(name)
            first, *others = layer.input_ports
            self.feeding[name] = {first: source, **{port: self._new_input(port) for port in others}}
            added[name], source = layer, End(name, layer.output_ports[0])
        items = list(self.layers.items())
        if position < len(items) and len(layer.output_ports) > 1:
            raise ShapeError("A layer with several outputs can only be added last. Use a NetGraph.")
        self.layers = dict([*items[:position], *added.items(), *items[position:]])
        return source

    def _remove(self, names: Collection[str]) -> None:
        for name in names:
            del self.layers[name], self.feeding[name]

    def _open_cuts(self) -> None:
        """Make an input of each output of a removed layer that is still read."""
        read = dict.fromkeys(end for sources in self.feeding.values() for end in sources.values())
        self.input = {port: declared for port, declared in self.input.items() if End(None, port) in read}
        cuts = [end for end in read if end.layer is not None and end.layer not in self.layers]
        is_alone = len(cuts) == 1 and "Input" not in self.input
        opened = {}
        for cut in cuts:
            shape = self.net.traced.outputs[(str(cut.layer),)][cut.port].shape
            opened[cut] = self._new_input("Input" if is_alone else str(cut.layer), shape)
        self.input = {**{end.port: None for end in opened.values()}, **self.input}  # they come first
        for sources in self.feeding.values():
            sources.update({port: opened[source] for port, source in sources.items() if source in opened})

    def _new_input(self, wish: str, shape: Shape | None = None) -> End:
        port = self._free_port(wish)
        self.input[port] = shape
        return End(None, port)

    def _free_port(self, wish: str) -> str:
        return unused(wish, {*self.input, *self.results})

    def _final_names(self, renamed: Mapping[str, str]) -> dict[str, str]:
        given = {n: renamed.get(n, n) for n in self.layers if n in renamed or n not in self.positional}
        taken = set(given.values())
        return {name: given.get(name) or unused(str(position), taken) for position, name in enumerate(self.layers)}

    def _edges(self, names: Mapping[str, str]) -> list[tuple[NetPort, NetPort]]:
        def vertex(end: End) -> NetPort:
            return NetPort(end.port) if end.layer is None else NetPort(names[end.layer], end.port)

        links = [(source, End(name, port)) for name in self.layers for port, source in self.feeding[name].items()]
        # A graph's ports come in the order of its edges.
        order = {End(None, port): position for position, port in enumerate(self.input)}
        links.sort(key=lambda link: order.get(link[0], len(order)))
        links += [(source, End(None, port)) for port, source in self.results.items()]
        return [(vertex(source), vertex(target)) for source, target in links]


def bare(net: Net) -> Net:
    """The net with no declared inputs and no decoders, at any depth: as a part, it takes what it is given."""
    parts = {name: bare(part) for name, part in net.children.items()}
    if any(part is not net.children[name] for name, part in parts.items()):
        net = net.with_children(parts)
    shapes = {port: declared for port, declared in net.output.items() if not isinstance(declared, Decoder)}
    return net.changed(input=None, output=shapes) if net.input or shapes != net.output else net


def unused(wish: str, taken: Container[str]) -> str:
    """
    >>> unused("out", ["out", "out_2"])
    'out_3'
    """
    return wish if wish not in taken else next(name for n in count(2) if (name := f"{wish}_{n}") not in taken)


def _matched(ports: tuple[str, ...], others: tuple[str, ...]) -> dict[str, str | None]:
    if len(ports) == len(others) and set(ports) != set(others):
        return dict(zip(ports, others, strict=True))
    return {port: port if port in others else None for port in ports}


def _given(declared: Mapping[str, Encoder | Shape | None]) -> dict[str, Any]:
    return {port: each for port, each in declared.items() if each is not None}


def _is_like(net: Net, port: str, before: Shape | None) -> bool:
    tensor = net.traced.outputs[()][port]
    if tensor.shape is None:
        return net.traced.awaiting_size(tensor) is None
    return before is None or tensor.shape == before
