"""Stand-ins for the few operators that PyTorch cannot export, or whose loops would fix the size of their data."""

from __future__ import annotations

from functools import partial
from math import inf

import torch
from torch import Tensor
from torch.nn import functional

from netlink.engine.torch.operators import Operator
from netlink.engine.torch.operators.detection import BOX_NMS, corners_of, valid_rows
from netlink.engine.torch.operators.reductions import ordered
from netlink.engine.torch.operators.sequences import GATES, rnn_cells
from netlink.errors import FormatError
from netlink.graph import Node

OPSET = 18

# By MXNet's mode: ONNX's operator, the order of its gates among MXNet's, and its activation where there is a choice.
_RECURRENCES = {
    "lstm": ("LSTM", (0, 3, 1, 2), None),
    "gru": ("GRU", (1, 0, 2), None),
    "rnn_tanh": ("RNN", (0,), "Tanh"),
    "rnn_relu": ("RNN", (0,), "Relu"),
}


def _recurrence(node: Node, x: Tensor, parameters: Tensor, *states: Tensor) -> tuple[Tensor, ...]:
    mode, size = node.attrs["mode"], node.get("state_size")
    op, order, activation = _RECURRENCES[mode]
    ways, (steps, batch, _) = 2 if node.get("bidirectional") else 1, x.shape
    options = {"hidden_size": size, "direction": "bidirectional" if ways == 2 else "forward"}
    options |= {"activations": [activation] * ways} if activation else {}
    options |= {"linear_before_reset": 1} if mode == "gru" else {}

    def reordered(array: Tensor) -> Tensor:
        gates = array.chunk(GATES[mode])
        return torch.cat([gates[gate] for gate in order])

    cells = rnn_cells(node, x, parameters)
    finals = []
    for first in range(0, len(cells), ways):
        arrays = [torch.stack(list(map(reordered, pair))) for pair in zip(*cells[first : first + ways], strict=True)]
        initial = [state[first : first + ways].expand(ways, batch, size) for state in states]
        y, *final = torch.onnx.ops.symbolic_multi_out(
            op,
            [x, arrays[0], arrays[1], torch.cat(arrays[2:], 1), None, *initial],
            options,
            dtypes=[x.dtype] * (1 + len(states)),
            shapes=[(steps, ways, batch, size), *[(ways, batch, size)] * len(states)],
            version=OPSET,
        )
        x = y.transpose(1, 2).flatten(2)
        finals.append(final)
    return (x, *map(torch.cat, zip(*finals, strict=True)))


def _box_nms(node: Node, x: Tensor) -> Tensor:
    if node.get("in_format", "corner") != node.get("out_format", "corner"):
        raise FormatError(f"ONNX export has no {node.op} that changes the boxes' format (node {node.name!r}).")
    if node.get("topk") == 0:
        return x
    rows, label = x.reshape(-1, *x.shape[-2:]), node.get("id_index", -1)
    count = rows.shape[1] if node.get("topk", -1) < 0 else torch.sym_min(node.get("topk"), rows.shape[1])
    scores, order = rows[..., node.get("score_index", 1)].masked_fill(~valid_rows(node, rows), -inf).topk(count)
    rows = rows.gather(1, order.unsqueeze(2).expand(-1, -1, rows.shape[2]))
    boxes = corners_of(node, rows).masked_fill((scores == -inf).unsqueeze(2), 0)
    if label >= 0 and not node.get("force_suppress"):  # each class is moved clear of the others
        boxes = boxes + rows[..., label, None].trunc() * (1 + 2 * boxes.abs().amax((1, 2), keepdim=True))
    limits = [order.new_full((1,), count), x.new_full((1,), node.get("overlap_thresh", 0.5))]
    chosen = torch.onnx.ops.symbolic(
        "NonMaxSuppression",
        [boxes, scores.unsqueeze(1), *limits, x.new_full((1,), node.get("valid_thresh", 0))],
        dtype=torch.int64,
        shape=(scores.nonzero().shape[0], 3),  # stands for a size that only the data settles
        version=OPSET,
    )
    flat = chosen[:, 0] * count + chosen[:, 2]
    kept = torch.zeros_like(scores).flatten().scatter(0, flat, torch.ones_like(flat, dtype=x.dtype))
    ranks, order = (kept.view(scores.shape) * (count - torch.arange(count))).topk(count)
    rows = rows.gather(1, order.unsqueeze(2).expand(rows.shape)).masked_fill((ranks == 0).unsqueeze(2), -1)
    return functional.pad(rows, (0, 0, 0, x.shape[-2] - count), value=-1.0).reshape(x.shape)


OVERRIDES: dict[str, Operator] = {
    "RNN": _recurrence,
    **dict.fromkeys(BOX_NMS, _box_nms),
    # PyTorch exports only its plain sort, which in ONNX is stable.
    **dict.fromkeys(("sort", "argsort", "topk"), partial(ordered, stable=False)),
    **dict.fromkeys(("_hypot", "broadcast_hypot"), lambda node, a, b: (a * a + b * b).sqrt()),
    "_hypot_scalar": lambda node, x: (x * x + node.get("scalar") ** 2).sqrt(),
}
