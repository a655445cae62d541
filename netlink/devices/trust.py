"""Getting a chosen card ready, and lending only workers that have shown that they compute rightly on it."""

from __future__ import annotations

import hashlib
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from netlink import resources
from netlink.devices import selftest
from netlink.devices.choice import Card, Machine
from netlink.devices.exercises import EXERCISES
from netlink.devices.problems import REINSTALL, Fault, Problem, from_engine, wrong_result
from netlink.engine import Target, Worker, WorkerDied, lease
from netlink.errors import EngineError, Reason, ResourceError
from netlink.resources import cache, pins
from netlink.resources.transfer import say

Lender = Callable[[Target], AbstractContextManager[Worker]]

_SECONDS_FOR_SELF_TEST = 900.0  # a driver that has to compile every kernel takes minutes
_SECONDS_OF_SILENCE = 5.0


def is_downloaded(card: Card) -> bool:
    return card.target.paclet is None or resources.is_installed(card.target.paclet)


def has_passed(machine: Machine, card: Card) -> bool:
    return cache.read_json(_note(machine, card)).get("passed") is True


def forget_pass(machine: Machine, card: Card) -> None:
    with suppress(OSError):
        _note(machine, card).unlink()


def make_ready(machine: Machine, card: Card, progress: bool = True) -> Problem | None:
    """Fetch the card's paclets, and give it the whole self-test unless a pass is remembered."""
    try:
        if card.target.paclet:
            resources.require(card.target.paclet, progress=progress)
    except ResourceError as error:
        return _missing(card, error)
    if has_passed(machine, card):
        return None
    say(f"testing {card.gpu} before its first use", progress)
    try:
        with proven_worker(card, EXERCISES, progress=progress) as worker:
            worker.free_card()
    except Fault as fault:
        return fault.problem
    if cache.own_folder("devices"):
        cache.write_json(_note(machine, card), {"format": 1, "passed": True, "gpu": card.gpu.name})
    return None


@contextmanager
def proven_worker(
    card: Card, exercises: Iterable[str], lend: Lender = lease, progress: bool = True
) -> Iterator[Worker]:
    """Lend a worker that is warm and has passed these exercises. Raises Fault if it fails, then or in the block."""
    worker = None
    otherwise: Reason = "self_test_failed"
    try:
        # On some machines the first cuDNN call of each process fails, and the second works.
        for is_retry in (False, True):
            with lend(card.target) as worker:
                try:
                    _warm_up(worker, card, exercises, progress)
                except EngineError:
                    if is_retry:
                        raise
                    if not worker.alive:
                        continue
                    _warm_up(worker, card, exercises, progress)
                otherwise = "engine_crashed"
                yield worker
                return
    except ResourceError as error:
        if worker is None:
            raise Fault(_unloadable(card, error)) from error
        raise
    except EngineError as error:
        if worker is not None and worker.sound:  # it is the error of some other worker
            raise
        ended = worker is None or isinstance(error, WorkerDied)
        raise Fault(from_engine(error, card, "engine_crashed" if ended else otherwise)) from error


def check(worker: Worker, card: Card, exercises: Iterable[str]) -> None:
    """Give a worker these exercises now: each card alone, and then all together, since their links can be faulty."""
    exercises = list(exercises)
    trials = [(Card(gpu, card.target), exercises, (device,)) for device, gpu in enumerate(card.gpus)]
    together = [(card, ["linear"], tuple(range(len(card.gpus))))] if card.others else []
    for tested, names, devices in [*trials, *together]:
        if mistake := mistake_of(worker, names, devices):
            raise condemned(worker, tested, mistake)


def mistake_of(worker: Worker, exercises: Iterable[str], devices: tuple[int, ...] = (0,)) -> str | None:
    with worker.time_limit(_SECONDS_FOR_SELF_TEST):
        return selftest.first_mistake(worker, exercises, devices)


def condemned(worker: Worker, card: Card, mistake: str) -> Fault:
    worker.close()
    return Fault(wrong_result(card, mistake))


def explaining_a_wait(card: Card, progress: bool) -> AbstractContextManager[None]:
    message = f"waiting for {card} to load and compile its kernels; the first time, that can take minutes"
    return saying_after(_SECONDS_OF_SILENCE, message, progress)


@contextmanager
def saying_after(seconds: float, message: str, progress: bool = True) -> Iterator[None]:
    """Say the message if the block takes that long."""
    timer = threading.Timer(seconds, say, [message, progress])
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _warm_up(worker: Worker, card: Card, exercises: Iterable[str], progress: bool) -> None:
    if untried := [name for name in exercises if name not in worker.proven]:
        with explaining_a_wait(card, progress):
            check(worker, card, untried)
        worker.proven.update(untried)


def _missing(card: Card, error: ResourceError) -> Problem:
    name = card.target.paclet
    remedy = (
        f"Run `netlink resources install {name}`. With no network, run `netlink resources bundle {name} --output FILE` "
        "elsewhere, and `netlink resources install --from FILE` here."
    )
    found = f"the runtime for {card.gpu} is not at hand. {error}"
    return Problem("resources_missing", found, f"the paclet {name}", remedy)


def _unloadable(card: Card, error: ResourceError) -> Problem:
    found = f"the runtime for {card.gpu} does not load. {error}"
    if re.search("undefined symbol: cu[A-Z]", found):
        return Problem("driver_error", found, "a libcuda.so.1 with the whole driver API", REINSTALL)
    remedy = "Install any library that is named as lacking, and run `netlink resources verify --repair`."
    return Problem("resources_missing", found, card.target.paclet or "PyTorch", remedy)


def _note(machine: Machine, card: Card) -> Path:
    paclet, driver = card.target.paclet, machine.driver
    engine = [each.key for each in pins.with_requirements([paclet])] if paclet else machine.pytorch()
    gpu = card.gpu._replace(number=0)  # its number depends on which others are visible
    key = (selftest.VERSION, tuple(gpu), driver.cuda, driver.version, driver.path, tuple(card.target), engine)
    return cache.cache_dir() / "devices" / f"passed-{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.json"
