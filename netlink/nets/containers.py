"""What chains and graphs have in common."""

from __future__ import annotations

import numbers
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from netlink.coders.classes import ClassDecoder
from netlink.coders.coder import Decoder
from netlink.errors import OptionError
from netlink.nets.frozen import FrozenDict
from netlink.nets.layers.linear import LinearLayer
from netlink.nets.net import Net, check_extent, check_name
from netlink.nets.printing import ROWS_AT_A_GLANCE, table
from netlink.nets.tracing import Scope, Tensor
from netlink.nets.wiring import End, Wiring
from netlink.records import brief

if TYPE_CHECKING:
    from typing_extensions import Self


class Container(Net):
    """A net of named parts. Those given in a list are named by their positions: "0", "1", …"""

    layers: Any

    def __post_init__(self) -> None:
        super().__post_init__()
        # `LinearLayer()` takes its size from a declared output; else it waits for the targets.
        for port in self.output:
            path = self.traced.awaiting_size(self.traced.outputs[()][port])
            if path is not None and (size := self._size_for(port, path)) is not None:
                self.settle(layers=FrozenDict({**self.layers, path[0]: sized(self.layers[path[0]], path[1:], size)}))
                self.settle(traced=self.trace())

    @property
    def children(self) -> Mapping[str, Net]:
        return self.layers

    def with_children(self, children: Mapping[str, Net]) -> Self:
        return self.changed(layers=children)

    def __len__(self) -> int:
        return len(self.layers)

    def __iter__(self) -> Iterator[Net]:
        return (self[name] for name in self.layers)

    def __contains__(self, name: object) -> bool:
        return name in self.layers

    def __repr__(self) -> str:
        return table(self, ROWS_AT_A_GLANCE)

    def __str__(self) -> str:
        return table(self)

    def _size_for(self, port: str, path: tuple[str, ...]) -> Any:
        declared = self.output[port]
        if isinstance(declared, Decoder):
            ending = self.traced.logits(self.traced.outputs[()][port])
            is_binary = isinstance(declared, ClassDecoder) and declared.size == 2 and ending and ending[0] == "sigmoid"
            return 1 if is_binary else declared.size
        size = self.traced.element_shape(path, declared)
        return None if None in size else size


class Wired(Container):
    """A container that hands whole examples from part to part: a chain or a graph."""

    @cached_property
    @abstractmethod
    def wiring(self) -> Wiring: ...

    @property
    def input_ports(self) -> tuple[str, ...]:
        return self.wiring.inputs

    @property
    def output_ports(self) -> tuple[str, ...]:
        return tuple(self.wiring.results)

    def apply(self, scope: Scope, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        tensors = {End(None, port): tensor for port, tensor in inputs.items()}
        for name, sources in self.wiring.feeding.items():
            outputs = scope.run(self.layers[name], {port: tensors[source] for port, source in sources.items()}, name)
            tensors.update((End(name, port), tensor) for port, tensor in outputs.items())
        return {port: tensors[source] for port, source in self.wiring.results.items()}


def named_layers(layers: Any) -> Mapping[str, Net]:
    if isinstance(layers, (list, tuple)):
        layers = {str(position): layer for position, layer in enumerate(layers)}
    if not isinstance(layers, Mapping) or not layers:
        raise OptionError(f"Layers come as a list or a dict with at least one, but they are {brief(layers)}.")
    _check_nesting(layers)
    return FrozenDict({check_name("A layer's name", n): as_net(layer, f"Layer {n}") for n, layer in layers.items()})


def as_net(given: Any, what: str) -> Net:
    """An integer is a LinearLayer, and a list or a dict is a chain."""
    if isinstance(given, Net):
        return given
    if isinstance(given, numbers.Integral) and not isinstance(given, bool):
        return LinearLayer(int(given))
    if isinstance(given, (list, tuple, Mapping)):
        from netlink.nets.chain import NetChain

        return NetChain(given)
    if isinstance(given, type) and issubclass(given, Net):
        raise OptionError(f"{what} is the class {given.__name__}. Write {given.__name__}(…) to make one.")
    hint = " Put a function in an ElementwiseLayer." if callable(given) else ""
    raise OptionError(f"{what} must be a layer, a net, a size or a list, but it is {brief(given)}.{hint}")


def sized(net: Net, path: tuple[str, ...], size: int | tuple[int, ...]) -> Any:
    """Give the `LinearLayer()` at `path` its size."""
    part = net
    for name in path:
        part = part.children[name]
    return net.with_part(path, part.changed(size=size))


def inherited(own: Any, ports: tuple[str, ...], from_parts: Mapping[str, Any]) -> Any:
    """A container's `input` or `output`, with what its outermost parts declare for the ports that it leaves open."""
    if own is None or isinstance(own, Mapping):
        return {**{port: from_parts[port] for port in ports if port in from_parts}, **(own or {})}
    return own


def _check_nesting(layers: Mapping[str, Any]) -> None:
    """Measure lists within lists before they become nets: one may even hold itself."""
    level, depth, count = [layers], 0, 0
    while level:
        depth, count = depth + 1, count + sum(map(len, level))
        check_extent(depth, count)
        parts = (part for each in level for part in (each.values() if isinstance(each, Mapping) else each))
        level = [part for part in parts if isinstance(part, (list, tuple, dict))]  # type: ignore[misc]
