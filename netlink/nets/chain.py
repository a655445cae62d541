"""Layers in a row."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from netlink.errors import ShapeError
from netlink.nets.containers import Container, inherited, named_layers
from netlink.nets.net import Net
from netlink.nets.tracing import Scope, Tensor


class NetChain(Container):
    """Each layer takes the output of the one before. An integer is a LinearLayer, and a list is a chain.

    >>> import netlink as nl
    >>> nl.NetChain({"hidden": 8, "ramp": nl.Ramp, "out": 2}, input=4).output_shapes
    {'Output': (2,)}
    """

    def __post_init__(self) -> None:
        self.settle(layers=named_layers(self.layers))
        for position, (name, layer) in enumerate(self.layers.items()):
            for ports, free in ((layer.input_ports, position == 0), (layer.output_ports, position == len(self) - 1)):
                if len(ports) != 1 and not free:
                    raise ShapeError(
                        f'Layer "{name}" ({type(layer).__name__}) has the ports {", ".join(ports) or "(none)"} '
                        "where a chain has one connection. Use a NetGraph."
                    )
        self.settle(
            input=inherited(self.input, self.input_ports, self._first.input),
            output=inherited(self.output, self.output_ports, self._last.output),
        )
        super().__post_init__()

    @property
    def input_ports(self) -> tuple[str, ...]:
        return self._first.input_ports

    @property
    def output_ports(self) -> tuple[str, ...]:
        return self._last.output_ports

    def apply(self, scope: Scope, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        tensors = dict(inputs)
        for name, layer in self.layers.items():
            tensors = scope.run(layer, dict(zip(layer.input_ports, tensors.values(), strict=True)), name)
        return tensors

    def __getitem__(self, key: Any) -> Net:
        return self.layers[self.name_of(key)]

    def __iter__(self) -> Any:
        return iter(self.layers.values())

    @property
    def _first(self) -> Net:
        return next(iter(self.layers.values()))

    @property
    def _last(self) -> Net:
        return next(reversed(self.layers.values()))
