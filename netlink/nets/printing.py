"""A net as a table for the terminal."""

from __future__ import annotations

import unicodedata
from collections import Counter
from math import prod
from typing import TYPE_CHECKING, NamedTuple

from netlink.data.shapes import spell
from netlink.nets.tracing import Path

if TYPE_CHECKING:
    from netlink.nets.net import Net

ROWS_AT_A_GLANCE = 80
_LONGEST_CELL = 72


class Row(NamedTuple):
    """A port or a part. Its texts are printable."""

    name: str
    what: str
    shape: str
    numbers: str = ""
    sources: str = ""  # in a graph
    path: Path | None = None  # None for a port


def table(net: Net, most_rows: int | None = None) -> str:
    """A row for each port and part, with its output shape and how many numbers its arrays hold."""
    return laid_out(title(net), rows(net), most_rows)


def laid_out(heading: str, body: list[Row], most_rows: int | None = None) -> str:
    has_sources = any(row.sources for row in body)
    cells = [
        (_indent(row) + row.name, clipped(row.what, _LONGEST_CELL), row.shape, row.numbers, row.sources)
        for row in (Row("name", "layer", "shape", "numbers", "from" * has_sources), *abridged(body, most_rows))
    ]
    widths = [max(map(width, column)) for column in zip(*cells, strict=True)]

    def line(row: tuple[str, ...]) -> str:
        gaps = [" " * (room - width(cell)) for cell, room in zip(row, widths, strict=True)]
        padded = [gap + cell if n == 3 else cell + gap for n, (cell, gap) in enumerate(zip(row, gaps, strict=True))]
        return ("  " + "  ".join(padded)).rstrip()

    return "\n".join([heading, *map(line, cells)])


def title(net: Net) -> str:
    trace = net.traced
    if trace.pending:
        return f"{type(net).__name__} (some shapes not yet known)"
    count, numbers = len(trace.arrays), trace.array_numbers
    state = f"{numbers:,} number{'s' * (numbers != 1)} in {count:,} array{'s' * (count != 1)}" if count else "no arrays"
    present = {prefix + name for _, prefix, part in net.walk() for name in part.values}
    if missing := len(trace.arrays.keys() - present):
        state += ", not initialized" if missing == count else f", {missing:,} not initialized"
    return f"{type(net).__name__} ({state})"


def rows(net: Net) -> list[Row]:
    """The inputs, every part at any depth, and the outputs. Shared arrays are counted where they first appear."""
    trace, parts = net.traced, {path: (prefix, part) for path, prefix, part in net.walk()}
    owners = {prefix: path for path, (prefix, _) in reversed(parts.items())}
    numbers: Counter[Path] = Counter()
    for name, spec in trace.arrays.items():
        path = next(owners[name[:end]] for end in reversed(range(len(name))) if name[:end] in owners)
        numbers.update({path[:depth]: prod(spec.shape) for depth in range(len(path) + 1)})
    found = [Row(port, _shown(net.encoder(port)), spell(shape)) for port, shape in net.input_shapes.items()]
    for path, (_, part) in parts.items():
        if path or not part.children:
            what = _kind(part) if part.children else _shown(part)
            shapes = ", ".join(spell(tensor.shape) for tensor in trace.outputs.get(path, {}).values()) or "?"
            count = f"{numbers[path]:,}" if numbers[path] else ""
            sources = _sources(parts[path[:-1]][1], path[-1]) if path else ""
            found.append(Row(path[-1] if path else "", what, shapes, count, sources, path))
    for port, shape in net.output_shapes.items():
        found.append(Row(port, _shown(net.decoder(port)), spell(shape), "", _sources(net, None, port)))
    return found


def abridged(body: list[Row], most: int | None) -> list[Row]:
    if most is None or len(body) <= most:
        return body
    half = most // 2
    return [*body[:half], Row("…", f"{len(body) - 2 * half:,} more; print(net) shows all", ""), *body[-half:]]


def printable(text: str) -> str:
    r"""Spell out what a terminal would obey, and what XML cannot hold.

    >>> printable("red\x1b[31m")
    'red\\x1b[31m'
    """
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def width(text: str) -> int:
    """How many columns of a terminal a text takes."""
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


def _kind(net: Net) -> str:
    return type(net).__name__ + (f" of {len(net.children):,}" if len(net.children) > 1 else "")


def _shown(value: object) -> str:
    return "" if value is None else printable(repr(value).partition("\n")[0])


def _indent(row: Row) -> str:
    return "  " * (len(row.path or ".") - 1)


def _sources(parent: Net, name: str | None, port: str = "") -> str:
    if not hasattr(parent, "edges"):
        return ""
    wiring = parent.wiring  # type: ignore[attr-defined]
    ends = [wiring.results[port]] if name is None else wiring.feeding[name].values()
    return ", ".join(
        f"{end.layer}.{end.port}"
        if end.layer and len(parent.children[end.layer].output_ports) > 1
        else (end.layer or end.port)
        for end in ends
    )
