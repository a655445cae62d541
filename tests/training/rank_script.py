"""A user's script, which each rank runs. Its arguments name the scenes to play, and it saves what each gives."""

import os
import pickle
import signal
import sys
import time
import warnings
from pathlib import Path

import numpy as np

import netlink as nl
from netlink.data import batches
from netlink.devices import gpus
from netlink.devices.machine import PyTorch
from netlink.engine import pool, process
from tests.training.launching import listeners
from tests.training.problems import blobs, classifier, line, train

RANK = int(os.environ.get("RANK", 0))


def uneven():
    """Batches of 23 from 70 examples end with one of a single example."""
    options = {"validation_set": blobs(31, 1), "measurements": ["Accuracy", "ConfusionMatrix"], "progress": True}
    return train(classifier(), blobs(70), 3, batch_size=23, **options)


def sequences():
    random = np.random.default_rng(0)
    data = ([random.normal(size=(length, 4)) for length in random.integers(2, 9, size=70)], blobs(70)[1])
    net = nl.NetChain([nl.GatedRecurrentLayer(5), nl.SequenceLastLayer(), 3, nl.SoftmaxLayer()])
    return train(net, data, batch_size=23, method="SGD")


def generated():
    seeds = iter(range(1000))
    return train(nl.LinearLayer(), lambda size: line(size, next(seeds)), round_length=70, batch_size=23)


def until_a_plateau():
    return train(classifier(), blobs(), None, learning_rate=0.1, working_precision="Real64")


def examples_prepared():
    counts, feed = [], batches.Dataset.feed
    batches.Dataset.feed = lambda self, rows, dtype: counts.append(len(rows)) or feed(self, rows, dtype)
    try:
        sequences()
    finally:
        batches.Dataset.feed = feed
    return sum(counts)


def by_chance_and_clock():
    net = classifier(nl.BatchNormalizationLayer(), nl.DropoutLayer())
    options = {"random_seed": None, "time_goal": 0.5, "learning_rate_schedule": lambda done: 1 - done / 2}
    return train(net, blobs(), None, batch_size=50, validation_set=0.2, **options)


def stopped_by_a_function():
    rounds = []
    trained = train(classifier(), blobs(), 50, progress_function=lambda report: rounds.append(1) or report.round == 3)
    return trained, len(rounds)


def interrupted():
    def batch(size):
        calls.append(size)
        if RANK == 1 and len(calls) == 30:
            os.kill(os.getpid(), signal.SIGINT)
        return line(size)

    calls = []
    return train(nl.LinearLayer(), batch, 10_000, round_length=256)


def without_a_gpu():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        trained = train(classifier(), blobs(), target_device="GPU")
    return trained, [warning.message for warning in caught]


def demanding_a_gpu():
    return train(classifier(), blobs(), target_device="GPU", fallback=False)


def on_pretend_cards():
    process.BACKENDS["torch"] = "tests.devices.pretend:torch"
    gpus.find_pytorch = lambda: PyTorch("2.13", "12.4", ("sm_86",))
    return train(classifier(), blobs(), 3, target_device="GPU", validation_set=0.2)


def with_one_card_too_few():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return train(classifier(), blobs(), target_device=("GPU", [2])), [warning.message for warning in caught]


def with_a_card_that_breaks():
    return train(classifier(), blobs(), 10, target_device="GPU")


def addresses():
    found = set()
    pids = lambda: [os.getpid(), *(worker.pid for worker in pool._pool.workers)]  # noqa: E731
    train(nl.LinearLayer(), lambda size: found.update(listeners(pids())) or line(size), 1, round_length=64)
    return found, listeners(pids()), "torch" in sys.modules


def with_other_data():
    return train(classifier(), blobs(seed=RANK), 2 + RANK)


def with_a_failing_function():
    return train(classifier(), blobs(), 5, progress_function=lambda report: 1 / 0)


def diverging():
    return train(nl.NetChain([8, nl.LinearLayer()]), line(), 50, method="SGD", learning_rate=10)


def checkpointed():
    """With HOLD_AT, it waits after that round to be killed."""
    rounds = []

    def hold(report):
        rounds.append(report.round)
        if str(report.round) == os.environ.get("HOLD_AT"):
            Path("holding").touch()
            while Path("holding").exists():
                time.sleep(0.01)

    Path("pids").write_text(str(os.getpid()))
    return train(classifier(), blobs(70), 6, batch_size=23, checkpoint="saved", progress_function=hold), rounds


if __name__ == "__main__":
    for scene in sys.argv[1:]:
        try:
            result = globals()[scene]()
        except (nl.NetlinkError, ZeroDivisionError) as error:
            result = error
        (part := Path(f"part{RANK}")).write_bytes(pickle.dumps(result))
        part.replace(f"{scene}.{RANK}")
