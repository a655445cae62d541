"""Anchors, and the suppression of overlapping boxes, as object detectors use them."""

from __future__ import annotations

from collections.abc import Callable
from math import sqrt

import torch
from torch import Tensor

from netlink.engine.torch.operators.table import numbers, operator, refuse
from netlink.graph import Node

BOX_NMS = ("_contrib_box_nms", "_contrib_box_non_maximum_suppression")


def _corners(boxes: Tensor) -> Tensor:
    centre, size = boxes.split(2, -1)
    return torch.cat([centre - size / 2, centre + size / 2], -1)


def _centred(boxes: Tensor) -> Tensor:
    low, high = boxes.split(2, -1)
    return torch.cat([(low + high) / 2, high - low], -1)


@operator("_contrib_MultiBoxPrior")
def anchors(node: Node, x: Tensor) -> Tensor:
    height, width = x.shape[2:]
    sizes, ratios = numbers(node, "sizes", (1,)), numbers(node, "ratios", (1,))
    steps, offsets = numbers(node, "steps", (-1, -1)), numbers(node, "offsets", (0.5, 0.5))
    if min(steps) <= 0:
        steps = (1 / height, 1 / width)
    lines = [(torch.arange(x.shape[2 + k], device=x.device, dtype=x.dtype) + offsets[k]) * steps[k] for k in (0, 1)]
    down, across = torch.meshgrid(*lines, indexing="ij")
    sides = []
    for size, ratio in [*((size, ratios[0]) for size in sizes), *((sizes[0], ratio) for ratio in ratios[1:])]:
        half_width, half_height = size * sqrt(ratio) / 2 * height / width, size / sqrt(ratio) / 2
        sides += [across - half_width, down - half_height, across + half_width, down + half_height]
    boxes = torch.stack(sides, -1).reshape(1, -1, 4)
    return boxes.clamp(0, 1) if node.get("clip") else boxes


def valid_rows(node: Node, rows: Tensor) -> Tensor:
    valid, label = rows[..., node.get("score_index", 1)] > node.get("valid_thresh", 0), node.get("id_index", -1)
    return valid if label < 0 else valid & (rows[..., label] != node.get("background_id", -1))


def corners_of(node: Node, rows: Tensor) -> Tensor:
    boxes = rows.narrow(-1, node.get("coord_start", 2), 4)
    return _corners(boxes) if node.get("in_format") == "center" else boxes


@operator(*BOX_NMS, reads_on_host=True)
def box_nms(node: Node, x: Tensor) -> Tensor:
    """The rows that survive come first, best first, and the rest are filled with -1."""
    if x.is_meta or node.get("topk") == 0:
        return x
    if x.requires_grad:
        refuse(node, "a gradient")
    start, score, label = node.get("coord_start", 2), node.get("score_index", 1), node.get("id_index", -1)
    given, wanted = node.get("in_format", "corner"), node.get("out_format", "corner")
    result = x.new_full(x.shape, -1)
    for rows, kept in zip(x.reshape(-1, *x.shape[-2:]), result.view(-1, *x.shape[-2:]), strict=True):
        rows = _best_first(rows[valid_rows(node, rows)], score)
        if node.get("topk", -1) > 0:
            rows = rows[: node.get("topk")]
        boxes, corners = rows[:, start : start + 4], corners_of(node, rows)
        classes = None if label < 0 or node.get("force_suppress") else rows[:, label].long()
        survivors = _survivors(corners, classes, lambda overlap: overlap > node.get("overlap_thresh", 0.5))
        if given != wanted:
            converted = corners if wanted == "corner" else _centred(corners)
            # MXNet takes any box that starts below 0 for a filler, and leaves it as it is.
            converted = torch.where(boxes[:, :1] < 0, boxes, converted)
            rows = torch.cat([rows[:, :start], converted, rows[:, start + 4 :]], 1)
        kept[: len(survivors)] = rows[survivors]
    return result


@operator("_contrib_MultiBoxDetection", reads_on_host=True)
def detections(node: Node, probabilities: Tensor, offsets: Tensor, anchors: Tensor) -> Tensor:
    """Rows of class, score and corners. A suppressed row has the class -1."""
    result = offsets.new_full((len(offsets), anchors.shape[1], 6), -1)
    if offsets.is_meta:
        return result
    scaled = offsets.detach().unflatten(1, (-1, 4)) * offsets.new_tensor(node.get("variances", (0.1, 0.1, 0.2, 0.2)))
    centre, size = _centred(anchors.detach()).split(2, -1)
    boxes = _corners(torch.cat([scaled[..., :2] * size + centre, scaled[..., 2:].exp() * size], -1))
    scores, classes = probabilities.detach()[:, 1:].max(1)
    found = torch.cat(
        [classes[..., None], scores[..., None], boxes.clamp(0, 1) if node.get("clip", True) else boxes], 2
    )
    limit, count = node.get("nms_threshold", 0.5), node.get("nms_topk", -1)
    for rows, kept in zip(found, result, strict=True):
        rows = rows[rows[:, 1] >= node.get("threshold", 0.01)]
        kept[: len(rows)] = rows
        if 0 < limit <= 1:
            best = _best_first(rows, 1)[: count if count > 0 else None]
            labels = None if node.get("force_suppress") else best[:, 0]
            survivors = _survivors(best[:, 2:], labels, lambda overlap: overlap >= limit)
            kept[: len(best)] = best
            kept[:, 0] = -1
            kept[survivors, 0] = best[survivors, 0]
    return result


def _best_first(rows: Tensor, score: int) -> Tensor:
    return rows[rows[:, score].argsort(descending=True, stable=True)]


def _survivors(boxes: Tensor, classes: Tensor | None, too_much: Callable[[Tensor], Tensor]) -> list[int]:
    """The positions of the boxes that no earlier survivor of their class overlaps too much, as a share of the union."""
    low, high = boxes.detach().cpu().split(2, -1)
    labels = torch.zeros(len(boxes)) if classes is None else classes.cpu()
    areas = (high - low).clamp(min=0).prod(1)
    survivors, rest = [], torch.arange(len(boxes))
    while len(rest):
        first, rest = int(rest[0]), rest[1:]
        survivors.append(first)
        shared = (high[rest].minimum(high[first]) - low[rest].maximum(low[first])).clamp(min=0).prod(1)
        rest = rest[~(too_much(shared / (areas[rest] + areas[first] - shared)) & (labels[rest] == labels[first]))]
    return survivors
