"""The CPU as a place to compute. A card differs from it only as `cuda.py` says."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from netlink.engine.noise import Noise
from netlink.engine.protocol import HOST_CAPACITY
from netlink.engine.torch.interpreter import Randomness
from netlink.graph import Array, Node

Action = Callable[[], None]
Recorder = Callable[[Action], Action | None]
"""Without running an action, makes a faster one that repeats its tensor operations, or None if it has none."""


def noise_shape(node: Node, x: Tensor) -> list[int]:
    shared_axes = node.get("axes", ())
    return [1 if axis in shared_axes else size for axis, size in enumerate(x.shape)]


class HostRandomness:
    """The same numbers as on MXNet."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._step = 0
        self._noises: dict[str, Noise] = {}

    def seek(self, step: int) -> None:
        self._step = step

    def dropout(self, node: Node, x: Tensor) -> Tensor:
        mask = x.new_empty(noise_shape(node, x))
        self._noise(node).dropout_mask(self._step, node.get("p", 0.5), mask.numpy())
        return x * mask

    def uniform(self, node: Node, x: Tensor) -> Tensor:
        numbers = x.new_empty(x.shape)
        self._noise(node).uniform(self._step, numbers.numpy())
        return numbers

    def _noise(self, node: Node) -> Noise:
        if node.name not in self._noises:
            self._noises[node.name] = Noise(self._seed, node.name)
        return self._noises[node.name]


class Host:
    device = torch.device("cpu")
    has_bfloat16 = False
    update_pieces = 1
    """Into how many tensors a fused update should cut its arrays."""

    def capacity(self) -> int:
        return HOST_CAPACITY

    def randomness(self, seed: int) -> Randomness:
        return HostRandomness(seed)

    def resident(self, array: Array) -> Tensor:
        """An array that stays, in its own dtype where PyTorch can index that. It may share the array's memory."""
        return as_tensor(array).to(self.device)

    def staged(self, array: Array) -> Tensor:
        """The same for an array that is used once, without waiting for the steps under way."""
        return as_tensor(array)

    def recorder(self) -> Recorder:
        return lambda action: None

    def free_cached_memory(self) -> None:
        """PyTorch keeps no cache on the CPU."""


def as_tensor(array: Array) -> Tensor:
    dtype = array.dtype.newbyteorder("=")
    if (dtype.kind == "u" and dtype.itemsize > 1) or dtype.itemsize > 8:
        dtype = np.dtype(np.float32 if dtype.itemsize == 2 else np.float64)
    array = np.require(array, dtype, ["C", "W", "A"])
    # NumPy calls an array contiguous whatever the stride of an axis of size 1; PyTorch refuses a negative one.
    return torch.from_numpy(array.copy() if min(array.strides, default=0) < 0 else array)


def as_array(tensor: Tensor) -> Array:
    """A copy in NumPy's order, which later steps cannot change."""
    return tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format).numpy()
