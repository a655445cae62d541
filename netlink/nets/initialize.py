"""First values for a net's arrays."""

from __future__ import annotations

import secrets
import zlib
from math import sqrt
from typing import Any, TypeVar

import numpy as np

from netlink.errors import OptionError, ShapeError
from netlink.graph import Array
from netlink.nets.net import Net
from netlink.nets.tracing import ArraySpec
from netlink.records import brief, whole

DEFAULT_SEED = 1234

N = TypeVar("N", bound=Net)


def NetInitialize(net: N, *, random_seed: int | None = DEFAULT_SEED, all: bool = False, input: Any = None) -> N:
    """Give a net the arrays that it lacks, or with `all` new ones throughout. Weights are Kaiming normal, biases zero.

    >>> import netlink as nl
    >>> nl.NetInitialize(nl.LinearLayer(2, input=3)).arrays["weights"].shape
    (2, 3)
    """
    if not isinstance(net, Net):
        raise OptionError(f"NetInitialize takes a net, but it was given {brief(net)}.")
    net = net if input is None else net.changed(input=input)
    if net.traced.pending:
        raise ShapeError(net.traced.pending[0])
    seed, present = settled_seed(random_seed), () if all else net.arrays
    return net.with_arrays({n: _start(n, spec, seed) for n, spec in net.traced.arrays.items() if n not in present})


def settled_seed(seed: int | None) -> int:
    return secrets.randbits(31) if seed is None else whole("random_seed", seed, 0)


def _start(name: str, spec: ArraySpec, seed: int) -> Array:
    if spec.fan_in is None:
        return np.full(spec.shape, spec.fill, np.float32)
    # Each array has a stream of its own, so that changing one layer leaves the others' values alone.
    random = np.random.default_rng([seed, 0, zlib.crc32(name.encode())])
    return random.standard_normal(spec.shape, np.float32) * np.float32(sqrt(spec.gain / spec.fan_in))
