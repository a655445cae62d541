"""Placements that involve a GPU: getting there, evaluating under guard, and falling back."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np

from netlink import resources
from netlink.devices import trust
from netlink.devices.choice import Card, Choice, Machine, choose
from netlink.devices.machine import find_driver, find_pytorch
from netlink.devices.placement import Device, InWorker, Placement, on_cpu
from netlink.devices.problems import Fault, Problem, is_out_of_memory, warn_every_time
from netlink.devices.request import Request
from netlink.devices.selftest import exercises_for
from netlink.engine import Block, Feed, Program, Target, Worker, borrow
from netlink.engine.worker import BACKEND
from netlink.errors import EngineError
from netlink.graph import Array

_SECONDS_THAT_NO_CARD_BEATS = 2e-4  # the way to a card and back takes as long

_ready: dict[Request, tuple[Machine, Choice]] = {}


def this_machine() -> Machine:
    platform = resources.current_platform()
    return Machine(platform, find_driver(), resources.catalog(platform), find_pytorch)


def on_gpus(request: Request, doing: str, progress: bool) -> Placement:
    machine, choice = ready_cards(request, progress)
    if choice.problem:
        return _fallen_back(request, choice.problem, doing)
    if choice.left_out:
        lines = [f"  {problem.found} ({problem.reason}). {problem.remedy}" for problem in choice.left_out]
        warn_every_time(UserWarning("\n".join(['("GPU", "All") leaves out the cards that cannot be used:', *lines])))
    return OnCards(machine, choice.cards, request, progress)


def ready_cards(request: Request, progress: bool) -> tuple[Machine, Choice]:
    """Choose, and choose again without each card that then cannot be got ready."""
    if (known := _ready.get(request)) and known[0].driver is find_driver():
        return known
    machine = this_machine()
    failed: dict[int, Problem] = {}
    while True:
        choice = choose(machine, request, failed)
        for card in choice.cards:
            if request.device == "Automatic" and not trust.is_downloaded(card):
                failed[card.gpu.number] = Problem("resources_missing", "", "", "")
                break
            if problem := trust.make_ready(machine, card, progress):
                failed[card.gpu.number] = problem
                break
        else:
            # A machine's problem lasts as long as its driver's answer is kept; others may be put right at any time.
            if machine.driver.problem or not (failed or choice.problem or choice.left_out):
                _ready[request] = (machine, choice)
            return machine, choice


def _fallen_back(request: Request, problem: Problem, doing: str, cpu: Target | None = None) -> Placement:
    if not request.fallback and request.device != "Automatic":
        raise problem.error()
    placement = Placement(cpu or on_cpu(request.engine).target, Device(), problem.reason)
    problem.warn(f"{doing} on the CPU")
    return placement


class _BatchByBatch(Placement):
    """Where each batch is checked, and may move to another device."""

    def evaluate_block(self, program: Program, block: Block) -> list[Array]:
        return block.outputs(partial(self.evaluate, program))


class OnCards(_BatchByBatch):
    """Cards that have passed the self-test. Evaluation takes the first, and moves to the CPU if that fails."""

    def __init__(self, machine: Machine, cards: tuple[Card, ...], request: Request, progress: bool) -> None:
        (first, target, _), others = cards[0], tuple(card.gpu for card in cards[1:])
        super().__init__(target, Device(first.number, first.name, tuple(Device(g.number, g.name) for g in others)))
        self.cards = cards
        self.together = Card(first, target._replace(gpu=",".join(str(card.target.gpu) for card in cards)), others)
        self._machine = machine
        self._request = request
        self._progress = progress
        self._most_rows = sys.maxsize  # of a batch; fewer once the card has run out of memory

    @property
    def cpu(self) -> Target:
        """What checks the card and takes over from it. It needs no download, which could fail in mid-run."""
        usual = on_cpu(self._request.engine).target
        if usual.paclet is None or resources.is_installed(usual.paclet):
            return usual
        return self.cards[0].target._replace(gpu=None)

    def give_up(self, problem: Problem, doing: str) -> Placement:
        """Return the CPU with a warning, or raise DeviceError."""
        self.distrust(problem)
        return _fallen_back(self._request, problem, doing, self.cpu)

    def distrust(self, problem: Problem) -> None:
        """The cards must pass the self-test anew."""
        if problem.reason != "out_of_memory":
            _ready.clear()
            for card in self.cards:
                trust.forget_pass(self._machine, card)

    def evaluate(self, program: Program, feed: Feed) -> list[Array]:
        outputs = self._on_card(program, lambda worker: self.evaluate_in(worker, program, feed))
        return outputs or super().evaluate(program, feed)

    def gradient(self, program: Program, feed: Feed, variable: str) -> Array:
        def on_card(worker: Worker) -> list[Array]:
            slopes = worker.call(BACKEND, "gradients", program, feed, [variable])[1][variable]
            return self._checked(worker, program, [slopes], lambda cpu: [cpu.gradient(program, feed, variable)])

        outputs = self._on_card(program, on_card)
        return outputs[0] if outputs else super().gradient(program, feed, variable)

    def _on_card(self, program: Program, work: Callable[[Worker], list[Array]]) -> list[Array] | None:
        """None once the card has failed: this placement is then the CPU."""
        if self.fallback_reason:
            return None
        try:
            with trust.proven_worker(self.cards[0], exercises_for(program.graph), borrow, self._progress) as worker:
                return work(worker)
        except Fault as fault:
            problem = fault.problem
        cpu = self.give_up(problem, "evaluating")
        self.target, self.device, self.fallback_reason = cpu.target, cpu.device, cpu.fallback_reason
        return None

    def evaluate_in(self, worker: Worker, program: Program, feed: Feed) -> list[Array]:
        """A batch that does not fit is evaluated in halves."""
        rows = len(next(iter(feed.values())))
        if rows <= self._most_rows:
            try:
                outputs = worker.evaluate(program, feed)
                return self._checked(worker, program, outputs, lambda cpu: cpu.evaluate(program, feed))
            except EngineError as error:
                if rows < 2 or worker.sound or not worker.alive or not is_out_of_memory(error):
                    raise
            self._most_rows = (rows + 1) // 2
            worker.free_card()
        halves = Block(feed, (0, (rows + 1) // 2, rows))
        return halves.outputs(partial(self.evaluate_in, worker, program))

    def _checked(
        self, worker: Worker, program: Program, outputs: list[Array], redo: Callable[[Placement], list[Array]]
    ) -> list[Array]:
        """A broken card gives zeros or NaN without complaint, so the CPU has the last word on those."""
        doubtful = [at for at, output in enumerate(outputs) if not (output.any() and np.isfinite(output).all())]
        if not doubtful:
            return outputs
        expected = redo(Placement(self.cpu))
        if program.precision == "Mixed":  # 16 bits may overflow or underflow on a sound card
            trust.check(worker, self.cards[0], exercises_for(program.graph))
            return expected
        for at in doubtful:
            if np.isfinite(expected[at]).all() and not np.allclose(outputs[at], expected[at], atol=1e-3):
                what = "NaN or infinity" if outputs[at].any() else "all zeros"
                raise trust.condemned(worker, self.cards[0], f"it gave {what} for a batch, and the CPU does not")
        return expected


class InCardWorker(_BatchByBatch, InWorker):
    """A fault here is the trainer's to answer."""

    def __init__(self, worker: Worker, cards: OnCards) -> None:
        super().__init__(worker)
        self._cards = cards

    def evaluate(self, program: Program, feed: Feed) -> list[Array]:
        return self._cards.evaluate_in(self.worker, program, feed)


class Undecided(_BatchByBatch):
    """The CPU, or a GPU that needs no download: whichever is faster for the net at hand."""

    _card_is_faster: WeakKeyDictionary[Program, dict[object, bool]] = WeakKeyDictionary()  # noqa: RUF012

    def __init__(self, request: Request, progress: bool) -> None:
        super().__init__(on_cpu(request.engine).target)
        self._request = request
        self._progress = progress
        self._candidates: list[OnCards | None] = []

    def candidate(self, doing: str) -> OnCards | None:
        if not self._candidates:
            machine, choice = ready_cards(self._request, self._progress)
            # Having no usable card is normal here, but a broken one is news.
            if choice.problem and choice.problem.reason in ("self_test_failed", "engine_crashed"):
                self.fallback_reason = _fallen_back(self._request, choice.problem, doing).fallback_reason
            cards = choice.cards
            self._candidates.append(OnCards(machine, cards, self._request, self._progress) if cards else None)
        return self._candidates[0]

    def evaluate(self, program: Program, feed: Feed) -> list[Array]:
        verdicts = self._card_is_faster.setdefault(program, {})
        # Sizes within a factor of two share a verdict.
        key = (self._request, *(array.size.bit_length() for array in feed.values()))
        if key in verdicts:
            card = self.candidate("evaluating") if verdicts[key] else None
            return card.evaluate(program, feed) if card else super().evaluate(program, feed)
        cpu = Placement(self.target)
        on_cpu_seconds, outputs = _warm_seconds(lambda: cpu.evaluate(program, feed))
        card = self.candidate("evaluating") if on_cpu_seconds > _SECONDS_THAT_NO_CARD_BEATS else None
        is_faster = card and _warm_seconds(lambda: card.evaluate(program, feed))[0] < on_cpu_seconds
        verdicts[key] = bool(is_faster and card and not card.fallback_reason)
        return outputs


def _warm_seconds(call: Callable[[], list[Array]]) -> tuple[float, list[Array]]:
    call()
    started = time.perf_counter()
    outputs = call()
    return time.perf_counter() - started, outputs
