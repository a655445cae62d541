"""Numbers far from 1. Arrays are never rescaled unasked, so the last layer adapts to them, and users get advice."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from netlink.coders.vectors import VectorEncoder
from netlink.data.columns import Column
from netlink.data.dataset import Dataset
from netlink.graph import Array
from netlink.nets.layers.linear import LinearLayer
from netlink.nets.layers.losses import MeanAbsoluteLossLayer, MeanSquaredLossLayer
from netlink.nets.net import Net
from netlink.training.objective import Objective, target_name

_LARGE = 50  # a root mean square; first weights and learning rates are meant for about 1
_SAMPLED_EXAMPLES = 256


def input_advice(net: Net, inputs: Mapping[str, Column]) -> str | None:
    """For a net of one input, where a linear layer meets large numbers as they are."""
    (port, column), *others = inputs.items()
    first = next(part for _, _, part in net.walk() if not part.children)
    if others or not isinstance(first, LinearLayer) or not _is_plain(net, port) or len(column.shape) != 1:
        return None
    numbers = column.take(_spread_over(len(column)))
    if _size(numbers) <= _LARGE:
        return None
    return (
        f"the inputs reach {np.abs(numbers).max():.3g}, and nets learn best from numbers near 1. "
        "Consider input=nl.NetEncoder.standardized()."
    )


def head_start(given: Net, objective: Objective, training: Dataset) -> tuple[dict[str, Array], dict[str, float]]:
    """First arrays and learning-rate multipliers for each new, last linear layer whose targets are large.

    Adam moves a number by about the learning rate in a step, so it would take millions of steps to reach a house price.
    The biases start at the targets' mean instead, and the layer's steps grow with the targets' spread.
    """
    net, nodes = objective.net, objective.net.traced.builder.nodes
    rows = training.rows[_spread_over(len(training))]
    arrays, multipliers = {}, {}
    for port, term in objective.terms.items():
        node, column = nodes[net.traced.outputs[()][port].value.node], training.columns.get(target_name(port))
        is_distance = isinstance(term.loss, (MeanSquaredLossLayer, MeanAbsoluteLossLayer))
        if not is_distance or column is None or node.op != "FullyConnected" or len(node.inputs) != 3:
            continue
        weights, biases = (nodes[value.node].name for value in node.inputs[1:])
        if not {weights, biases} <= net.arrays.keys() - given.arrays.keys():
            continue
        targets = column.take(rows).reshape(len(rows), -1).astype(np.float64)
        if targets.shape[1:] == net.arrays[biases].shape and _size(targets) > _LARGE:
            plain = [training.columns[name] for name in net.input_ports if _is_plain(net, name)]
            inputs = max((_size(each.take(rows[:: 1 + len(rows) // 32])) for each in plain), default=1)
            spread = _size(targets - targets.mean(axis=0))
            arrays[biases] = targets.mean(axis=0)
            multipliers.update({biases: max(1, spread), weights: max(1, spread / max(1, inputs))})
    return arrays, multipliers


def _is_plain(net: Net, port: str) -> bool:
    return isinstance(net.encoder(port), VectorEncoder | None)


def _size(numbers: Array) -> float:
    """The largest root mean square over the examples."""
    return float(np.sqrt(np.square(numbers, dtype=np.float64).mean(axis=0).max()))


def _spread_over(count: int) -> Array:
    return np.linspace(0, count - 1, min(count, _SAMPLED_EXAMPLES), dtype=int)
