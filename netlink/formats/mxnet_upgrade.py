"""Make a file's graph one that takes only data, batch first, and computes in one precision."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping

from netlink.errors import FormatError
from netlink.formats.mxnet_symbols import SymbolFile
from netlink.graph import GraphBuilder, Node, Value
from netlink.graph.graph import VARIABLE
from netlink.nets.imported import SymbolGraph
from netlink.nets.imported.operators import UNARY, names, output_count
from netlink.nets.imported.symbol import dependents, unused
from netlink.records import brief

# What each loss operator computes on the way forward. SoftmaxOutput has several modes.
_LOSSES = {
    "LinearRegressionOutput": "_copy",
    "MAERegressionOutput": "_copy",
    "SVMOutput": "_copy",
    "LogisticRegressionOutput": "sigmoid",
    "SoftmaxOutput": "SoftmaxActivation",
}
_STATE_NAME = re.compile(r".*(state|init_[ch]|[ch]0).*")
_PER_STEP = UNARY | names("Cast Embedding LayerNorm LeakyReLU")


def evaluation_graph(
    file: SymbolFile, shapes: Mapping[str, tuple[int, ...]], asked_for: Collection[str]
) -> SymbolGraph:
    """`shapes` are those of the saved arrays. The variables in `asked_for` stay inputs, whatever they are called."""
    # Some tools save a sample of the input along with the arrays.
    arrays = {name: shape for name, shape in shapes.items() if name not in asked_for and name != "data"}
    return _Upgrade(file, arrays, asked_for).run()


class _Upgrade:
    def __init__(self, file: SymbolFile, shapes: Mapping[str, tuple[int, ...]], asked_for: Collection[str]) -> None:
        self._file, self._shapes, self._asked_for = file, shapes, asked_for
        self._builder = GraphBuilder()
        self._taken = {node.name for node in file.nodes if node.op == VARIABLE}
        self._copies: list[Value] = []
        self._data: Value | None = None  # the first input
        free = {node.name for node in file.nodes if self._is_free(node)}.difference(asked_for)
        self._labels = {name for name in free if name.rstrip("s0123456789").endswith("label")}

    def run(self) -> SymbolGraph:
        nodes, time_major = self._file.nodes, self._time_major()
        for position, node in enumerate(nodes):
            if node.op != VARIABLE:
                self._copies.append(self._operator(node))
                continue
            value = self._variable(node.name)
            if self._is_free(node) and node.name not in self._labels:
                shape = node.get("__shape__")
                if position in time_major:
                    value = self._add("SwapAxis", f"{node.name}_time_major", value, dim1=0, dim2=1)
                elif isinstance(shape, tuple) and all(type(size) is int and size >= 0 for size in shape):
                    self._builder.nodes[value.node] = self._builder.nodes[value.node]._replace(attrs=node.attrs)
                if self._data is None and not self._is_state(node):
                    self._data = self._variable(node.name)
            self._copies.append(value)
        heads = [self._moved(head) for head in self._file.heads]
        labelled = dependents(self._builder.nodes, self._labels)
        heads = [head for head in heads if head.node not in labelled] or heads
        return SymbolGraph.of(self._builder.nodes, heads, self._shapes)

    def _operator(self, node: Node) -> Value:
        op, attrs = node.op, dict(node.attrs)
        if op in _LOSSES:
            if op == "SoftmaxOutput" and node.get("preserve_shape") and not node.get("multi_output"):
                op, attrs = "softmax", {"axis": "-1"}
            else:
                op, attrs = _LOSSES[op], {"mode": "channel"} if node.get("multi_output") else {}
            node = node._replace(inputs=node.inputs[:1])
        elif op == "Cast":
            op, attrs = "_copy" if "float" in attrs.get("dtype", "") else "fix", {}
        elif op == "amp_multicast":
            op, attrs, node = "_copy", {}, node._replace(inputs=node.inputs[:1])
        inputs = [self._input(node, slot) for slot in range(len(node.inputs))]
        if op == "BatchNorm" and len(inputs) == 3:  # before 0.9, the moving statistics were not in the graph
            inputs += [self._variable(f"{node.name}_moving_{kind}") for kind in ("mean", "var")]
        if op == "RNN" and len(inputs) > 2:
            layers = node.get("num_layers", 1) * (2 if node.get("bidirectional") else 1)
            for slot, size in ((2, node.get("projection_size") or node.get("state_size")), (3, node.get("state_size"))):
                if slot < len(inputs) and self._is_begin_state(self._file.nodes[node.inputs[slot].node], direct=True):
                    inputs[slot] = self._rnn_zeros(node.name, inputs[0], layers, size)
        return self._builder.add(Node(op, self._name(node.name), attrs, tuple(inputs)))

    def _input(self, node: Node, slot: int) -> Value:
        source = self._file.nodes[node.inputs[slot].node]
        shape = source.get("__shape__" if source.op == VARIABLE else "shape")
        if node.op == "RNN" or not self._is_begin_state(source) or not isinstance(shape, tuple) or self._data is None:
            return self._moved(node.inputs[slot])
        if shape.count(0) != 1:
            return self._moved(node.inputs[slot])
        # MXNet leaves the batch size as 0, and fills it in backwards from later nodes.
        name = f"{source.name}_zeros"
        column = self._add("slice_axis", name, self._add("Flatten", name, self._data), axis=1, begin=0, end=1)
        ones = tuple(1 if size else -1 for size in shape)
        zeros = self._add("Reshape", name, self._add("zeros_like", name, column), shape=ones)
        return self._add("broadcast_to", name, zeros, shape=shape)

    def _rnn_zeros(self, name: str, data: Value, layers: int, size: int) -> Value:
        name = f"{name}_zeros"
        step = self._add("slice_axis", name, data, axis=0, begin=0, end=1)
        zeros = self._add("zeros_like", name, self._add("slice_axis", name, step, axis=2, begin=0, end=1))
        return self._add("broadcast_axis", name, zeros, axis=(0, 2), size=(layers, size))

    def _is_free(self, node: Node) -> bool:
        return node.op == VARIABLE and node.name not in self._shapes

    def _is_state(self, node: Node) -> bool:
        return self._is_free(node) and node.name not in self._asked_for and bool(_STATE_NAME.fullmatch(node.name))

    def _is_begin_state(self, node: Node, *, direct: bool = False) -> bool:
        """Whether a node stands for a recurrent layer's first state, of zeros."""
        return node.op == "_zeros" or (self._is_state(node) and (direct or "state" in node.name or "init" in node.name))

    def _time_major(self) -> set[int]:
        """The inputs that reach an RNN as they are: it takes the batch on axis 1."""
        nodes, found = self._file.nodes, set()
        for node in nodes:
            for value in (*node.inputs[:1], *node.inputs[2:4]) if node.op == "RNN" else ():
                while (source := nodes[value.node]).inputs and (
                    source.op in _PER_STEP or (source.op == "FullyConnected" and not source.get("flatten", True))
                ):
                    value = source.inputs[0]
                found.add(value.node)
        return found

    def _moved(self, value: Value) -> Value:
        while (source := self._file.nodes[value.node]).op == "amp_multicast" and value.output:
            value = source.inputs[value.output]
        if value.output >= (1 if source.op == VARIABLE else output_count(source)):
            raise FormatError(f"Output {value.output} of node {brief(source.name)} ({source.op}) cannot be read.")
        return Value(self._copies[value.node].node, value.output)

    def _variable(self, name: str) -> Value:
        self._taken.add(name)
        return self._builder.variable(name)

    def _add(self, op: str, name: str, *inputs: Value, **attrs: object) -> Value:
        return self._builder.op(op, *inputs, name=self._name(name), **attrs)

    def _name(self, name: str) -> str:
        self._taken.add(name := unused(name, self._taken))
        return name
