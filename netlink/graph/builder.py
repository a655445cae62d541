"""Make graphs node by node, and from other graphs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from netlink.graph.graph import VARIABLE, Array, Graph, Node, Value


class GraphBuilder:
    """Collects nodes.

    >>> builder = GraphBuilder()
    >>> doubled = builder.op("_mul_scalar", builder.variable("x"), scalar=2)
    >>> [node.op for node in builder.build({"y": doubled}).nodes]
    ['null', '_mul_scalar']
    """

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        """`reserved` are names of nodes still to come, which no operator or constant may take first."""
        self.nodes: list[Node] = []
        self._constants: dict[str, Array] = {}
        self._variables: dict[str, Value] = {}
        self._names = set(reserved)

    def release(self, name: str) -> None:
        """Let an operator take a reserved name."""
        self._names.discard(name)

    def variable(self, name: str) -> Value:
        """Return the variable of this name, which is made once."""
        if name not in self._variables:
            self._variables[name] = self._append(Node(VARIABLE, name, {}, ()))
        return self._variables[name]

    def constant(self, array: ArrayLike, name: str | None = None) -> Value:
        """Return a variable with a fixed value and no batch axis."""
        name = name or self._unused(":constant")
        self._constants[name] = np.atleast_1d(np.asarray(array))
        return self.variable(name)

    def op(self, op: str, /, *inputs: Value, name: str | None = None, **attrs: object) -> Value:
        """Apply an MXNet operator and return its first output. Attributes that are None are left out."""
        texts = {key: _spell(value) for key, value in attrs.items() if value is not None}
        return self.add(Node(op, name or f":{op}", texts, inputs))

    def add(self, node: Node) -> Value:
        """Append an operator node whose inputs are values of this builder."""
        return self._append(node._replace(name=self._unused(node.name)))

    def build(self, outputs: Mapping[str, Value]) -> Graph:
        """Return the graph of all that `outputs` depend on."""
        return Graph(tuple(self.nodes), outputs, self._constants).select(outputs)

    def _append(self, node: Node) -> Value:
        self.nodes.append(node)
        self._names.add(node.name)
        return Value(len(self.nodes) - 1)

    def _unused(self, name: str) -> str:
        while name in self._names:
            name = f"{name}:{len(self.nodes)}"
        return name


Rule = Callable[[GraphBuilder, Node, int], Value | None]


def rewrite(graph: Graph, rule: Rule) -> Graph:
    """Copy a graph, offering each operator node to `rule(builder, node, position in graph)`.

    The node's inputs are already values of the builder. The rule returns the value that stands for the node's first
    output, or None to keep the node. What it adds never takes another node's name, by which shapes are looked up.
    """
    builder = GraphBuilder(node.name for node in graph.nodes)
    copies: list[Value] = []

    def moved(value: Value) -> Value:
        return Value(copies[value.node].node, value.output) if value.output else copies[value.node]

    for position, node in enumerate(graph.nodes):
        if node.op != VARIABLE:
            node = node._replace(inputs=tuple(map(moved, node.inputs)))
            builder.release(node.name)
            copies.append(rule(builder, node, position) or builder.add(node))
        elif node.name in graph.constants:
            copies.append(builder.constant(graph.constants[node.name], node.name))
        else:
            copies.append(builder.variable(node.name))
    return builder.build({name: moved(value) for name, value in graph.outputs.items()})


def _spell(value: object) -> str:
    if isinstance(value, (tuple, list)):
        return f"({', '.join(map(_spell, value))}{',' if len(value) == 1 else ''})"
    return str(value)
