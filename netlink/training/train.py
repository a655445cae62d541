"""NetTrain."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar, cast

from netlink.devices import Placement, place
from netlink.devices.request import parse_request
from netlink.errors import OptionError, suggest
from netlink.nets.containers import as_net
from netlink.nets.initialize import DEFAULT_SEED
from netlink.nets.net import Net
from netlink.training.methods import Method
from netlink.training.options import Options
from netlink.training.progress import RoundReport
from netlink.training.run import Run
from netlink.training.team import launched

N = TypeVar("N", bound=Net)


def NetTrain(
    net: N,
    data: Any,
    *,
    max_training_rounds: int | None = None,
    time_goal: float | timedelta | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    method: str | Method = "ADAM",
    learning_rate_schedule: Callable[[float], float] | None = None,
    learning_rate_multipliers: Any = None,
    loss_function: Any = None,
    validation_set: Any = None,
    stopping_criterion: Any = None,
    measurements: Any = None,
    progress_function: Callable[[RoundReport], object] | None = None,
    progress: bool = True,
    checkpoint: str | os.PathLike[str] | None = None,
    working_precision: str = "Real32",
    random_seed: int | None = DEFAULT_SEED,
    target_device: Any = "CPU",
    fallback: bool | None = None,
    engine: str | None = None,
    round_length: int | None = None,
    target: Any = None,
    features: Any = None,
    **unknown: object,
) -> N:
    """Train a net on data and return the trained net, whose `.training` holds the results.

    With neither `max_training_rounds` nor `time_goal`, a part of the data is held out, and training stops when the
    loss on it stops improving. With a validation set, the best net on it is returned. Ctrl-C returns the net so far.
    docs/training.md describes each option.

    >>> import netlink as nl
    >>> trained = nl.NetTrain(nl.LinearLayer(), [(1, 3.0), (2, 5.0), (3, 7.0), (4, 9.0)], progress=False)
    >>> round(trained(5), 2)
    11.0
    """
    given, called = locals(), time.perf_counter()
    for name in unknown:
        raise OptionError(f"NetTrain has no option {name!r}. {suggest(name, Options.__dataclass_fields__)}")
    options = Options(**{name: given[name] for name in Options.__dataclass_fields__})
    request = parse_request(target_device, engine, fallback)  # a mistake in these is named before the data is read
    if launch := launched():
        from netlink.training.ranks import train_as_rank

        return cast(N, train_as_rank(as_net(net, "The net"), data, options, request, launch, called))
    run = Run(as_net(net, "The net"), data, options, called)
    placement = place(target_device, engine, fallback, doing="training", progress=bool(progress))
    if type(placement) is Placement:
        return cast(N, run.on_cpu(run.start, placement))
    from netlink.training.recovery import train_with_gpu

    return cast(N, train_with_gpu(run, run.start, placement))
