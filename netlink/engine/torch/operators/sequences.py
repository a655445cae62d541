"""Recurrent layers, and operators that mind the length of each sequence."""

from __future__ import annotations

from math import prod

import torch
from torch import Tensor
from torch.nn import functional

from netlink.engine.torch.operators.table import along, operator, positions, refuse
from netlink.graph import Node

GATES = {"rnn_relu": 1, "rnn_tanh": 1, "gru": 3, "lstm": 4}


@operator("RNN")
def rnn(node: Node, x: Tensor, parameters: Tensor, *states: Tensor) -> tuple[Tensor, ...]:
    """`x` is (time, batch, features). Dropout between stacked layers comes as nodes of its own."""
    mode = node.attrs["mode"]
    # cuDNN packs arrays as MXNet does, and uses them where they lie if they start a block of memory.
    arrays = [array for cell in rnn_cells(node, x, parameters.clone()) for array in cell]
    initial = [state.to(x.dtype).expand(-1, x.shape[1], -1).contiguous() for state in states]
    return getattr(torch, mode)(
        x,
        initial if mode == "lstm" else initial[0],
        arrays,
        has_biases=True,
        num_layers=node.get("num_layers"),
        dropout=0.0,
        train=torch.is_grad_enabled(),
        bidirectional=bool(node.get("bidirectional")),
        batch_first=False,
    )


def rnn_cells(node: Node, x: Tensor, parameters: Tensor) -> list[list[Tensor]]:
    """For each layer and direction: the weights of the input and of the state, and then their biases."""
    for option in ("use_sequence_length", "projection_size", "lstm_state_clip_min", "lstm_state_clip_max"):
        if node.get(option):
            refuse(node, option)
    size, directions = node.get("state_size"), 2 if node.get("bidirectional") else 1
    rows, cells = GATES[node.attrs["mode"]] * size, node.get("num_layers") * directions
    widths = [x.shape[2] if cell < directions else size * directions for cell in range(cells)]
    shapes = [(rows, columns) for width in widths for columns in (width, size)]
    parts = parameters.split([*map(prod, shapes), *[rows] * (2 * cells)])
    weights = [part.view(shape) for part, shape in zip(parts, shapes, strict=False)]
    biases = parts[2 * cells :]
    return [[*weights[k : k + 2], *biases[k : k + 2]] for k in range(0, 2 * cells, 2)]


@operator("SequenceMask")
def sequence_mask(node: Node, x: Tensor, lengths: Tensor | None = None) -> Tensor:
    if lengths is None:
        return x
    time = node.get("axis", 0)
    beyond = positions(x, time) >= along(lengths.long(), 1 - time, x.ndim)
    return x.masked_fill(beyond, float(node.attrs.get("value", 0)))


@operator("SequenceLast")
def sequence_last(node: Node, x: Tensor, lengths: Tensor | None = None) -> Tensor:
    time = node.get("axis", 0)
    if lengths is None:
        return x.select(time, -1)
    last = (lengths.long() - 1).clamp(0, x.shape[time] - 1)
    indices = along(last, 0, x.ndim - 1).expand(x.select(time, 0).shape)
    return x.gather(time, indices.unsqueeze(time)).squeeze(time)


@operator("SequenceReverse")
def sequence_reverse(node: Node, x: Tensor, lengths: Tensor | None = None) -> Tensor:
    if lengths is None:
        return x.flip(0)
    steps, ends = positions(x, 0), along(lengths.long().clamp(max=x.shape[0]), 1, x.ndim)
    return x.gather(0, torch.where(steps < ends, ends - 1 - steps, steps).expand(x.shape))


@operator("CTCLoss", "ctc_loss", "_contrib_CTCLoss", "_contrib_ctc_loss", reads_on_host=True)
def ctc_loss(node: Node, x: Tensor, labels: Tensor, *lengths: Tensor) -> Tensor:
    """`x` is (time, batch, classes), before the softmax. As in MXNet, labels that cannot fit cost nothing."""
    if x.is_meta:
        return x[0, :, 0]
    blank, filler = (0, 0) if node.get("blank_label", "first") == "first" else (x.shape[2] - 1, -1)
    steps = lengths[0] if node.get("use_data_lengths") else torch.full((x.shape[1],), x.shape[0])
    counts = lengths[-1] if node.get("use_label_lengths") else ((labels == filler).cumsum(1) == 0).sum(1)
    labels = labels.long().clamp(0, x.shape[2] - 1)
    return functional.ctc_loss(x.log_softmax(2), labels, steps.long(), counts.long(), blank, "none", zero_infinity=True)
