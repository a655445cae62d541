"""The update rules, over arrays that lie side by side in flat buffers."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from math import sqrt

import numpy as np

from netlink.engine.cores import thread_count
from netlink.engine.mxnet.arrays import NDArray, Packing
from netlink.engine.mxnet.library import Context, Library, Operator
from netlink.engine.protocol import TrainingJob
from netlink.graph import Array

_OPERATORS = {
    "adam": ("adam_update", "beta1", "beta2", "epsilon"),
    "sgd": ("sgd_mom_update", "momentum"),
    "rmsprop": ("rmsprop_update", "gamma1", "epsilon"),
    "signsgd": ("signum_update", "momentum"),
}
_BLOCK = 1 << 15  # numbers; five such arrays stay in a core's own cache


class ArrayGroup:
    """The arrays that share a learning-rate multiplier."""

    def __init__(self, library: Library, context: Context, job: TrainingJob, multiplier: float) -> None:
        rule, arrays, dtype = job.rule, job.program.arrays, job.program.dtype
        self._rule = rule
        self._multiplier = multiplier
        self._packing = Packing({name: arrays[name].shape for name, m in job.multipliers.items() if m == multiplier})

        def flat(parts: Mapping[str, Array]) -> NDArray:
            return NDArray.holding(library, context, self._packing.pack(parts, dtype), dtype)

        self._weights = flat(arrays)
        self.gradient = flat({})
        self._moments = [flat({name: m[k] for name, m in job.moments.items()}) for k in range(rule.moment_count)]
        self.arrays = self._packing.aliases(self._weights)
        self.gradients = self._packing.aliases(self.gradient)
        self.state = [self._weights, *self._moments]
        self.shared_memory = [self._weights, self.gradient, *self.arrays.values(), *self.gradients.values()]

        weights, gradient = self._weights.handle, self.gradient.handle
        name, *keys = _OPERATORS[rule.kind]
        inputs = [weights, gradient, *(moment.handle for moment in self._moments)]
        self._update: Callable[..., None] = Operator(library, name, inputs, weights, ("lr", "wd", *keys))
        if rule.kind == "adam" and not library.queued and _is_faster_in_numpy(self._packing.size):
            self._update = partial(_adam_in_numpy, _blocks(self._weights, self.gradient, *self._moments))
        # The update operators disagree on whether clipping comes before or after the L2 term, so it is done apart.
        self._before: list[Callable[[], None]] = []
        self._after: list[Callable[[], None]] = []
        for steps, array, bound in (
            (self._before, gradient, rule.gradient_clipping),
            (self._after, weights, rule.weight_clipping),
        ):
            if bound is not None:
                steps.append(partial(Operator(library, "clip", [array], array, ("a_min", "a_max")), -bound, bound))

    def update(self, step: int, rate: float) -> None:
        """Apply the gradients of the step that `step` others came before."""
        rule = self._rule
        rate *= self._multiplier
        for clip in self._before:
            clip()
        if rule.kind == "adam":
            # adam_update has no bias correction, so it goes into the rate and epsilon.
            spread = sqrt(1 - rule.decay ** (step + 1))
            rate *= spread / (1 - rule.momentum ** (step + 1))
            self._update(rate, rule.l2, rule.momentum, rule.decay, rule.epsilon * spread)
        elif rule.kind == "rmsprop":
            self._update(rate, rule.l2, rule.decay, rule.epsilon)
        else:
            self._update(rate, rule.l2, rule.momentum)
        for clip in self._after:
            clip()

    def read_arrays(self) -> dict[str, Array]:
        return self._packing.unpack(self._weights.read())

    def read_moments(self) -> dict[str, tuple[Array, ...]]:
        moments = [self._packing.unpack(moment.read()) for moment in self._moments]
        return {name: tuple(moment[name] for moment in moments) for name in self.arrays}


def _is_faster_in_numpy(size: int) -> bool:
    """adam_update takes one number at a time on every core. NumPy takes whole vectors, on one."""
    return size <= _BLOCK or thread_count() == 1 or (thread_count() == 2 and size <= 16 * _BLOCK)


def _blocks(*arrays: NDArray) -> list[tuple[Array, ...]]:
    scratch = np.empty(_BLOCK, arrays[0].dtype)
    parts = [[array.host[start : start + _BLOCK] for array in arrays] for start in range(0, arrays[0].shape[0], _BLOCK)]
    return [(*part, scratch[: len(part[0])]) for part in parts]


def _adam_in_numpy(
    blocks: list[tuple[Array, ...]], rate: float, l2: float, momentum: float, decay: float, epsilon: float
) -> None:
    """Does what adam_update does, and adds the L2 term to the gradient itself."""
    for weights, gradient, mean, spread, scratch in blocks:
        if l2:
            gradient += np.multiply(weights, l2, scratch)
        mean *= momentum
        mean += np.multiply(gradient, 1 - momentum, scratch)
        spread *= decay
        spread += np.multiply(np.square(gradient, scratch), 1 - decay, scratch)
        np.sqrt(spread, scratch)
        scratch += epsilon
        np.divide(mean, scratch, scratch)
        scratch *= rate
        weights -= scratch
