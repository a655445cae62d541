"""Advice on numbers too large to learn from well. Arrays are never rescaled unasked, so users must hear of it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from netlink.coders.scalars import ScalarDecoder
from netlink.data.columns import Column
from netlink.graph import Array
from netlink.nets.net import Net

_LARGE = 50  # a root mean square; first weights and learning rates are meant for about 1
_SAMPLED_EXAMPLES = 256


def scale_advice(net: Net, inputs: Mapping[str, Column], targets: Mapping[str, Any]) -> Iterator[str]:
    """For a net of one input and one output, where a linear layer meets the numbers as they are."""
    if len(inputs) != 1 or len(targets) != 1:
        return
    ((port, column),), ((output, values),) = inputs.items(), targets.items()
    layers = [type(part).__name__ for _, _, part in net.walk() if not part.children]
    if layers[0] == "LinearLayer" and not net.encoder(port) and len(column.shape) == 1:
        numbers = column.take(np.linspace(0, len(column) - 1, min(len(column), _SAMPLED_EXAMPLES), dtype=int))
        if _is_large(numbers):
            yield (
                f"the inputs reach {np.abs(numbers).max():.3g}, and nets learn best from numbers near 1. "
                "Consider input=nl.NetEncoder.standardized()."
            )
    if layers[-1] == "LinearLayer" and net.decoder(output) == ScalarDecoder():
        numbers = net.output[output].column(values, "the targets")
        numbers = numbers.take(np.arange(len(numbers))).astype(np.float64)
        if _is_large(numbers):
            yield (
                f"the targets reach {np.abs(numbers).max():.3g}, and nets learn numbers near 1 best. "
                f"Consider output=nl.NetDecoder.scalar({numbers.mean():.6g}, {numbers.std() or 1:.3g})."
            )


def _is_large(numbers: Array) -> bool:
    return bool(np.square(numbers, dtype=np.float64).mean(axis=0).max() > _LARGE**2)
