"""Activations, the softmax family, and the output operators that old models end in."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from netlink.engine.torch.operators.table import dtype_of, operator, positions, refuse
from netlink.graph import Node

_ACTIVATIONS = {
    "relu": torch.relu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "softrelu": functional.softplus,
    "softsign": functional.softsign,
}


@operator("Activation")
def activation(node: Node, x: Tensor) -> Tensor:
    return _ACTIVATIONS[node.attrs["act_type"]](x)


@operator("LeakyReLU")
def leaky_relu(node: Node, x: Tensor, slopes: Tensor | None = None) -> Tensor:
    kind = node.get("act_type", "leaky")
    if kind == "prelu" and slopes is not None:
        return functional.prelu(x, slopes) if slopes.ndim == 1 and x.ndim > 1 else torch.where(x > 0, x, x * slopes)
    if kind == "leaky":
        return functional.leaky_relu(x, node.get("slope", 0.25))
    if kind == "rrelu":
        return functional.leaky_relu(x, (node.get("lower_bound", 0.125) + node.get("upper_bound", 0.334)) / 2)
    if kind == "elu":
        return functional.elu(x, node.get("slope", 0.25))
    return functional.selu(x) if kind == "selu" else functional.gelu(x)


@operator("hard_sigmoid")
def hard_sigmoid(node: Node, x: Tensor) -> Tensor:
    return (x * node.get("alpha", 0.2) + node.get("beta", 0.5)).clamp(0, 1)


@operator("softmax", "log_softmax", "softmin")
def softmax(node: Node, x: Tensor, lengths: Tensor | None = None) -> Tensor:
    axis = node.get("axis", -1)
    function = torch.log_softmax if node.op == "log_softmax" else torch.softmax
    temperature = (node.get("temperature") or 1) * (-1 if node.op == "softmin" else 1)
    if temperature != 1:
        x = x / temperature
    dtype = dtype_of(node, x.dtype)
    if lengths is None:
        return function(x, axis).to(dtype)
    beyond = positions(x, axis) >= lengths.long().unsqueeze(axis)
    # A finite filler, so that a row of length 0 gives zeros and not NaN.
    return function(x.masked_fill(beyond, torch.finfo(x.dtype).min), axis).masked_fill(beyond, 0).to(dtype)


@operator("SoftmaxActivation")
def softmax_activation(node: Node, x: Tensor) -> Tensor:
    return x.softmax(1) if node.get("mode") == "channel" else x.flatten(1).softmax(1).reshape(x.shape)


@operator("SoftmaxOutput", "Softmax")
def softmax_output(node: Node, x: Tensor, label: Tensor | None = None) -> Tensor:
    _forward_only(node, x)
    if node.get("multi_output"):
        return x.softmax(1)
    return x.softmax(-1) if node.get("preserve_shape") else x.flatten(1).softmax(1).reshape(x.shape)


@operator("LogisticRegressionOutput")
def logistic_output(node: Node, x: Tensor, label: Tensor | None = None) -> Tensor:
    return _forward_only(node, x).sigmoid()


@operator("LinearRegressionOutput", "MAERegressionOutput", "SVMOutput", "MakeLoss", "make_loss")
def plain_output(node: Node, x: Tensor, label: Tensor | None = None) -> Tensor:
    return _forward_only(node, x)


def _forward_only(node: Node, x: Tensor) -> Tensor:
    """In MXNet these put the gradient of a built-in loss in place of the one that they are given."""
    if x.requires_grad:
        refuse(node, "a gradient")
    return x
