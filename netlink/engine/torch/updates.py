"""The trained arrays, side by side in flat buffers, and the update rules over them."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from netlink.engine.protocol import TrainingJob, UpdateRule
from netlink.engine.torch.host import as_array
from netlink.engine.torch.model import Model
from netlink.graph import Array

_ALIGNMENT = 64  # numbers; cuBLAS and cuDNN choose slower kernels for arrays that start elsewhere


class Parameters:
    """Moves a model's trained arrays into one buffer. `collect` fills `gradient`, and `update` applies it."""

    def __init__(self, model: Model, job: TrainingJob) -> None:
        self._rule = job.rule
        self._pieces = model.host.update_pieces
        self._places: dict[str, tuple[torch.Size, tuple[int, ...], int]] = {}
        self._groups: dict[float, slice] = {}
        end = 0
        names = sorted(job.multipliers, key=job.multipliers.__getitem__)
        for multiplier, members in groupby(names, job.multipliers.__getitem__):
            start = end
            for name in members:
                array = model.arrays[name]
                self._places[name] = (array.shape, array.stride(), end)
                end += array.numel() + -array.numel() % _ALIGNMENT
            self._groups[multiplier] = slice(start, end)

        def zeros(size: int) -> Tensor:
            return torch.zeros(size, dtype=model.dtype, device=model.host.device)

        self._weights, self.gradient = zeros(end), zeros(end)
        self._moments = [zeros(end) for _ in range(job.rule.moment_count)]
        self._orders = [list(model.memory_order(name, model.arrays[name].ndim)) for name in names]
        self._gaps = [zeros(-model.arrays[name].numel() % _ALIGNMENT) for name in names]
        for name in names:
            model.arrays[name] = self._part(self._weights, name).copy_(model.arrays[name]).detach().requires_grad_()
            for buffer, moment in zip(self._moments, job.moments.get(name, ()), strict=False):
                self._part(buffer, name).copy_(model.host.resident(moment))
        self.arrays = {name: model.arrays[name] for name in names}
        self.coefficient_count = 1 + len(self._groups)

    def coefficients(self, step: int, rates: Array) -> Array:
        """A row for each step from `step` on, for `update`: its number from 1, then the rate of each group."""
        return np.column_stack([np.arange(len(rates)) + step + 1.0, np.outer(rates, list(self._groups))])

    def collect(self, gradients: Sequence[Tensor]) -> None:
        """Take the gradients of `arrays`, in their order."""
        parts = []
        for gradient, order, gap in zip(gradients, self._orders, self._gaps, strict=True):
            parts.append(gradient.permute(order).reshape(-1))
            if gap.numel():
                parts.append(gap)
        if parts:
            torch.cat(parts, out=self.gradient)

    def update(self, coefficients: Tensor) -> None:
        """Take one step. The coefficients are a tensor, so that a captured step can follow a schedule."""
        rule = self._rule
        step, *rates = coefficients.unbind()
        if rule.gradient_clipping is not None:
            self.gradient.clamp_(-rule.gradient_clipping, rule.gradient_clipping)
        for group, rate in zip(self._groups.values(), rates, strict=True):
            buffers = [buffer[group] for buffer in (self._weights, self.gradient, *self._moments)]
            # The fused kernel reads its rate in 32 bits.
            if rule.kind == "adam" and rate.dtype == torch.float32:
                _fused_adam(rule, step, rate, buffers, self._pieces)
            else:
                _plain_update(rule, step, rate, *buffers)
        if rule.weight_clipping is not None:
            self._weights.clamp_(-rule.weight_clipping, rule.weight_clipping)

    def read_moments(self) -> dict[str, tuple[Array, ...]]:
        moments = [moment.cpu() for moment in self._moments]
        return {name: tuple(as_array(self._part(moment, name)) for moment in moments) for name in self.arrays}

    def read_arrays(self) -> dict[str, Array]:
        weights = self._weights.cpu()
        return {name: as_array(self._part(weights, name)) for name in self.arrays}

    def _part(self, buffer: Tensor, name: str) -> Tensor:
        return buffer.as_strided(*self._places[name])


def _fused_adam(rule: UpdateRule, step: Tensor, rate: Tensor, buffers: list[Tensor], pieces: int) -> None:
    length = -(-len(buffers[0]) // (pieces * _ALIGNMENT)) * _ALIGNMENT
    lists = [buffer.split(length) for buffer in buffers]
    torch._fused_adam_(
        *lists,
        [],
        [step] * len(lists[0]),
        lr=rate,
        beta1=rule.momentum,
        beta2=rule.decay,
        weight_decay=rule.l2,
        eps=rule.epsilon,
        amsgrad=False,
        maximize=False,
    )


def _plain_update(rule: UpdateRule, step: Tensor, rate: Tensor, w: Tensor, g: Tensor, *moments: Tensor) -> None:
    if rule.l2:
        g.add_(w, alpha=rule.l2)
    m, v = moments[0], moments[-1]
    if rule.kind == "sgd":
        w.add_(m.mul_(rule.momentum).addcmul_(g, rate, value=-1))
    elif rule.kind == "signsgd":
        w.addcmul_(m.mul_(rule.momentum).sub_(g, alpha=1 - rule.momentum).sign(), rate)
    else:
        v.mul_(rule.decay).addcmul_(g, g, value=1 - rule.decay)
        if rule.kind == "rmsprop":
            w.addcdiv_(g.mul_(rate), (v + rule.epsilon).sqrt_(), value=-1)
        else:
            first, second = (1 - torch.full_like(step, beta) ** step for beta in (rule.momentum, rule.decay))
            m.lerp_(g, 1 - rule.momentum)
            w.addcdiv_(m * (rate / first), (v / second).sqrt_().add_(rule.epsilon), value=-1)
