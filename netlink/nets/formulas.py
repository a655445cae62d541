"""A traced function as data, which can be compared, saved and lowered with no Python code of the user's."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import field
from functools import partial
from typing import Any

from netlink.errors import OptionError
from netlink.graph import Array
from netlink.nets.layer import Misfit
from netlink.nets.operations import arithmetic, arrays
from netlink.nets.operations.arithmetic import Operand
from netlink.nets.operations.parts import part
from netlink.nets.tracing import Scope, Tensor
from netlink.records import Record, brief

_SIGNS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "power": "**", "greater": ">", "less": "<"}
_LONGEST_TEXT = 70


def _matmul(scope: Scope, one: Tensor, other: Tensor) -> Tensor:
    if len(other.sizes) > 2:
        raise Misfit("a vector or a matrix on the right of a matrix product")
    return arithmetic.dot(scope, one, other)


# Steps are written to users' files under these names. Each function takes a scope, the operands, then the options.
_ELEMENTWISE: dict[str, Callable[..., Tensor]] = {
    **{name: partial(lambda name, scope, x: arithmetic.unary(scope, name, x), name) for name in arithmetic.UNARY},
    **{name: partial(lambda name, scope, *xs: arithmetic.binary(scope, name, *xs), name) for name in arithmetic.BINARY},
    "where": arithmetic.where,
}
_OTHERS: dict[str, Callable[..., Tensor]] = {
    "reduce": lambda scope, x, name, axes, keep: arithmetic.reduced(scope, name, x, axes, keep=keep),
    "matmul": _matmul,
    "part": part,
    "reshape": arrays.reshape,
    "expand_dims": arrays.with_axis,
    "transpose": lambda scope, x, axes: arrays.transpose(scope, x, axes or range(len(x.sizes))[::-1]),
    "concatenate": lambda scope, *given: arrays.catenate(scope, given[:-1], given[-1]),
}


class Formula(Record):
    """Each step is a name, the positions of its operands, and its options. The last one gives the result.

    Positions count the `arguments` and then the steps. A "number" step has its value as its option, and an "array"
    step its key in `constants`.
    """

    arguments: tuple[str, ...]
    steps: tuple[tuple[str, tuple[int, ...], tuple[Any, ...]], ...]
    constants: Mapping[str, Array] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for position, (name, operands, _) in enumerate(self.steps, len(self.arguments)):
            if name not in (*_ELEMENTWISE, *_OTHERS, "number", "array", "identity"):
                raise OptionError(f"A traced function has the step {brief(name)}, which needs a newer netlink.")
            if not all(0 <= operand < position for operand in operands):
                raise OptionError("A step of a traced function reads a result that does not come before it.")

    @property
    def is_elementwise(self) -> bool:
        return not self.constants and not any(name in _OTHERS for name, _, _ in self.steps)

    def lower(self, scope: Scope, inputs: Sequence[Tensor]) -> Tensor:
        found: list[Operand] = list(inputs)
        for name, positions, options in self.steps:
            operands = [found[position] for position in positions]
            if name in ("number", "identity"):
                found.append((*operands, *options)[0])
            elif name == "array":
                found.append(arrays.constant(scope, self.constants[options[0]]))
            elif name in _ELEMENTWISE:
                found.append(_ELEMENTWISE[name](scope, *operands))
            else:
                found.append(_OTHERS[name](scope, *(arithmetic.as_tensor(scope, x) for x in operands), *options))
        return arithmetic.as_tensor(scope, found[-1])

    def __repr__(self) -> str:
        texts = list(self.arguments)
        for name, positions, options in self.steps:
            operands = [texts[position] for position in positions]
            if name in ("number", "identity", "array"):
                text = f"{options[0]:g}" if name == "number" else operands[0] if operands else "array"
            elif name in _SIGNS:
                text = f"({f' {_SIGNS[name]} '.join(operands)})"
            elif name == "part":
                text = f"{operands[0]}[{options[0]}]"
            else:
                text = f"{options[0] if name == 'reduce' else name}({', '.join(operands)})"
            texts.append(text if len(text) <= _LONGEST_TEXT else "…")
        return f"lambda {', '.join(self.arguments)}: {texts[-1]}"
