"""Matrix products."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from netlink.engine.torch.operators.table import operator
from netlink.graph import Node


@operator("FullyConnected")
def fully_connected(node: Node, x: Tensor, weights: Tensor, biases: Tensor | None = None) -> Tensor:
    if node.get("flatten", True) and x.ndim != 2:
        x = x.flatten(1) if x.ndim > 1 else x.unsqueeze(1)
    return functional.linear(x, weights, biases)


@operator("dot")
def dot(node: Node, a: Tensor, b: Tensor) -> Tensor:
    a = a.movedim(0, -1) if node.get("transpose_a") else a
    b = b.movedim(-1, 0) if node.get("transpose_b") else b
    if a.ndim == b.ndim == 1:
        return (a @ b).reshape(1)
    return a @ b if b.ndim <= 2 else (a @ b.flatten(1)).unflatten(-1, b.shape[1:])


@operator("batch_dot", "_linalg_gemm2", "linalg_gemm2")
def batch_dot(node: Node, a: Tensor, b: Tensor) -> Tensor:
    product = torch.matmul(a.mT if node.get("transpose_a") else a, b.mT if node.get("transpose_b") else b)
    return product if node.get("alpha", 1) == 1 else product * node.get("alpha")


@operator("_contrib_div_sqrt_dim")
def div_sqrt_dim(node: Node, x: Tensor) -> Tensor:
    return x / x.shape[-1] ** 0.5
