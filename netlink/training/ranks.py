"""NetTrain as one rank of a job that torchrun started."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any

import numpy as np

from netlink.devices import Device, Placement, trust
from netlink.devices.gpus import InCardWorker, OnCards, ready_cards
from netlink.devices.placement import InWorker, on_cpu
from netlink.devices.problems import Fault, Problem
from netlink.devices.request import NoSuchGpu, Request
from netlink.devices.selftest import exercises_for
from netlink.engine import Worker, WorkerDied, lease
from netlink.engine.protocol import Meeting, RankLost
from netlink.errors import EngineError, OptionError
from netlink.graph import Array
from netlink.nets.net import Net
from netlink.training.loop import Guard, Loop
from netlink.training.options import Options
from netlink.training.rank_session import RankSession
from netlink.training.run import Run
from netlink.training.session import Chunk
from netlink.training.team import Ranks

_SECONDS_BEFORE_A_WORD = 20
_SECONDS_TO_SAY_WHY = 5
_RESUME = "Start the job again: with checkpoint=, it resumes where it last saved."


def train_as_rank(
    net: Net, data: Any, options: Options, request: Request, launch: tuple[Meeting, int], called: float
) -> Net:
    meeting, local_rank = launch
    if options.engine is not None and request.engine != "torch":
        raise OptionError('Ranks that torchrun starts train through PyTorch. Leave out engine="mxnet".')
    options.progress = options.progress and meeting.rank == 0
    cpu = on_cpu("torch")
    own = cpu if request.device == "CPU" else _own_card(request, local_rank, options.progress)
    placement = cpu if isinstance(own, Problem) else own
    with _joined(meeting, placement, options.progress) as team:
        team.require_alike({"target_device": request.device, "fallback": request.fallback})
        if not (problem := _joint_problem(team, own)):
            return _train(net, data, options, team, placement, called)
    if request.device == "GPU":
        if not request.fallback:
            raise problem.error()
        problem.warn("training on the CPU on every rank")
    cpu = Placement(cpu.target, Device(), problem.reason if request.device == "GPU" else None)
    with _joined(meeting, cpu, options.progress) as team:
        return _train(net, data, options, team, cpu, called)


def _train(net: Net, data: Any, options: Options, team: Ranks, placement: Placement, called: float) -> Net:
    run, worker = Run(net, data, options, called, team), team.worker
    run.warn_of_idle_devices(team.size)
    with closing(RankSession(worker, run.plan, run.start, team)) as session:
        if not isinstance(placement, OnCards):
            return run.finish(Loop(run.plan, run.start, session, InWorker(worker), run.checkpoints), placement)
        loop = Loop(run.plan, run.start, session, InCardWorker(worker, placement), run.checkpoints)
        loop.guard = _RankGuard(placement, loop, team)
        return run.finish(loop, placement)


def _own_card(request: Request, local_rank: int, progress: bool) -> OnCards | Problem:
    listed = request.cards if isinstance(request.cards, tuple) else range(1, local_rank + 2)
    own = request._replace(cards=tuple(listed[local_rank : local_rank + 1]), engine="torch")
    if own.cards:
        with suppress(NoSuchGpu):
            machine, choice = ready_cards(own, progress)
            return choice.problem or OnCards(machine, choice.cards, own, progress)
    remedy = "Start one rank for each GPU that is visible and listed, as with `torchrun --nproc-per-node=gpu`."
    return Problem("no_device", f"no GPU is left for local rank {local_rank}", "a GPU for each rank", remedy)


def _joint_problem(team: Ranks, own: Placement | Problem) -> Problem | None:
    """What keeps some rank off its card, and so keeps all off theirs."""
    for rank, fields in enumerate(team.gathered(own if isinstance(own, Problem) else None)):
        if fields:
            problem = Problem(*fields)
            return problem._replace(found=f"on rank {rank}, {problem.found}")
    return None


@contextmanager
def _joined(meeting: Meeting, placement: Placement, progress: bool) -> Iterator[Ranks]:
    """A rank that fails in the block tells the others why, and they stop too."""
    who = f"Rank {meeting.rank} of {meeting.size}"
    try:
        with ExitStack() as stack:
            card = placement.cards[0] if isinstance(placement, OnCards) else None
            lent = trust.proven_worker(card, ["linear"], progress=progress) if card else lease(placement.target)
            team = _met(stack.enter_context(lent), meeting)
            try:
                yield team
            except BaseException as error:
                _walk_out(team, f"{type(error).__name__}: {error}")
                raise
            team.leave()
    except (Fault, EngineError) as error:
        if why := _lost(error.__cause__ if isinstance(error, Fault) else error):
            raise RankLost(f"{who} stops, because {why.rstrip('.')}.\n{_RESUME}") from None
        if not isinstance(error, Fault):
            raise
        assert isinstance(placement, OnCards)
        placement.distrust(error.problem)
        problem = error.problem._replace(remedy=f"{error.problem.remedy} {_RESUME}")
        raise problem.error(f"{who} has lost its GPU, and one rank never trains on the CPU alone") from None


def _walk_out(team: Ranks, failure: str) -> None:
    if team.worker.sound:
        with suppress(EngineError), team.worker.time_limit(_SECONDS_TO_SAY_WHY):
            team.leave(failure[:1000])
    team.worker.close()


def _met(worker: Worker, meeting: Meeting) -> Ranks:
    words = f"rank {meeting.rank} is waiting for the others: each of the {meeting.size} must call NetTrain"
    with trust.saying_after(_SECONDS_BEFORE_A_WORD, words):
        return Ranks(worker, meeting)


def _lost(error: BaseException | None) -> str:
    if isinstance(error, WorkerDied):
        return str(error).partition(RankLost.MARK)[2].partition("\n")[0].strip()
    return str(error) if isinstance(error, RankLost) else ""


class _RankGuard(Guard):
    """The self-test alone: a CPU cannot repeat steps of which this rank has seen only a share."""

    def __init__(self, placement: OnCards, loop: Loop, team: Ranks) -> None:
        self._card, self._team = placement.cards[0], team
        self._exercises = exercises_for(loop.plan.program.graph)
        self._tested_for_zeros = False
        self._self_test()

    def steps(self, take: Callable[[], Array], chunk: Chunk) -> Array:
        losses = take()
        if not self._tested_for_zeros and not np.all(losses):
            self._tested_for_zeros = True
            self._self_test()
        return losses

    def vouch(self, arrays: Mapping[str, Array], *, is_last: bool) -> None:
        self._self_test()
        self._team.gathered(None)  # rank 0 keeps nothing until every card has passed

    def before_divergence(self) -> str:
        self._self_test()
        return ""

    def _self_test(self) -> None:
        if mistake := trust.mistake_of(self._team.worker, self._exercises):
            _walk_out(self._team, f"a fault: {self._card} computes wrongly")
            raise trust.condemned(self._team.worker, self._card, mistake)
