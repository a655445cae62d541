"""MXNet's operators on PyTorch, with MXNet's results and gradients.

An operator is a function of its node and its input tensors. So that a step can be captured as a CUDA graph and a net
exported with a free batch axis, it reads no tensor's values on the host and builds no tensor from host data.
"""

from netlink.engine.torch.operators import (  # noqa: F401
    activations,
    arithmetic,
    detection,
    images,
    indexing,
    normalization,
    products,
    reductions,
    sequences,
    structure,
    windows,
)
from netlink.engine.torch.operators.table import OPERATORS, READ_ON_HOST, Operator

__all__ = ["OPERATORS", "READ_ON_HOST", "Operator"]
