"""An immutable symbol graph."""

from __future__ import annotations

import ast
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from numpy.typing import NDArray

Array = NDArray[Any]

VARIABLE = "null"
BATCH_NORMS = frozenset({"BatchNorm", "BatchNorm_v1", "CuDNNBatchNorm", "_contrib_SyncBatchNorm"})


class Value(NamedTuple):
    """One output of the node at a position."""

    node: int
    output: int = 0


class Node(NamedTuple):
    """An MXNet operator, or a variable. Attributes are text, spelled as in MXNet's files."""

    op: str
    name: str
    attrs: Mapping[str, str]
    inputs: tuple[Value, ...]

    def get(self, attribute: str, default: Any = None) -> Any:
        """Return an attribute as a Python value.

        >>> Node("Pooling", "pool", {"kernel": "(2, 2)"}, ()).get("kernel")
        (2, 2)
        """
        text = self.attrs.get(attribute)
        return default if text is None else _parse(text)

    @property
    def channels_first(self) -> bool:
        """For a convolution or a pooling. Gluon spells out the default layout, which others leave unsaid."""
        return not str(self.get("layout")).endswith("C")


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes in an order in which they can run, each with a name of its own.

    A variable is an input (batch axis first), an array of the net, or one of the graph's `constants`.
    """

    nodes: tuple[Node, ...]
    outputs: Mapping[str, Value]
    constants: Mapping[str, Array] = field(default_factory=dict)

    @cached_property
    def variables(self) -> tuple[str, ...]:
        return tuple(node.name for node in self.nodes if node.op == VARIABLE)

    @cached_property
    def statistics(self) -> frozenset[str]:
        """The variables that batch normalization updates by itself, with no gradient."""
        return frozenset(
            self.nodes[value.node].name for node in self.nodes if node.op in BATCH_NORMS for value in node.inputs[3:]
        )

    @cached_property
    def uses(self) -> Mapping[int, int]:
        """How often each node's outputs are read, by other nodes or as outputs of the graph."""
        counts = dict.fromkeys(range(len(self.nodes)), 0)
        for value in (*(value for node in self.nodes for value in node.inputs), *self.outputs.values()):
            counts[value.node] += 1
        return counts

    def select(self, outputs: Mapping[str, Value]) -> Graph:
        """Return the part of this graph that computes `outputs`."""
        needed = {value.node for value in outputs.values()}
        for position in reversed(range(len(self.nodes))):
            if position in needed:
                needed.update(value.node for value in self.nodes[position].inputs)
        kept = {old: new for new, old in enumerate(sorted(needed))}

        def moved(value: Value) -> Value:
            return Value(kept[value.node], value.output)

        nodes = tuple(self.nodes[old]._replace(inputs=tuple(map(moved, self.nodes[old].inputs))) for old in kept)
        constants = {node.name: self.constants[node.name] for node in nodes if node.name in self.constants}
        return Graph(nodes, {name: moved(value) for name, value in outputs.items()}, constants)

    def to_json(self) -> str:
        """Return the text of an MXNet 1.9.1 symbol file. Constants appear in it as plain variables."""
        nodes = [
            {"op": node.op, "name": node.name, "attrs": dict(node.attrs), "inputs": [[*v, 0] for v in node.inputs]}
            for node in self.nodes
        ]
        return json.dumps(
            {
                "nodes": nodes,
                "arg_nodes": [position for position, node in enumerate(self.nodes) if node.op == VARIABLE],
                "heads": [[*value, 0] for value in self.outputs.values()],
                "attrs": {"mxnet_version": ["int", 10901]},
            },
            ensure_ascii=False,  # MXNet's reader knows no \u escapes
        )


@lru_cache(maxsize=4096)
def _parse(text: str) -> Any:
    words = {"true": True, "false": False, "inf": float("inf"), "-inf": float("-inf")}
    if text in words:
        return words[text]
    try:
        # Python 2 wrote long integers as 3L.
        value = ast.literal_eval(text.replace("L", ""))
    except (ValueError, SyntaxError):
        return text
    return tuple(value) if isinstance(value, list) else value
