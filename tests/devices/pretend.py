"""Backends that take the CPU for a card, and go wrong on request. They are loaded in workers, through BACKENDS.

PRETEND_FAULT is `kind` or `kind@step`: from that step of the user's run on, else from the start.
Each worker for a card appends what it is asked to do to the file PRETEND_LOG.
"""

import os
import time
from dataclasses import replace

import numpy as np

from netlink.engine import Rows, TrainerState
from netlink.engine.mxnet.backend import MXNetBackend
from netlink.engine.mxnet.library import CPU, Library


class MXNetOnNoCard(MXNetBackend):
    """The whole GPU path, threaded engine and all, in the CPU's context."""

    card = CPU

    def __init__(self, target, runtime):
        Library.free_memory = lambda *_: int(os.environ.get("PRETEND_FREE_MEMORY", 1 << 30))
        super().__init__(target, runtime)

    def trainer(self, job):
        # MXNet puts every alias of host memory in the first CPU context, so no other can train alone.
        return super().trainer(replace(job, devices=(0,)) if len(job.devices) == 1 else job)


def mxnet(target, runtime):
    return Card(MXNetOnNoCard(target, runtime)) if target.gpu else Host(MXNetBackend(target, runtime))


def torch(target, runtime):
    from netlink.engine.torch.backend import TorchBackend

    backend = TorchBackend(target._replace(gpu=None), runtime)
    return Card(backend) if target.gpu else backend


def log(event):
    with open(os.environ["PRETEND_LOG"], "a") as file:
        print(event, file=file)


class Wrapper:
    def __init__(self, inner, card=None):
        self.inner, self.card = inner, card

    def __getattr__(self, name):
        return getattr(self.inner, name)


class Host(Wrapper):
    """The CPU, which is slow if PRETEND_FAULT says so."""

    def trainer(self, job):
        return self._slowed(self.inner.trainer(job), "run", lambda batches, *_: len(batches))

    def evaluator(self, program):
        return self._slowed(self.inner.evaluator(program), "evaluate", lambda _: 5)

    def _slowed(self, inner, method, units):
        wrapper = Wrapper(inner)
        if os.environ.get("PRETEND_FAULT") == "slow cpu":
            setattr(wrapper, method, lambda *given: time.sleep(0.02 * units(*given)) or getattr(inner, method)(*given))
        return wrapper


class Card(Wrapper):
    def __init__(self, inner):
        super().__init__(inner)
        self.kind, _, step = os.environ.get("PRETEND_FAULT", "").partition("@")
        self.step = int(step or 0)
        self.begun = not step
        if os.environ["CUDA_VISIBLE_DEVICES"] != os.environ.get("PRETEND_BROKEN", os.environ["CUDA_VISIBLE_DEVICES"]):
            self.kind = ""
        self.calls = 0
        log("start")

    def has(self, *kinds):
        return self.begun and self.kind in kinds

    def enter(self):
        self.calls += 1
        if self.has("always fails") or (self.has("first call fails") and self.calls == 1):
            raise RuntimeError("cuDNN: CUDNN_STATUS_EXECUTION_FAILED")
        if self.has("busy"):
            raise RuntimeError("CUDA: CUDA-capable device(s) is/are busy or unavailable")
        if self.has("hangs"):
            time.sleep(60)
        if self.has("dies"):
            os.abort()

    def check_memory(self, rows):
        if self.kind.startswith("memory for ") and rows > int(self.kind.split()[-1]):
            raise RuntimeError("cudaMalloc retry failed: out of memory")

    def trainer(self, job):
        is_users = job.seed != 0
        log("trainer" if is_users else f"test {'RNN' if 'wx' in job.multipliers else len(job.multipliers)}")
        if self.has("wrong gradients"):
            job = replace(job, rule=replace(job.rule, l2=1e-3))  # adds a thousandth of each array to its gradient
        if self.has("bad link") and len(job.devices) > 1:
            job = replace(job, rule=replace(job.rule, l2=1e-3))
        return Trainer(self.inner.trainer(job), self, is_users)

    def evaluator(self, program):
        return Evaluator(self.inner.evaluator(program), self, "y" not in program.inputs)

    def gradients(self, *arguments):
        output, gradients = self.inner.gradients(*arguments)
        return output, {name: gradient * (self.kind != "no gradients") for name, gradient in gradients.items()}

    def free_cached_memory(self):
        log("free")
        self.inner.free_cached_memory()


class Trainer(Wrapper):
    def __init__(self, inner, card, is_users):
        super().__init__(inner, card)
        self.is_users = is_users

    def has(self, kind):
        """A fault of the "run" spares the self-test."""
        return self.card.has(kind) or (self.is_users and self.card.has(f"run's {kind}"))

    def run(self, batches, step, rates, *weights):
        card = self.card
        if self.is_users:
            log(f"{'rows' if isinstance(batches, Rows) else 'feeds'} {len(batches)}")
            card.begun |= step + len(batches) > card.step
            card.check_memory(max(len(b if isinstance(batches, Rows) else next(iter(b.values()))) for b in batches))
        card.enter()
        if card.has("slow gpu"):
            time.sleep(0.02 * len(batches))
        losses = self.inner.run(batches, step, -rates if self.has("wrong gradients") and card.step else rates, *weights)
        if self.is_users and card.has("one zero", "one NaN"):
            losses[-1], card.kind = (0 if card.has("one zero") else np.nan), ""
        return losses * (0 if self.has("zeros") else np.nan if self.has("NaN") else 1)

    def arrays(self):
        return self.state().arrays

    def state(self):
        state = self.inner.state()
        factor = 0 if self.has("zeros") or self.has("zero arrays") else np.nan if self.has("NaN") else 1
        return TrainerState({name: factor * array for name, array in state.arrays.items()}, state.moments)


class Evaluator(Trainer):
    def evaluate(self, feed):
        if self.is_users:
            log("evaluate")
            self.card.check_memory(len(next(iter(feed.values()))))
            self.card.begun |= self.card.step < 0
        self.card.enter()
        if self.card.has("slow gpu"):
            time.sleep(0.2)
        return [
            output * (0 if self.has("zeros") else np.nan if self.has("NaN") else 1)
            for output in self.inner.evaluate(feed)
        ]
