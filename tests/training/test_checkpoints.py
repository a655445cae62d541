import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import netlink as nl
from tests.training.problems import assert_same_arrays, blobs, classifier, train

NET = classifier(nl.BatchNormalizationLayer(), nl.DropoutLayer(0.3))
ROOT = Path(__file__).parents[2]

KILLED_RUN = """
import os, sys, threading
from tests.training.test_checkpoints import *

def kill_soon(report):
    if report.round == 3:
        threading.Timer(0.004, os.kill, (os.getpid(), 9)).start()
    if report.round == 11:
        threading.Event().wait()

train(NET, blobs(), 12, validation_set=0.2, checkpoint=sys.argv[1], progress_function=kill_soon)
"""


def test_a_run_killed_and_resumed_ends_as_one_left_alone(tmp_path, engine):
    assert subprocess.run([sys.executable, "-c", KILLED_RUN, tmp_path], cwd=ROOT).returncode == -9
    rounds = []
    resumed = train(
        NET, blobs(), 12, validation_set=0.2, checkpoint=tmp_path, progress_function=lambda r: rounds.append(r.round)
    )
    alone = train(NET, blobs(), 12, validation_set=0.2)
    assert rounds[0] > 3
    assert_same_arrays(resumed, alone)
    assert resumed.training.batch_losses == alone.training.batch_losses
    assert resumed.training.validation_losses == alone.training.validation_losses


def test_a_run_cut_short_within_a_round_resumes_there(tmp_path, engine):
    cut = train(NET, blobs(), 3, time_goal=1e-6, checkpoint=tmp_path)
    assert cut.training.total_batches == 1
    assert_same_arrays(train(NET, blobs(), 3, checkpoint=tmp_path), train(NET, blobs(), 3))


def test_a_raised_limit_continues_and_a_finished_run_is_not_repeated(tmp_path):
    seed = train(NET, blobs(), 2, checkpoint=tmp_path, random_seed=None).training.random_seed
    expected = train(NET, blobs(), 5, random_seed=seed)
    assert_same_arrays(train(NET, blobs(), 5, checkpoint=tmp_path, random_seed=None), expected)
    again = train(NET, blobs(), 5, checkpoint=tmp_path, random_seed=None, progress_function=pytest.fail)
    assert_same_arrays(again, expected)


@pytest.mark.parametrize(
    "change",
    [
        {"net": classifier()},
        {"data": blobs(seed=1)},
        {"batch_size": 10},
        {"learning_rate": 0.5},
        {"method": nl.Adam(beta1=0.5)},
        {"random_seed": 1},
        {"validation_set": 0.3},
        {"learning_rate_schedule": lambda progress: 1 - progress},
        {"learning_rate_multipliers": {0: 0}},
        {"loss_function": nl.MeanSquaredLossLayer()},
        {"working_precision": "Real64"},
        {"max_training_rounds": 1},
    ],
    ids=lambda change: next(iter(change)),
)
def test_any_other_change_is_refused_by_name(tmp_path, change):
    train(NET, blobs(), checkpoint=tmp_path)
    (file,) = tmp_path.iterdir()
    before = file.read_bytes()
    with pytest.raises(nl.OptionError, match=rf" {next(iter(change))}[.,] "):
        train(**{"net": NET, "data": blobs(), "checkpoint": tmp_path, **change})
    assert file.read_bytes() == before


def test_a_damaged_checkpoint_is_named_and_kept(tmp_path):
    train(NET, blobs(), checkpoint=tmp_path)
    (file,) = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[:-5])
    with pytest.raises(nl.FormatError, match=file.name):
        train(NET, blobs(), checkpoint=tmp_path)
    assert file.exists()


def sample_run(rounds, **options):
    x = np.arange(40, dtype=np.float32).reshape(20, 2) / 40
    net = nl.NetChain([2, nl.Tanh, 1], input=2).with_arrays({"0/weights": [[1, -1], [0.5, 2]], "2/weights": [[1, -1]]})
    return train(net, (x, x.sum(1)), rounds, batch_size=20, learning_rate=0.01, validation_set=(x, x.sum(1)), **options)


def test_format_version_1_resumes(tmp_path):
    shutil.copytree(Path(__file__).with_name("samples") / "checkpoint-1", tmp_path, dirs_exist_ok=True)
    rounds = []
    resumed = sample_run(4, checkpoint=tmp_path, progress_function=lambda report: rounds.append(report.round))
    assert rounds == [3, 4]
    assert resumed.training.validation_losses == pytest.approx(sample_run(4).training.validation_losses, rel=1e-4)
