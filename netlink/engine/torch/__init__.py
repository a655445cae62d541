"""The bridge: the engine protocol on PyTorch. Only a worker imports the modules of this package."""

from __future__ import annotations

from typing import NamedTuple

EXAMPLE_SIZE = 256
"""The size at which an export follows an axis that is left open."""


class OnnxInput(NamedTuple):
    """An input of the file that the bridge is asked to write."""

    name: str
    variable: str
    shape: tuple[int | str, ...]  # from the batch axis on, with a name for each size that is left open
    holds_indices: bool
    lengths: str  # the variable, if the graph has it, that is to be the whole length of axis 1 for each example
