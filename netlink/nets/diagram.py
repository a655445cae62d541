"""A net as a picture for a notebook. Every text in it is escaped, and it holds no script."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from html import escape

from netlink.nets.containers import Wired
from netlink.nets.net import Net
from netlink.nets.printing import Row, clipped, printable, rows, table, title, width
from netlink.nets.wiring import End, in_a_row

_MOST_BOXES = 60
_MOST_ROWS = 400
_BOX_HEIGHT, _RANK_HEIGHT, _GAP, _MARGIN, _TOP = 38, 54, 16, 12, 36
_CHARACTER = 7.3  # the width of one, in a monospace font of 12 pixels
_COLORS = {"port": ("#ffffff", "#6b7280"), "arrays": ("#dbeafe", "#2563eb"), "plain": ("#f3f4f6", "#9ca3af")}


@dataclass(eq=False)
class _Box:
    """A port, a part, or with no row a bend in an edge that passes by a rank."""

    row: Row | None
    sources: list[_Box] = field(default_factory=list)
    rank: int = 0
    x: float = 0

    @property
    def lines(self) -> tuple[str, str]:
        assert self.row is not None
        name, what, shape, numbers = self.row[:4]
        return clipped(": ".join(filter(None, (name, what))), 56), clipped(
            f"{shape}  ({numbers} numbers)" if numbers else shape, 56
        )

    @property
    def width(self) -> float:
        return 0 if self.row is None else max(map(width, self.lines)) * _CHARACTER + 24

    @property
    def top(self) -> float:
        return _TOP + self.rank * _RANK_HEIGHT


def diagram(net: Net) -> str:
    """An SVG of the ports and the outermost parts, from top to bottom. Parts with arrays are blue."""
    ranks = _ranked(_boxes(net))
    heading = title(net)
    spans = [sum(box.width + _GAP for box in rank) - _GAP for rank in ranks]
    across, down = max(*spans, width(heading) * _CHARACTER) + 2 * _MARGIN, _TOP + len(ranks) * _RANK_HEIGHT
    for rank in ranks:
        rank.sort(key=lambda box: sum(source.x for source in box.sources) / max(1, len(box.sources)))
        x = (across - sum(box.width + _GAP for box in rank) + _GAP) / 2
        for box in rank:
            box.x, x = x + box.width / 2, x + box.width + _GAP
    boxes = [box for rank in ranks for box in rank]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{across:.0f}" height="{down}" '
        f'viewBox="0 0 {across:.0f} {down}" font-family="monospace" font-size="12" text-anchor="middle" role="img">'
        '<rect width="100%" height="100%" rx="6" fill="#ffffff"/>'
        f'<text x="{across / 2:.0f}" y="22" fill="#111827">{escape(heading)}</text>'
        f"{''.join(map(_arrows, boxes))}{''.join(map(_drawn, boxes))}</svg>"
    )


def page(net: Net) -> str:
    """The diagram, and folded under it the table of all parts."""
    # Notebooks would typeset $…$ as mathematics, except inside <pre>.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore" style="overflow-x:auto">{diagram(net)}'
        f"<details><summary>All layers</summary><pre>{escape(_listing(net))}</pre></details></div>"
    )


def _listing(net: Net) -> str:
    return table(net, _MOST_ROWS) if net.children else "\n".join(map(printable, str(net).split("\n")))


def _boxes(net: Net) -> list[_Box]:
    """Each comes after its sources."""
    body, first, last = rows(net), len(net.input_ports), -len(net.output_ports)
    if isinstance(net, Wired):
        wiring, parts = net.wiring, {row.name: row for row in body if row.path and len(row.path) == 1}
    else:
        own = next((row for row in body if row.path == ()), Row("", type(net).__name__, body[-1].shape, path=()))
        wiring, parts = in_a_row({"": net}), {"": own}
    inputs = {row.name: _Box(row) for row in body[:first]}
    names, half = list(wiring.feeding), _MOST_BOXES // 2
    hidden = set(names[half:-half] if len(names) > _MOST_BOXES + 1 else ())
    gap = _Box(Row("…", "", f"{len(hidden):,} more layers", path=()))
    boxes = {name: gap if name in hidden else _Box(parts[name]) for name in names}

    def box_of(end: End) -> _Box:
        return inputs[end.port] if end.layer is None else boxes[end.layer]

    for name, box in boxes.items():
        sources = [*box.sources, *map(box_of, wiring.feeding[name].values())]
        box.sources = [source for source in dict.fromkeys(sources) if source is not box]
    outputs = [_Box(row, [box_of(wiring.results[row.name])]) for row in body[last:]]
    return [*inputs.values(), *dict.fromkeys(boxes.values()), *outputs]


def _ranked(boxes: list[_Box]) -> list[list[_Box]]:
    """Put each box below its sources. An edge gets a place of its own in each rank that it passes."""
    ranks: defaultdict[int, list[_Box]] = defaultdict(list)
    bends: dict[_Box, _Box] = {}
    for box in boxes:
        box.rank = max((source.rank + 1 for source in box.sources), default=0)
        ranks[box.rank].append(box)
    for box in boxes:
        for position, source in enumerate(box.sources):
            while source.rank < box.rank - 1:
                if source not in bends:
                    bends[source] = _Box(None, [source], source.rank + 1)
                    ranks[source.rank + 1].append(bends[source])
                source = bends[source]
            box.sources[position] = source
    return [ranks[rank] for rank in sorted(ranks)]


def _arrows(box: _Box) -> str:
    drawn = []
    sources = sorted(box.sources, key=lambda source: source.x)
    for source in sources:
        # An edge leaves and arrives where the two boxes are nearest, short of their corners.
        end = _within(box, source.x if len(sources) > 1 or box.width > source.width else box.x)
        start, top, bottom = _within(source, end), source.top + _BOX_HEIGHT, box.top
        tip = bottom - 5 if box.row else bottom
        course = f"M{start:.0f} {top}C{start:.0f} {top + 8} {end:.0f} {tip - 8} {end:.0f} {tip}"
        drawn.append(f'<path d="{course}{"" if box.row else f"v{_BOX_HEIGHT}"}" fill="none" stroke="#4b5563"/>')
        if box.row:
            drawn.append(f'<path d="M{end:.0f} {bottom}l-3.5 -6h7z" fill="#4b5563"/>')
    return "".join(drawn)


def _within(box: _Box, x: float) -> float:
    reach = max(0, box.width / 2 - 18)
    return min(max(x, box.x - reach), box.x + reach)


def _drawn(box: _Box) -> str:
    if box.row is None:
        return ""
    is_port = box.row.path is None
    fill, stroke = _COLORS["port" if is_port else "arrays" if box.row.numbers else "plain"]
    upper, lower = map(escape, box.lines)
    return (
        f"<g><title>{escape(f'{box.row.name} {box.row.what}'.strip())}</title>"
        f'<rect x="{box.x - box.width / 2:.0f}" y="{box.top}" width="{box.width:.0f}" height="{_BOX_HEIGHT}" '
        f'rx="{19 if is_port else 4}" fill="{fill}" stroke="{stroke}"/>'
        f'<text x="{box.x:.0f}" y="{box.top + 16}" fill="#111827">{upper}</text>'
        f'<text x="{box.x:.0f}" y="{box.top + 31}" fill="#4b5563">{lower}</text></g>'
    )
