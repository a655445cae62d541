"""Layers in a row."""

from __future__ import annotations

from functools import cached_property

from netlink.errors import ShapeError
from netlink.nets.containers import Wired, inherited, named_layers
from netlink.nets.wiring import Wiring, in_a_row


class NetChain(Wired):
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
            input=inherited(self.input, self.input_ports, self.layers[self.name_of(0)].input),
            output=inherited(self.output, self.output_ports, self.layers[self.name_of(-1)].output),
        )
        super().__post_init__()

    @cached_property
    def wiring(self) -> Wiring:
        return in_a_row(self.layers)
