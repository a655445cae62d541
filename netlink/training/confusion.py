"""The picture of a confusion matrix. Every label in it is escaped, and it holds no script."""

from __future__ import annotations

import os
from html import escape
from pathlib import Path
from typing import Any

import numpy as np

from netlink.errors import OptionError
from netlink.formats.atomic import write_atomically
from netlink.graph import Array
from netlink.nets.printing import clipped, width
from netlink.records import Record

_MOST_CLASSES = 30
_LONGEST_LABEL = 28
_CHARACTER = 7.3  # the width of one, in a monospace font of 12 pixels
_RIGHT, _WRONG = (29, 78, 216), (194, 65, 12)  # blue and orange, which colour-blind readers tell apart too
_INK, _FAINT = "#111827", "#4b5563"


class ConfusionMatrixPlot(Record):
    """`matrix[i, j]` counts the examples of `labels[i]` that were taken for `labels[j]`.

    It is a picture in a notebook and a table in a terminal. Of many classes, it shows those with the most mistakes.

    >>> ConfusionMatrixPlot(("cat", "dog"), np.array([[5, 1], [0, 4]]))
    9 of 10 right (90.0%)
    actual \\ predicted  cat  dog  recall
    cat                   5    1   83.3%
    dog                   0    4  100.0%
    """

    labels: tuple[Any, ...]
    matrix: Array

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the picture as an SVG file."""
        if Path(path).suffix.lower() != ".svg":
            raise OptionError(f"The picture is an SVG, so its file must end in .svg, but it is {os.fspath(path)!r}.")
        write_atomically(Path(path).expanduser(), self.svg().encode())

    def svg(self) -> str:
        """Cells are shaded by their share of their row, so that a rare class shows as clearly as a common one."""
        shown, names = self._shown()
        counts, actual, decided = self.matrix[np.ix_(shown, shown)], self.matrix.sum(1), self.matrix.sum(0)
        longest = max(map(width, names)) * _CHARACTER
        across = max(52, len(f"{counts.max():,}") * _CHARACTER + 12)
        down = 52 if len(shown) <= 6 else 30
        is_upright = longest > across - 6
        left, top = max(longest, 9 * _CHARACTER) + 44, 66 + (longest if is_upright else 12)
        right, bottom = left + across * len(shown), top + down * len(shown)
        parts = [
            _text(12, 22, self._heading(), "start"),
            _text((left + right) / 2, 46, "predicted", fill=_FAINT),
            _text(18, (top + bottom) / 2, "actual", fill=_FAINT, upright=True),
            _text(right + 54, top - 12, "recall", "end", _FAINT),
            _text(left - 8, bottom + 16, "precision", "end", _FAINT),
        ]
        for place, (index, name) in enumerate(zip(shown, names, strict=True)):
            x, y, hits = left + (place + 0.5) * across, top + (place + 0.5) * down, counts[place, place]
            parts += [
                _text(left - 8, y, name, "end"),
                _text(x, top - 8, name, "start", upright=True) if is_upright else _text(x, top - 12, name),
                _text(right + 54, y, _percent(hits, actual[index]), "end", _FAINT),
                _text(x, bottom + 16, _percent(hits, decided[index]), fill=_FAINT),
            ]
        for (row, column), count in np.ndenumerate(counts):
            x, y = left + column * across, top + row * down
            depth = 0.08 + 0.92 * (count / actual[shown[row]]) ** 0.7 if count else 0
            color = "".join(f"{round(255 + (c - 255) * depth):02x}" for c in (_RIGHT if row == column else _WRONG))
            ink = "#ffffff" if depth > 0.7 else _INK if count else "#9ca3af"
            parts.append(
                f"<g><title>{escape(f'{names[row]} taken for {names[column]}: {count:,}')}</title>"
                f'<rect x="{x:.1f}" y="{y:.1f}" width="{across:.1f}" height="{down}" fill="#{color}" stroke="#e5e7eb"/>'
                f"{_text(x + across / 2, y + down / 2, f'{count:,}', fill=ink)}</g>"
            )
        size = round(max(right + 66, width(self._heading()) * _CHARACTER + 24)), round(bottom + 34)
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{size[0]}" height="{size[1]}" '
            f'viewBox="0 0 {size[0]} {size[1]}" font-family="monospace" font-size="12" role="img" '
            'class="tex2jax_ignore mathjax_ignore"><rect width="100%" height="100%" rx="6" fill="#ffffff"/>'
            f"{''.join(parts)}</svg>"
        )

    def _repr_svg_(self) -> str:
        return self.svg()

    def __repr__(self) -> str:
        shown, names = self._shown()
        rows = [["actual \\ predicted", *names, "recall"]]
        for index, name in zip(shown, names, strict=True):
            counts = self.matrix[index]
            rows.append([name, *(f"{count:,}" for count in counts[shown]), _percent(counts[index], counts.sum())])
        widths = [max(map(width, column)) for column in zip(*rows, strict=True)]
        lines = [self._heading()]
        for first, *cells in rows:
            padded = (" " * (2 + size - width(cell)) + cell for cell, size in zip(cells, widths[1:], strict=True))
            lines.append(first + " " * (widths[0] - width(first)) + "".join(padded))
        return "\n".join(lines)

    def _heading(self) -> str:
        right, total, size = self.matrix.trace(), self.matrix.sum(), len(self.labels)
        cut = f"; the {_MOST_CLASSES} of {size:,} classes with the most mistakes" if size > _MOST_CLASSES else ""
        return f"{right:,} of {total:,} right ({_percent(right, total)}){cut}"

    def _shown(self) -> tuple[list[int], list[str]]:
        mistakes = self.matrix.sum(0) + self.matrix.sum(1) - 2 * self.matrix.diagonal()
        shown = sorted(np.argsort(-mistakes, kind="stable")[:_MOST_CLASSES].tolist())
        return shown, [_name(self.labels[index]) for index in shown]


def _name(label: Any) -> str:
    text = str(label)
    # Control characters are not allowed in XML and would command a terminal; blanks would not be seen.
    return clipped(text if text.isprintable() and text.strip() else repr(text), _LONGEST_LABEL)


def _percent(part: int, whole: int) -> str:
    return f"{min(part / whole, 1 if part == whole else 0.999):.1%}" if whole else "-"


def _text(x: float, y: float, text: str, anchor: str = "middle", fill: str = _INK, *, upright: bool = False) -> str:
    """Text whose line is centred on the point."""
    turn = f' transform="rotate(-90 {x:.1f} {y:.1f})"' if upright else ""
    return f'<text x="{x:.1f}" y="{y + 4:.1f}" text-anchor="{anchor}" fill="{fill}"{turn}>{escape(text)}</text>'
