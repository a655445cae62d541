"""Which cards and which engine serve a request. Nothing here looks at the machine or downloads anything."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from netlink.devices.machine import Driver, Gpu, PyTorch, cuda_text
from netlink.devices.problems import Problem, from_code
from netlink.devices.request import NoSuchGpu, Request
from netlink.engine import Target
from netlink.resources import Paclet, has_code_for
from netlink.resources.paclet import Capability

_OLDEST = (5, 0)  # of any CUDA build of PyTorch that the bridge runs on
_FUSION_CUDA = 11080  # MXNet's fused operators are PTX from the pinned NVRTC, which an older driver cannot load
_NEWER_CARD = 'Use a newer card, or target_device="CPU".'
_ANY_ENGINE = "Leave out engine=, and unset NETLINK_ENGINE."


class Machine(NamedTuple):
    platform: str
    driver: Driver
    catalog: Mapping[str, Paclet]
    pytorch: Callable[[], PyTorch | None] = lambda: None  # slow to find out, so asked only where it matters


class Card(NamedTuple):
    """A card with what its worker loads. With `others`, the target has them all, to train together."""

    gpu: Gpu
    target: Target
    others: tuple[Gpu, ...] = ()

    @property
    def gpus(self) -> tuple[Gpu, ...]:
        return (self.gpu, *self.others)

    def __str__(self) -> str:
        return ", ".join(map(str, self.gpus))


class Choice(NamedTuple):
    """The cards to use, all with one engine; or none, and the problem."""

    cards: tuple[Card, ...] = ()
    problem: Problem | None = None
    left_out: tuple[Problem, ...] = ()  # why "All" is not all


def choose(machine: Machine, request: Request, failed: Mapping[int, Problem] | None = None) -> Choice:
    """Decide on a request for GPUs. `failed` has the cards, by number, that have been tried and did not work."""
    if problem := machine_problem(machine):
        return Choice(problem=problem)
    gpus = machine.driver.gpus
    if isinstance(request.cards, tuple):
        if max(request.cards) > len(gpus):
            raise NoSuchGpu.because(
                f"There is no GPU {max(request.cards)}. This machine has {', '.join(map(str, gpus))}.",
                'Name one of those, or use "GPU" for the first usable one. GPUs count from 1, among the visible ones.',
            )
        gpus = tuple(gpus[number - 1] for number in request.cards)
    cards, problems = [], []
    for gpu in gpus:
        verdict = (failed or {}).get(gpu.number) or judge(machine, gpu, request.engine)
        if isinstance(verdict, Problem):
            problems.append(verdict)
        elif request.cards == "First":
            return Choice((Card(gpu, verdict),))
        else:
            cards.append(Card(gpu, verdict))
    if not cards or (problems and request.cards != "All"):
        return Choice(problem=_together(problems))
    if len({card.target.paclet for card in cards}) == 1:
        return Choice(tuple(cards), left_out=tuple(problems))
    return _on_the_bridge(machine, request, cards, problems)


def machine_problem(machine: Machine) -> Problem | None:
    """What rules out every GPU."""
    if machine.platform.startswith("macos"):
        return Problem(
            "unsupported_os",
            "macOS, where CUDA is not available",
            "Linux or Windows, with an NVIDIA GPU",
            'Use target_device="CPU" on this Mac, or train on another machine.',
        )
    return machine.driver.problem or (None if machine.driver.gpus else from_code(100, "the driver"))


def judge(machine: Machine, gpu: Gpu, engine: str | None = None) -> Target | Problem:
    """Return what a worker for this card loads, or why there can be none."""
    if gpu.status:
        return from_code(gpu.status, str(gpu))
    builds = [paclet for paclet in machine.catalog.values() if paclet.engine and paclet.capabilities]
    if engine == "torch" or (not builds and engine is None):
        return _bridge(machine, gpu)
    if not builds:
        needed = "Linux on x86-64, or WSL2, for MXNet on a GPU"
        return Problem("unsupported_os", f"{machine.platform}, for which MXNet has no GPU build", needed, _ANY_ENGINE)
    if able := [paclet for paclet in builds if has_code_for(paclet, gpu.capability)]:
        for paclet in able:
            if machine.driver.cuda >= (paclet.least_cuda or 0):
                return Target("mxnet", paclet.name, gpu.handle, _settings(machine.driver, "mxnet"))
        return _old_driver(machine, f"driver {able[0].least_driver} or newer", able[0].least_cuda or 0)
    built = sorted(capability for paclet in builds for capability in paclet.capabilities)
    if gpu.capability < built[0]:
        return _too_old(gpu, built[0])
    covered = f"MXNet has code for {_text(built[0])} to {built[-1][0]}.9"
    if engine == "mxnet":
        remedy = f"{_ANY_ENGINE} The card then runs on PyTorch: `pip install torch`."
        return Problem("gpu_too_new", f"{_described(gpu)}, and {covered}", "the PyTorch bridge", remedy)
    verdict = _bridge(machine, gpu)
    if isinstance(verdict, Problem) and verdict.reason != "driver_too_old":
        return verdict._replace(reason="gpu_too_new", found=f"{verdict.found}; {covered}")
    return verdict


def _bridge(machine: Machine, gpu: Gpu) -> Target | Problem:
    if gpu.capability < _OLDEST:
        return _too_old(gpu, _OLDEST)
    torch, needed = machine.pytorch(), f"a PyTorch with CUDA code for compute capability {_text(gpu.capability)}"
    install = _install_remedy(machine.platform, torch)
    if torch is None or torch.failure or not torch.cuda:
        if torch is None:
            state = "PyTorch is not installed"
        else:
            state = f"PyTorch is broken: {torch.failure}" if torch.failure else f"PyTorch {torch.version} has no CUDA"
        return Problem("resources_missing", f"{_described(gpu)}, and {state}", needed, install)
    codes = [code for name in torch.architectures if (code := _Code.named(name))]
    if not any(code.runs_on(gpu.capability) for code in codes):
        found = f"{_described(gpu)}, and PyTorch {torch.version} has code for {' '.join(torch.architectures)}"
        if codes and gpu.capability < min(code.capability for code in codes):
            return Problem("gpu_too_old", found, needed, "Install a PyTorch that is built with an older CUDA.")
        return Problem("gpu_too_new", found, needed, install)
    # A driver runs every toolkit of its own major version.
    least = 1000 * int(torch.cuda.partition(".")[0])
    if machine.driver.cuda < least:
        problem = _old_driver(machine, f"for PyTorch {torch.version}, a driver", least)
        return problem._replace(remedy=f"{problem.remedy} Or install a PyTorch that is built with an older CUDA.")
    return Target("torch", None, gpu.handle, _settings(machine.driver, "torch"))


def _on_the_bridge(machine: Machine, request: Request, cards: list[Card], problems: list[Problem]) -> Choice:
    """The cards would each take another engine, and only the bridge may serve them all."""
    verdicts = [_bridge(machine, card.gpu) for card in cards]
    served = [Card(card.gpu, each) for card, each in zip(cards, verdicts, strict=True) if isinstance(each, Target)]
    refused = [each for each in verdicts if isinstance(each, Problem)]
    if request.engine != "mxnet" and (not refused or (served and request.cards == "All")):
        return Choice(tuple(served), left_out=(*problems, *refused))
    needs = ", ".join(f"{card.gpu} takes {card.target.paclet or 'PyTorch'}" for card in cards)
    problem = _together(refused) if refused else Problem("resources_missing", "engine is mxnet", "PyTorch", _ANY_ENGINE)
    return Choice(
        problem=problem._replace(
            found=f"no one engine serves all the cards ({needs}): {problem.found}",
            remedy=f"{problem.remedy} Or list only cards that take the same engine.",
        )
    )


class _Code(NamedTuple):
    """An entry of PyTorch's list of architectures."""

    is_ptx: bool
    capability: Capability
    suffix: str  # "a" is for that very capability, "f" for its family

    @classmethod
    def named(cls, name: str) -> _Code | None:
        match = re.fullmatch(r"(sm|compute)_(\d+)(\d)([af]?)", name)
        return cls(match[1] == "compute", (int(match[2]), int(match[3])), match[4]) if match else None

    def runs_on(self, capability: Capability) -> bool:
        if self.suffix == "a":
            return capability == self.capability
        return capability >= self.capability and (
            capability[0] == self.capability[0] or (self.is_ptx and not self.suffix)
        )


def _settings(driver: Driver, engine: str) -> tuple[tuple[str, str], ...]:
    settings = {
        # From Ampere on, 32-bit products would silently keep only 10 bits.
        "NVIDIA_TF32_OVERRIDE": "0",
        "CUDA_MODULE_LOADING": "LAZY",
        # The largest there is: with less, kernels that the driver compiles may be compiled again at every start.
        "CUDA_CACHE_MAXSIZE": str(1 << 32),
    }
    if engine == "mxnet":
        settings["MXNET_USE_FUSION"] = str(int(driver.cuda >= _FUSION_CUDA))
    return tuple(settings.items())


def _install_remedy(platform: str, torch: PyTorch | None) -> str:
    if platform != "linux-x86_64":
        return (
            "Run `pip uninstall torch`, then the `pip install torch` command that pytorch.org gives for CUDA: "
            "the default build for this platform may have none."
        )
    if torch and torch.cuda:
        return "Run `pip install torch --upgrade`."
    # pip takes a build without CUDA for up to date.
    return f"Run {'`pip uninstall torch`, then ' if torch else ''}`pip install torch`. netlink then uses it by itself."


def _old_driver(machine: Machine, needed: str, cuda: int) -> Problem:
    needed = f"{needed} (CUDA {cuda_text(cuda)})"
    return Problem("driver_too_old", str(machine.driver), needed, "Update the NVIDIA driver.")


def _too_old(gpu: Gpu, oldest: Capability) -> Problem:
    return Problem("gpu_too_old", _described(gpu), f"compute capability {_text(oldest)} or more", _NEWER_CARD)


def _together(problems: list[Problem]) -> Problem:
    """Name what is wrong with each card, and lead with one that can be put right."""
    first = min(problems, key=lambda problem: problem.reason == "gpu_too_old")
    return first._replace(found="; ".join(dict.fromkeys(problem.found for problem in problems)))


def _described(gpu: Gpu) -> str:
    return f"{gpu} has compute capability {_text(gpu.capability)}"


def _text(capability: Capability) -> str:
    return "{}.{}".format(*capability)
