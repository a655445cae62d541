"""The methods that cut and join nets, as users see them. surgery.py, which needs the containers, does the work."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, cast

from netlink.errors import OptionError
from netlink.nets.paths import Key
from netlink.records import brief

if TYPE_CHECKING:
    from netlink.nets.net import Net


class Operable:
    """A key is a position from 0, a name, or a path of those: `("block", 0)` or `"block/0"`.

    Each method returns a new net with the arrays that its layers had. Layers named by their positions are numbered
    anew. An encoder or a decoder stays as long as its end of the net does.
    """

    __iter__: Any = None  # else `__getitem__` would make every layer an empty sequence

    def __getitem__(self, key: Key) -> Any:
        """A part, ready to be called; a slice of a chain; or a layer's array, as in `net["hidden", "weights"]`.

        >>> import netlink as nl
        >>> nl.NetChain([8, nl.Ramp, 2], input=4)[1:].input_shapes
        {'Input': (8,)}
        """
        from netlink.nets.surgery import extract

        return extract(self._net, key)

    def take(self, first: Key, last: Key = ...) -> Net:
        """`take(last)` is the net up to a layer, and `take(first, last)` that between two. Both ends are included.

        In a graph, `last` may be an output port, or a list for several outputs.
        """
        from netlink.nets.surgery import take

        return take(self._net, None, first) if last is ... else take(self._net, first, last)

    def drop(self, first: Key, last: Key = None) -> Net:
        """Remove a layer, a slice or a list of layers, or all that `take(first, last)` would keep."""
        from netlink.nets.surgery import drop

        return drop(self._net, first, last)

    def append(self, *layers: Any, name: str | None = None, output: Any = None) -> Net:
        """Add layers at the end; a dict names them. `output` is the new decoder or shape.

        >>> import netlink as nl
        >>> list(nl.NetChain([8, nl.Ramp], input=4).append({"head": 2}).layers)
        ['0', '1', 'head']
        """
        from netlink.nets.surgery import append

        net = append(self._net, layers, name)
        return net if output is None else net.changed(output=output)

    def prepend(self, *layers: Any, name: str | None = None, input: Any = None) -> Net:
        """Add layers at the start. `input` is the new encoder or shape."""
        from netlink.nets.surgery import prepend

        net = prepend(self._net, layers, name)
        return net if input is None else net.changed(input=input)

    def insert(self, key: Key, *layers: Any, name: str | None = None) -> Net:
        """Add layers before the one at `key`."""
        from netlink.nets.surgery import insert

        return insert(self._net, key, layers, name)

    def replace(self, key: Key, new: Any) -> Net:
        """Put a layer in the place of another. For a port's name, `new` is a coder, a shape or None.

        A decoder is let go if the shape of its output changes.
        """
        from netlink.nets.surgery import replace

        return replace(self._net, key, new)

    def join(self, *others: Any) -> Net:
        """Go on with the layers of other nets. A name that is taken gets a number: "out_2"."""
        from netlink.nets.surgery import join

        return join(self._net, others)

    def rename(self, key: Key | Mapping[Key, str], name: str | None = None) -> Net:
        """`rename(key, name)`, or `rename({key: name, …})` for several layers at once."""
        from netlink.nets.surgery import rename

        if isinstance(key, Mapping) and name is None:
            return rename(self._net, key)
        if name is None or isinstance(key, (list, slice, Mapping)):
            raise OptionError(f"`rename` takes a layer's key and its new name, or a dict of those, not {brief(key)}.")
        return rename(self._net, {key: name})

    @property
    def _net(self) -> Net:
        return cast("Net", self)
