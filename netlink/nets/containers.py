"""What chains and graphs have in common."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from netlink.coders.coder import Decoder
from netlink.errors import OptionError, suggest
from netlink.nets.layers.linear import LinearLayer
from netlink.nets.net import Net, check_name
from netlink.nets.printing import table
from netlink.records import brief

if TYPE_CHECKING:
    from typing_extensions import Self


class Container(Net):
    """A net of named parts. Those given in a list are named by their positions: "0", "1", …"""

    layers: Any

    def __post_init__(self) -> None:
        super().__post_init__()
        # `LinearLayer()` takes its size from a declared output; else it waits for the targets.
        for port, declared in self.output.items():
            path = self.traced.awaiting_size(self.traced.outputs[()][port])
            if path is not None:
                size = declared.size if isinstance(declared, Decoder) else declared[-1] if declared else 1
                self.settle(layers=sized(self.changed(output=None), path, size).layers)
                del self.__dict__["traced"]

    @property
    def children(self) -> Mapping[str, Net]:
        return self.layers

    def with_children(self, children: Mapping[str, Net]) -> Self:
        return self.changed(layers=children)

    def __len__(self) -> int:
        return len(self.layers)

    def name_of(self, key: int | str) -> str:
        """The name of the part at a position, or of that name."""
        if isinstance(key, numbers.Integral) and -len(self) <= key < len(self):
            return list(self.layers)[key]
        if not isinstance(key, str) or key not in self.layers:
            raise OptionError(f"The {type(self).__name__} has no layer {key!r}. {suggest(key, self.layers)}")
        return key

    def __repr__(self) -> str:
        return table(self)


def named_layers(layers: Any) -> dict[str, Net]:
    if isinstance(layers, (list, tuple)):
        layers = {str(position): layer for position, layer in enumerate(layers)}
    if not isinstance(layers, Mapping) or not layers:
        raise OptionError(f"Layers come as a list or a dict with at least one, but they are {brief(layers)}.")
    return {check_name("A layer's name", name): as_net(layer, f"Layer {name}") for name, layer in layers.items()}


def as_net(given: Any, what: str) -> Net:
    """An integer is a LinearLayer, and a list or a dict is a chain."""
    from netlink.nets.chain import NetChain

    if isinstance(given, Net):
        return given
    if isinstance(given, numbers.Integral) and not isinstance(given, bool):
        return LinearLayer(int(given))
    if isinstance(given, (list, tuple, Mapping)):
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
