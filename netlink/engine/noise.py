"""Random numbers for dropout and augmentation on the CPU, keyed by seed and step.

An engine's own generator cannot be saved, so a resumed run would differ; these are also the same on every engine.
"""

from __future__ import annotations

import zlib

import numpy as np

from netlink.graph import Array

_LEVELS = 1 << 16
_STEP_STRIDE = 1 << 64


class Noise:
    """The numbers of the random node called `name`."""

    def __init__(self, seed: int, name: str) -> None:
        self._bits = np.random.PCG64DXSM([seed, zlib.crc32(name.encode())])
        self._start = self._bits.state

    def dropout_mask(self, step: int, probability: float, out: Array) -> None:
        """Fill `out` with 0 at the given probability, and elsewhere with the number that makes its mean 1."""
        dropped = min(round(probability * _LEVELS), _LEVELS - 1)
        np.multiply(self._levels(step, out) >= dropped, out.dtype.type(_LEVELS / (_LEVELS - dropped)), out=out)

    def uniform(self, step: int, out: Array) -> None:
        """Fill `out` with numbers from 0 to just under 1."""
        np.multiply(self._levels(step, out), out.dtype.type(1 / _LEVELS), out=out)

    def _levels(self, step: int, like: Array) -> Array:
        self._bits.state = self._start
        self._bits.advance(step * _STEP_STRIDE)
        return self._bits.random_raw(-(-like.size // 4)).view(np.uint16)[: like.size].reshape(like.shape)
