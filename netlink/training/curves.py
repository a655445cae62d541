"""A run's loss curves: with matplotlib for the user to keep, and as plain SVG, which a notebook can redraw cheaply."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Sequence
from html import escape
from typing import Any, NamedTuple

import numpy as np

from netlink.errors import ResourceError
from netlink.graph import Array

_MOST_POINTS = 600
_WIDTH, _HEIGHT = 640, 330
_LEFT, _RIGHT, _TOP, _BOTTOM = 70, 620, 70, 288


class Curve(NamedTuple):
    label: str
    color: str
    x: Array
    y: Array

    @property
    def has_dots(self) -> bool:
        return self.label != "batch" and len(self.x) <= 30


class Curves(NamedTuple):
    curves: list[Curve]
    best: tuple[float, float] | None  # the point of the net that validation chose
    unit: str

    @classmethod
    def of(
        cls, batches: Sequence[float], rounds: Sequence[float], validation: Sequence[float], per_round: int, best: int
    ) -> Curves:
        """`per_round` is the number of batches in a whole round, or 0 while the first is going on."""
        steps = np.arange(1, len(batches) + 1) / (per_round or 1)
        ends = np.minimum(np.arange(1, len(rounds) + 1), steps[-1] if len(steps) else math.inf)
        curves = [
            Curve("batch", "#bfdbfe", *_thinned(steps, batches if per_round != 1 else ())),
            Curve("training", "#2563eb", *_thinned(ends, rounds)),
            Curve("validation", "#ea580c", *_thinned(ends, validation)),
        ]
        point = (float(ends[best - 1]), validation[best - 1]) if 0 < best <= min(len(validation), len(ends)) else None
        return cls([curve for curve in curves if len(curve.x)], point, "round" if per_round else "batch")

    @property
    def extremes(self) -> tuple[float, float]:
        losses = [*(y for curve in self.curves for y in (curve.y.min(), curve.y.max())), *(self.best or ())[1:]]
        return float(min(losses, default=0)), float(max(losses, default=1))

    @property
    def is_logarithmic(self) -> bool:
        low, high = self.extremes
        return low > 0 and high > 20 * low


def plot(curves: Curves, title: str, ax: Any) -> Any:
    try:
        from matplotlib import pyplot, ticker
    except ImportError as error:
        raise ResourceError("Plots need matplotlib, which is missing. Run: pip install matplotlib") from error
    if ax is None:
        ax = pyplot.subplots(figsize=(7, 4), layout="constrained")[1]
        if "inline" in pyplot.get_backend():
            pyplot.close(ax.figure)  # a notebook shows the figure that is returned, and would show it twice
    for curve in curves.curves:
        ax.plot(curve.x, curve.y, ".-" if curve.has_dots else "-", color=curve.color, label=curve.label)
    if curves.best:
        ax.plot(*curves.best, "o", markersize=9, markerfacecolor="none", color="#111827", label="best")
    ax.set(xlabel=curves.unit, ylabel="loss", yscale="log" if curves.is_logarithmic else "linear")
    ax.set_xlim(left=0)
    ax.set_title(textwrap.fill(title, 80), fontsize=9, parse_math=False, usetex=False)
    ax.xaxis.set_major_locator(ticker.MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    ax.grid(alpha=0.3)
    if curves.curves:
        ax.legend()
    return ax.figure


def svg(curves: Curves, title: str, fraction: float | None = None) -> str:
    """`fraction` fills a progress bar."""
    scale: Any = np.log10 if curves.is_logarithmic else np.asarray
    low, high = (float(scale(extreme)) for extreme in curves.extremes)
    margin = (high - low) * 0.05 or abs(low) * 0.05 or 1
    low, high, last = low - margin, high + margin, max((float(c.x[-1]) for c in curves.curves), default=1)

    def across(x: Any) -> Any:
        return _LEFT + x / last * (_RIGHT - _LEFT)

    def down(y: Any) -> Any:
        return _BOTTOM - (scale(y) - low) / (high - low) * (_BOTTOM - _TOP)

    parts = [_text(12, 18 + 15 * n, line, "start") for n, line in enumerate(textwrap.wrap(title, 95)[:2])]
    if fraction is not None:
        parts.append(f'<rect width="{fraction * _WIDTH:.0f}" height="4" fill="#2563eb"/>')
    for tick in _ticks(low, high, whole=curves.is_logarithmic):
        loss = 10.0**tick if curves.is_logarithmic else tick
        parts.append(f'<path d="M{_LEFT} {down(loss):.1f}H{_RIGHT}" stroke="#e5e7eb"/>')
        parts.append(_text(_LEFT - 6, down(loss) + 4, f"{loss:g}", "end"))
    parts += [_text(across(tick), _BOTTOM + 16, f"{tick:g}") for tick in _ticks(0, last, whole=last >= 1)]
    parts += [_text((_LEFT + _RIGHT) / 2, _HEIGHT - 8, curves.unit), _text(_LEFT - 6, _TOP - 12, "loss", "end")]
    parts.append(f'<path d="M{_LEFT} {_TOP}V{_BOTTOM}H{_RIGHT}" fill="none" stroke="#6b7280"/>')
    for number, curve in enumerate(curves.curves):
        points = list(zip(across(curve.x), down(curve.y), strict=True))
        course = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
        parts.append(f'<polyline points="{course}" fill="none" stroke="{curve.color}" stroke-width="1.6"/>')
        if curve.has_dots:
            parts += [f'<circle cx="{x:.1f}" cy="{y:.1f}" r="2.5" fill="{curve.color}"/>' for x, y in points]
        left = _LEFT + 130 + 105 * number
        parts.append(f'<path d="M{left} {_TOP - 16}h18" stroke="{curve.color}" stroke-width="3"/>')
        parts.append(_text(left + 23, _TOP - 12, curve.label, "start"))
    if curves.best:
        for x, y in ((across(curves.best[0]), down(curves.best[1])), (_RIGHT - 95, _TOP - 16)):
            parts.append(f'<circle cx="{x:.1f}" cy="{y:.1f}" r="5.5" fill="none" stroke="#111827"/>')
        parts.append(_text(_RIGHT - 84, _TOP - 12, "best", "start"))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{_HEIGHT}" viewBox="0 0 {_WIDTH} {_HEIGHT}" '
        'font-family="sans-serif" font-size="12" role="img">'
        f'<rect width="100%" height="100%" fill="#ffffff"/>{"".join(parts)}</svg>'
    )


def _text(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" fill="#111827">{escape(text)}</text>'


def _ticks(low: float, high: float, *, whole: bool) -> list[float]:
    """
    >>> _ticks(0, 23, whole=True)
    [0, 5, 10, 15, 20]
    """
    rough = max((high - low) / 7, 1 if whole else 1e-300)
    unit = 10 ** math.floor(math.log10(rough))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
    return [step * number for number in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _thinned(x: Array, losses: Sequence[float]) -> tuple[Array, Array]:
    """Average neighbours where there are more points than a picture can show."""
    y = np.asarray(losses, float)
    if len(y) <= _MOST_POINTS:
        return x[: len(y)], y[: len(x)]
    starts = np.linspace(0, len(y), _MOST_POINTS + 1).astype(int)
    return x[starts[1:] - 1], np.add.reduceat(y, starts[:-1]) / np.diff(starts)
