"""What layers have in common that slide a window over 1 to 3 axes."""

from __future__ import annotations

from abc import abstractmethod
from typing import Any, NamedTuple

from netlink.data.shapes import VARYING, Shape, spell
from netlink.errors import OptionError
from netlink.graph import Value
from netlink.nets.layer import Arrays, Misfit, Operation, flag
from netlink.nets.layers.structure import both_ends
from netlink.nets.operations.arrays import padded
from netlink.nets.operations.sequences import filled, shortened
from netlink.nets.tracing import Scope, Tensor
from netlink.records import brief, one_of, whole

Sizes = tuple[int, ...]


class Window(NamedTuple):
    """A layer's options, with an entry for each spatial axis of its input."""

    channels: int
    sizes: Shape
    kernel: Sizes
    stride: Sizes
    dilation: Sizes
    padding: tuple[tuple[int, int], ...]

    @property
    def spans(self) -> Sizes:
        return tuple((size - 1) * gap + 1 for size, gap in zip(self.kernel, self.dilation, strict=True))

    @property
    def even_padding(self) -> Sizes:
        """The part that operators can add themselves, which is the same at both ends."""
        return tuple(before if before == after else 0 for before, after in self.padding)


class WindowLayer(Operation):
    """A number for `kernel`, `stride`, `padding` or `dilation` holds for every spatial axis.

    An axis's padding may be (before, after). "Same" pads so that only the stride changes the size.
    Channels come first, or with `interleaving=True` last, where the first axis may be "Varying".
    """

    def __post_init__(self) -> None:
        options = self.options()
        self.settle(interleaving=flag("interleaving", options["interleaving"]))
        settled = {name: _per_axis(name, options[name]) for name in options if name in ("kernel", "stride", "dilation")}
        settled["padding"] = _padding(options["padding"])
        if len({len(sizes) for sizes in settled.values() if isinstance(sizes, tuple)}) > 1:
            raise OptionError(f"These options must have the same number of axes: {brief(settled)}.")
        self.settle(**settled)
        super().__post_init__()

    def window(self, shape: Shape) -> Window:
        options = {"dilation": 1, **self.options()}
        given = [options[name] for name in ("kernel", "stride", "dilation", "padding")]
        rank = next((len(sizes) for sizes in given if isinstance(sizes, tuple)), len(shape) - 1)
        if rank != len(shape) - 1 or not 1 <= rank <= 3:
            axes = {1: "length", 3: "depth x height x width"}.get(rank, "height x width")
            raise Misfit(
                f"{axes} x channels" if options["interleaving"] else f"channels x {axes}",
                "Its options need one entry for each spatial axis; write one axis's two ends as [(before, after)]."
                if len(shape) > 1 and rank != len(shape) - 1
                else "Move it before the layer that flattens, or put a ReshapeLayer before it.",
            )
        channels, *sizes = (shape[-1], *shape[:-1]) if options["interleaving"] else shape
        if channels == VARYING:
            raise Misfit("a fixed number of channels", "For a sequence of vectors, give it interleaving=True.")
        kernel, stride, dilation, padding = (each if isinstance(each, tuple) else (each,) * rank for each in given)
        window = Window(channels, tuple(sizes), kernel, stride, dilation, ())
        if options["padding"] == "Same":
            return window._replace(padding=tuple((total // 2, total - total // 2) for total in self.same(window)))
        return window._replace(padding=tuple(map(both_ends, padding)))

    def same(self, window: Window) -> list[int]:
        """The padding that "Same" stands for, at both ends of each axis together."""
        return [span - 1 for span in window.spans]

    def lower(self, scope: Scope, arrays: Arrays, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        window, rank = self.window(x.sizes), len(x.sizes)
        if not self.options()["interleaving"]:
            return self.slide(scope, arrays, x, window)
        x = filled(scope, x, self.outside) if x.lengths else x
        first = scope.op("transpose", x.value, axes=(0, rank, *range(1, rank)))
        y = self.slide(scope, arrays, Tensor(first, (window.channels, *window.sizes)), window)
        last = scope.op("transpose", y.value, axes=(0, *range(2, rank + 1), 1))
        if x.lengths is None:
            return Tensor(last, (*y.sizes[1:], y.sizes[0]))
        lengths = x.lengths
        if (span := window.spans[0] - sum(window.padding[0])) != 1 or window.stride[0] != 1:
            lengths = shortened(scope, lengths, span, window.stride[0])
        y = Tensor(last, (*y.sizes[1:], y.sizes[0]), lengths)
        return filled(scope, y) if self.outside else y

    @property
    def outside(self) -> float:
        """What a window sees beyond the input."""
        return 0

    @abstractmethod
    def slide(self, scope: Scope, arrays: Arrays, x: Tensor, window: Window) -> Tensor:
        """Apply the operator with the channels first."""

    def extended(self, scope: Scope, x: Tensor, window: Window) -> tuple[Value, Shape]:
        """The input with the padding that the operator cannot add, and the number of positions along each axis."""
        positions = []
        for axis, (size, span, stride, ends) in enumerate(
            zip(window.sizes, window.spans, window.stride, window.padding, strict=True), 1
        ):
            if size != VARYING and size + sum(ends) < span:
                raise Misfit(f"room for its kernel of {spell(window.spans)}", "Use a smaller kernel, or add padding.")
            positions.append(size if size == VARYING else (size + sum(ends) - span) // stride + 1)
            if ends[0] != ends[1]:
                x = padded(scope, x._replace(shape=(1,) * len(x.sizes)), axis, *ends, self.outside)
        return x.value, tuple(positions)


def _per_axis(name: str, given: Any) -> int | Sizes:
    return tuple(whole(name, size) for size in given) if isinstance(given, (tuple, list)) else whole(name, given)


def _padding(given: Any) -> Any:
    if isinstance(given, str):
        return one_of("padding", given, ["Same"])
    if not isinstance(given, (tuple, list)):
        return whole("padding", given, 0)
    return tuple(before if before == after else (before, after) for before, after in map(both_ends, given))
