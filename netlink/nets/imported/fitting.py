"""What an imported graph does with inputs of given shapes. The engine knows its operators' shape rules."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from importlib.util import find_spec
from typing import NamedTuple

from netlink.data.shapes import Shape, spell
from netlink.devices import place
from netlink.engine import ask
from netlink.errors import ResourceError, ShapeError
from netlink.graph import Graph, Node, Value
from netlink.graph.graph import VARIABLE
from netlink.nets.imported.batch_axis import SEVERAL, Place, Sizes, follow_batch
from netlink.nets.imported.randomness import DRAWS, zeros_of_its_shape
from netlink.nets.imported.symbol import SymbolGraph

_KEPT = 64
_FIXED_BATCHES_TRIED = 4


class Fit(NamedTuple):
    symbol: SymbolGraph  # with the same positions as the original, but freed of any fixed batch size
    sizes: Sizes  # for a batch of one
    places: Mapping[Value, Place]
    mixer: str | None = None  # a node that may mix examples; `places` is then empty

    def example_shape(self, value: Value) -> Shape:
        """The shape for a batch of one, less its batch axis."""
        sizes, axis = self.sizes[value], self.places.get(value, Place()).axis
        return sizes[:axis] + sizes[axis + 1 :] if sizes[axis : axis + 1] == (1,) else sizes


def fit(symbol: SymbolGraph, shapes: Mapping[str, Shape]) -> Fit:
    """`shapes` are those of one example, by port."""
    kept, key = vars(symbol).setdefault("fits", {}), tuple(shapes[port] for port in symbol.inputs)
    if (found := kept.get(key)) is None:
        if len(kept) >= _KEPT:
            kept.clear()
        found = kept[key] = _best_fit(symbol, dict(zip(symbol.inputs.values(), key, strict=True)))
    return found


def _best_fit(symbol: SymbolGraph, shapes: Mapping[str, Shape]) -> Fit:
    plain: Fit | ShapeError
    try:
        plain = _fit(symbol, shapes)
        if plain.mixer is None:
            return plain
    except ShapeError as error:
        plain = error
    leading = [node.get("shape")[0] for node in symbol.nodes if node.op == "Reshape" and node.get("shape")]
    for batch in [size for size in dict.fromkeys(leading) if size and size > 0][:_FIXED_BATCHES_TRIED]:
        with suppress(ShapeError):
            if (freed := _fit(_freed(symbol, shapes, batch), shapes)).mixer is None:
                return freed
    if isinstance(plain, ShapeError):
        got = " and ".join(map(spell, shapes.values()))
        raise ShapeError(
            f"The imported net cannot take examples of shape {got} (without the batch axis). {plain}"
        ) from plain
    return plain


def _fit(symbol: SymbolGraph, shapes: Mapping[str, Shape]) -> Fit:
    one = _measure(symbol, shapes, 1)
    try:
        several = _measure(symbol, shapes, SEVERAL)
    except ShapeError:
        return Fit(symbol, one, {}, symbol.nodes[symbol.heads[0].node].name)
    for node in symbol.nodes:
        if node.op == "RNN" and one[node.inputs[0]][0] != several[node.inputs[0]][0]:
            raise ShapeError(
                f"Its RNN {node.name!r} would take the examples of a batch for the steps of a sequence, "
                "since netlink gives the batch first."
            )
    places = follow_batch(symbol, one, several)
    return Fit(symbol, one, {}, places) if isinstance(places, str) else Fit(symbol, one, places)


def _freed(symbol: SymbolGraph, shapes: Mapping[str, Shape], batch: int) -> SymbolGraph:
    """For a graph that was made for one batch size: the same graph for that size, whose reshapes keep any."""
    sizes, nodes = _measure(symbol, shapes, batch), list(symbol.nodes)
    for position in symbol.data_nodes:
        node = nodes[position]
        if node.op == "Reshape" and (node.get("shape") or ())[:1] == (batch,):
            nodes[position] = node._replace(attrs={"shape": str((-1, *sizes[Value(position)][1:]))})
    return symbol.changed(nodes=nodes)


def _measure(symbol: SymbolGraph, shapes: Mapping[str, Shape], batch: int) -> Sizes:
    values = {Value(position): node.name for position, node in enumerate(symbol.nodes)}
    # An engine tells only each node's first output.
    others = {value for node in symbol.nodes for value in node.inputs}.union(symbol.heads) - values.keys()
    copies = [Node("_copy", f"{symbol.nodes[value.node].name}:output{value.output}", {}, (value,)) for value in others]
    values.update({copy.inputs[0]: copy.name for copy in copies})
    nodes = [node if node.op != VARIABLE else node._replace(attrs={}) for node in symbol.nodes]
    nodes = [zeros_of_its_shape(node) if node.op in DRAWS else node for node in nodes]  # not all engines have them
    graph = Graph((*nodes, *copies), symbol.graph.outputs)
    known = {**symbol.array_shapes, **{name: (batch, *shape) for name, shape in shapes.items()}}
    try:
        found = ask(place().target, "shapes", graph, known)
    except ResourceError:
        # The caller may be about to ask for the bridge, precisely because MXNet cannot be fetched.
        if not find_spec("torch"):
            raise
        found = ask(place(engine="torch").target, "shapes", graph, known)
    for value, name in values.items():
        if min(found[name], default=1) < 1:
            raise ShapeError(f"Nothing is left at node {symbol.name_of(value)!r}: the input is too small.")
    return {value: found[name] for value, name in values.items()}
