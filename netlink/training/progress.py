"""What a run shows while it goes, and what it tells a progress function."""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from netlink.nets.net import Net
from netlink.nets.printing import printable
from netlink.training.curves import Curves, svg
from netlink.training.history import History

_SECONDS_BETWEEN_LINES = 5
_SECONDS_BETWEEN_PICTURES = 0.5


@dataclass
class RoundReport:
    """What a `progress_function` or a function for `stopping_criterion` receives after each round."""

    round: int
    batches: int
    seconds: float
    round_loss: float
    validation_loss: float | None
    measurements: dict[Any, Any]
    _net: Callable[[], Net] = field(repr=False)
    stopped: bool = field(default=False, repr=False)

    @property
    def net(self) -> Net:
        """The net as it is now. Read it before the function returns."""
        return self._net()

    def stop(self) -> None:
        """End the run after this round; so does returning True or "StopTraining"."""
        self.stopped = True


class Display:
    """Shows nothing."""

    def update(self, history: History, fraction: float | None) -> None:
        """`fraction` of the run is done, if the run has a limit."""

    def close(self, summary: str) -> None: ...


class Lines(Display):
    """For a log: no control characters, and few lines."""

    def __init__(self) -> None:
        self._shown = time.monotonic()
        self._rounds = 0

    def update(self, history: History, fraction: float | None) -> None:
        # The first rounds always show, so that a short run leaves a trace of each.
        waited = time.monotonic() - self._shown
        new_round = history.rounds > self._rounds
        if (new_round and (history.rounds <= 10 or waited > _SECONDS_BETWEEN_LINES)) or waited > 60:
            done = "" if fraction is None else f" ({fraction:.0%})"
            print(f"NetTrain: {_status(history)}{done}", file=sys.stderr, flush=True)
            self._shown = time.monotonic()
        self._rounds = history.rounds

    def close(self, summary: str) -> None:
        print(f"NetTrain: {summary}", file=sys.stderr, flush=True)


class Bar(Display):
    def __init__(self, has_limit: bool) -> None:
        from tqdm import tqdm

        layout = "{percentage:3.0f}%|{bar:20}| {elapsed}<{remaining} {desc}" if has_limit else "{elapsed} {desc}"
        self._bar = tqdm(total=1 if has_limit else None, bar_format=layout, miniters=0, leave=False, dynamic_ncols=True)

    def update(self, history: History, fraction: float | None) -> None:
        self._bar.set_description_str(_status(history), refresh=False)
        self._bar.update(min(fraction or 0, 1) - self._bar.n)

    def close(self, summary: str) -> None:
        self._bar.close()
        print(f"NetTrain: {summary}", file=sys.stderr, flush=True)


class LiveCurves(Display):
    """For a notebook: one output, which shows the loss curves so far."""

    def __init__(self) -> None:
        from IPython.display import display

        self._history: History | None = None
        self._per_round = 0
        self._next = time.monotonic() + _SECONDS_BETWEEN_PICTURES
        self._output = display(self._bundle("starting", None), raw=True, display_id=True)

    def update(self, history: History, fraction: float | None) -> None:
        self._history, now = history, time.monotonic()
        if now >= self._next:
            self._output.update(self._bundle(_status(history), fraction), raw=True)
            # However long the history grows, drawing takes a fiftieth of the time at most.
            self._next = now + max(_SECONDS_BETWEEN_PICTURES, 50 * (time.monotonic() - now))

    def close(self, summary: str) -> None:
        self._output.update(self._bundle(summary, None), raw=True)

    def _bundle(self, status: str, fraction: float | None) -> dict[str, str]:
        bundle = {"text/plain": f"NetTrain: {status}"}
        if (history := self._history) is not None:
            per_round = self._batches_per_round(history)
            curves = Curves.of(
                history.batch_losses, history.round_losses, history.validation_losses, per_round, history.best_round
            )
            bundle["image/svg+xml"] = svg(curves, status, fraction)
        return bundle

    def _batches_per_round(self, history: History) -> int:
        """0 until a round has ended. A last round that was cut short must not change it."""
        if history.rounds:
            self._per_round = max(self._per_round, math.ceil((history.steps - history.position) / history.rounds))
        return self._per_round


def display_for(progress: bool, has_limit: bool) -> Display:
    if not progress or sys.stderr is None:
        return Display()
    if in_notebook():
        return LiveCurves()
    return Bar(has_limit) if sys.stderr.isatty() else Lines()


def in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return hasattr(ipython and ipython.get_ipython(), "kernel")


def _status(history: History) -> str:
    loss = history.open_loss / history.open_examples if history.position else history.round_losses[-1]
    parts = [f"round {history.rounds + (history.position > 0)}", f"loss {loss:.4g}"]
    parts += [f"validation loss {value:.4g}" for value in history.validation_losses[-1:]]
    latest = {name: values[-1] for name, values in history.measurements.items()}
    parts += [f"{name} {value:.4g}" for name, value in latest.items() if isinstance(value, float)]
    return printable(", ".join(parts))
