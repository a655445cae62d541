"""A net as a table for the terminal."""

from __future__ import annotations

from math import prod
from typing import TYPE_CHECKING

from netlink.data.shapes import spell

if TYPE_CHECKING:
    from netlink.nets.net import Net


def table(net: Net) -> str:
    """A row for each port and part, with its output shape and how many numbers its arrays hold."""
    trace = net.traced
    sizes: dict[str, int] = {}
    for name, spec in trace.arrays.items():
        owner = name.rpartition("/")[0] + "/"
        sizes[owner] = sizes.get(owner, 0) + prod(spec.shape)
    rows = [(port, str(net.encoder(port) or ""), spell(shape), "") for port, shape in net.input_shapes.items()]
    parents: dict[tuple[str, ...], Net] = {}
    for path, prefix, part in net.walk():
        parents[path] = part
        if path:
            what = type(part).__name__ if part.children else repr(part)
            if wiring := getattr(parents[path[:-1]], "wiring", None):
                what += " <- " + ", ".join(end.layer or end.port for end in wiring.feeding[path[-1]].values())
            shapes = ", ".join(spell(tensor.shape) for tensor in trace.outputs.get(path, {}).values())
            count = f"{sizes[prefix]:,}" if prefix in sizes else ""
            rows.append(("  " * (len(path) - 1) + path[-1], what, shapes, count))
    rows += [(port, str(net.decoder(port) or ""), spell(shape), "") for port, shape in net.output_shapes.items()]
    a, b, c, d = (max(len(row[column]) for row in rows) for column in range(4))
    lines = [f"  {name:{a}}  {what:{b}}  {shape:{c}}  {count:>{d}}".rstrip() for name, what, shape, count in rows]
    if trace.pending:
        state = "some shapes not yet known"
    else:
        state = f"{sum(sizes.values()):,} numbers in {len(trace.arrays)} arrays"
        state += ", not initialized" if trace.arrays.keys() - net.arrays.keys() else ""
    return "\n".join([f"{type(net).__name__} ({state})", *lines])
