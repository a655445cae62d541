"""An imported graph, as a value that can be saved and cut."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

from netlink.errors import FormatError, OptionError, suggest
from netlink.graph import Graph, Node, Value
from netlink.graph.graph import VARIABLE
from netlink.nets.imported.operators import check_operator, output_count
from netlink.records import Record, brief


class SymbolGraph(Record):
    """MXNet's nodes under their own names. A variable that is not among `array_shapes` is an input, batch first."""

    nodes: Any
    heads: Any  # a Value for each output, in order
    array_shapes: Mapping[str, tuple[int, ...]]

    def __post_init__(self) -> None:
        nodes = tuple(
            Node(op, name, dict(attrs), tuple(Value(*v) for v in inputs)) for op, name, attrs, inputs in self.nodes
        )
        self.settle(nodes=nodes, heads=tuple(Value(*head) for head in self.heads))
        if len({node.name for node in nodes}) < len(nodes):
            raise FormatError("Some nodes have the same name.")
        for position, node in enumerate(nodes):
            if node.op != VARIABLE:
                check_operator(node)
            self._check_values(node.inputs, position, f"Node {brief(node.name)}")
        self._check_values(self.heads, len(nodes), "The graph")
        if not self.inputs or not self.heads:
            raise FormatError(f"The graph has no {'output' if self.inputs else 'input'}.")

    @classmethod
    def of(cls, nodes: Sequence[Node], heads: Sequence[Value], shapes: Mapping[str, tuple[int, ...]]) -> SymbolGraph:
        """Keep only what `heads` depend on."""
        graph = Graph(tuple(nodes), {}).select({str(position): head for position, head in enumerate(heads)})
        return cls(graph.nodes, graph.outputs.values(), {n: shapes[n] for n in graph.variables if n in shapes})

    @cached_property
    def graph(self) -> Graph:
        """Its outputs are named as the net's ports."""
        outputs: dict[str, Value] = {}
        for head in self.heads:
            name = self.name_of(head) if len(self.heads) > 1 else "Output"
            outputs[unused(port_name(name), outputs)] = head
        return Graph(self.nodes, outputs)

    @cached_property
    def inputs(self) -> dict[str, str]:
        """The variable of each input port."""
        found = [n.name for n in self.nodes if n.op == VARIABLE and n.name not in self.array_shapes]
        ports: dict[str, str] = {}
        for name in found:
            ports[unused(port_name(name) if len(found) > 1 else "Input", ports)] = name
        return ports

    @cached_property
    def operators(self) -> dict[str, int]:
        """The position of each node that is not a variable, by name."""
        return {node.name: position for position, node in enumerate(self.nodes) if node.op != VARIABLE}

    @cached_property
    def data_nodes(self) -> frozenset[int]:
        """The positions of the inputs, and of all that is computed from them."""
        return dependents(self.nodes, self.inputs.values())

    def name_of(self, value: Value) -> str:
        node = self.nodes[value.node]
        return f"{node.name}_output{value.output}" if node.op != VARIABLE and output_count(node) > 1 else node.name

    def find(self, key: Any) -> Value:
        """The value of a node, given by its position among the operators, or by any name that MXNet has for it."""
        operators = self.operators
        if hasattr(key, "__index__") and -len(operators) <= key < len(operators):
            return Value(list(operators.values())[key])
        if isinstance(key, str):
            stem, _, number = key.rpartition("_output")
            for name in (key, f"{key}_fwd"):
                if name in operators:
                    return Value(operators[name])
            if stem in operators and (number.isdecimal() or not number):
                value = Value(operators[stem], int(number or 0))
                if value.output < output_count(self.nodes[value.node]):
                    return value
        raise OptionError(f"The net has no node {brief(key)}. {suggest(key, operators)}")

    def arrays_of(self, position: int) -> list[str]:
        """The arrays that a node reads, directly or after they were reshaped or joined."""
        found, waiting = set[int](), [position]
        while waiting:
            fresh = {value.node for value in self.nodes[waiting.pop()].inputs} - self.data_nodes - found
            found |= fresh
            waiting += fresh
        return [self.nodes[each].name for each in sorted(found) if self.nodes[each].op == VARIABLE]

    def cut(self, first: Value | None, heads: Sequence[Value]) -> tuple[SymbolGraph, dict[str, Value]]:
        """The part from `first` to `heads`, and for each of its new input variables the value that it replaces."""
        if first is None:
            return SymbolGraph.of(self.nodes, heads, self.array_shapes), {}
        start = self.nodes[first.node]
        cuts = list(dict.fromkeys(value for value in start.inputs if value.node in self.data_nodes))
        taken = {node.name for node in self.nodes}
        fresh = {unused(f"data{n if len(cuts) > 1 else ''}", taken): value for n, value in enumerate(cuts)}

        def moved(value: Value) -> Value:
            return Value(cuts.index(value)) if value in cuts else Value(value.node + len(cuts), value.output)

        nodes = [Node(VARIABLE, name, {}, ()) for name in fresh]
        nodes += [node._replace(inputs=tuple(map(moved, node.inputs))) for node in self.nodes]
        part = SymbolGraph.of(nodes, [moved(head) for head in heads], self.array_shapes)
        ends = ", ".join(repr(self.name_of(head)) for head in heads)
        if start.name not in part.operators:
            raise OptionError(f"The node {start.name!r} does not lead to {ends}.")
        if set(part.inputs.values()) - fresh.keys():
            raise OptionError(
                f"The net cannot be cut before {start.name!r}: another path goes around it to {ends}. "
                "Cut where the paths have met again, or before they part."
            )
        return part, fresh

    def _check_values(self, values: Sequence[Value], before: int, reader: str) -> None:
        for value in values:
            if not (0 <= value.node < before and 0 <= value.output < output_count(self.nodes[value.node])):
                raise FormatError(f"{reader} reads output {value.output} of node {value.node}, which it cannot reach.")


def dependents(nodes: Sequence[Node], variables: Collection[str]) -> frozenset[int]:
    """The positions of some variables, and of the nodes that are computed from them."""
    names, found = set(variables), set()
    for position, node in enumerate(nodes):
        if (node.op == VARIABLE and node.name in names) or any(value.node in found for value in node.inputs):
            found.add(position)
    return frozenset(found)


def unused(name: str, taken: Collection[str]) -> str:
    """
    >>> unused("conv", {"conv", "conv_2"})
    'conv_3'
    """
    candidate, number = name, 1
    while candidate in taken:
        # Past a few, counting on from the size keeps a file of equal names from taking quadratic time.
        number = number + 1 if number < 20 else max(number + 1, len(taken))
        candidate = f"{name}_{number}"
    return candidate


def port_name(name: str) -> str:
    """Slashes and colons have a meaning in netlink's paths."""
    return name.replace("/", "_").replace(":", "_").lstrip("@") or "_"
