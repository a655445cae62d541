"""One script as several ranks, over gloo."""

import os
import shutil
import signal
import subprocess
import sys
import time
from importlib.util import find_spec

import numpy as np
import pytest

import netlink as nl
from tests.training import rank_script
from tests.training.launching import Job, free_port
from tests.training.problems import assert_same_arrays, blobs, classifier, train

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not find_spec("torch"), reason="the ranks need PyTorch, and these tests Linux"
)

LIKE_ONE = ["uneven", "sequences", "generated", "until_a_plateau"]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]


def assert_agree(nets):
    first, *others = nets
    assert others
    for other in others:
        assert_same_arrays(first, other)
        for name in ("batch_losses", "validation_losses", "stop_reason", "random_seed", "training_seconds"):
            assert getattr(first.training, name) == getattr(other.training, name), name


def assert_like_one_device(nets, expected):
    assert_agree(nets)
    results = nets[0].training
    assert (results.ranks, results.engine) == (len(nets), "torch")
    for name in ("batch_losses", "round_losses", "validation_losses"):
        np.testing.assert_allclose(getattr(results, name), getattr(expected.training, name), atol=2e-5)
    np.testing.assert_equal(nets[-1].training.measurements, expected.training.measurements)
    for name, array in expected.arrays.items():
        np.testing.assert_allclose(nets[0].arrays[name], array, atol=2e-5, err_msg=name)


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def assert_a_lost_rank_stops_the_other_and_the_job_resumes(folder, lose, seconds, words, **launch):
    with Job(folder, "checkpointed", HOLD_AT=3, **launch) as job:
        wait_for((job.folders[0] / "holding").exists)
        restore = lose(int((job.folders[1] / "pids").read_text()))
        started = time.monotonic()
        (job.folders[0] / "holding").unlink()
        wait_for((job.folders[0] / "checkpointed.0").exists)
        print(f"rank 0 stopped after {time.monotonic() - started:.1f} s")
        assert time.monotonic() - started < seconds
        error = job.results("checkpointed")[0]
        assert isinstance(error, nl.EngineError)
        assert f"Rank 0 of 2 stops, because another rank {words}" in str(error)
        if restore:
            restore()
    job = Job(folder, "checkpointed", **launch).finish()
    (first, rounds), (second, _) = job.results("checkpointed")
    assert rounds == [4, 5, 6]
    assert not (job.folders[1] / "saved").exists()
    assert_like_one_device([first, second], train(classifier(), blobs(70), 6, batch_size=23))


def kill(pid):
    os.kill(pid, signal.SIGKILL)


def test_one_script_with_many_calls(tmp_path):
    scenes = ["examples_prepared", "by_chance_and_clock", "stopped_by_a_function", "interrupted", "without_a_gpu"]
    job = Job(tmp_path, *LIKE_ONE, *scenes, "demanding_a_gpu", "with_other_data", CUDA_VISIBLE_DEVICES="").finish()
    for scene in LIKE_ONE:
        assert_like_one_device(job.results(scene), getattr(rank_script, scene)())
    assert "2 ranks" in job.log(0)
    assert "NetTrain" not in job.log(1)
    assert max(job.results("examples_prepared")) < 0.6 * rank_script.examples_prepared()

    assert_agree(job.results("by_chance_and_clock"))
    (first, calls), (second, no_calls) = job.results("stopped_by_a_function")
    assert_agree([first, second])
    assert (second.training.total_rounds, calls, no_calls) == (3, 3, 0)
    assert_agree(nets := job.results("interrupted"))
    assert nets[0].training.stop_reason == "interrupted"

    for trained, (warning,) in job.results("without_a_gpu"):
        assert (trained.training.ranks, trained.training.fallback_reason) == (2, warning.reason)
        assert "on the CPU on every rank" in str(warning)
    assert [type(error) for error in job.results("demanding_a_gpu")] == [nl.DeviceError] * 2
    for error in job.results("with_other_data"):
        assert isinstance(error, nl.OptionError)
        assert "Rank 1 differs from rank 0 in data, max_training_rounds" in str(error)


def test_nothing_listens_beyond_loopback_and_a_failure_is_told_to_the_others(tmp_path):
    if not shutil.which("ss"):
        pytest.skip("ss, of iproute2, is not installed")
    job = Job(tmp_path, "addresses", "with_a_failing_function").finish()
    assert job.results("addresses") == [({"127.0.0.1"}, set(), False)] * 2
    own, told = job.results("with_a_failing_function")
    assert isinstance(own, ZeroDivisionError)
    assert "Rank 1 of 2 stops, because rank 0 failed with ZeroDivisionError" in str(told)


def test_a_killed_rank_stops_the_other_and_the_job_resumes(tmp_path):
    assert_a_lost_rank_stops_the_other_and_the_job_resumes(tmp_path, kill, 10, "has died")


@pytest.mark.parametrize(
    "stray", [{"RANK": "1", "WORLD_SIZE": "4"}, {"SLURM_PROCID": "1", "WORLD_SIZE": "4", "MASTER_ADDR": "127.0.0.1"}]
)
def test_stray_variables_start_no_job(monkeypatch, stray):
    for name, value in stray.items():
        monkeypatch.setenv(name, value)
    assert train(classifier(), blobs()).training.ranks == 1


@pytest.mark.parametrize(
    ("variables", "options", "words"),
    [
        ({"RANK": "2"}, {}, "describe no rank"),
        ({"MASTER_PORT": "http"}, {}, "describe no rank"),
        ({"NETLINK_RANK_TIMEOUT": "soon"}, {}, "NETLINK_RANK_TIMEOUT"),
        ({}, {"engine": "mxnet"}, "through PyTorch"),
    ],
)
def test_a_launch_that_cannot_work_is_refused(monkeypatch, variables, options, words):
    launch = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500"}
    for name, value in {**launch, **variables}.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(nl.OptionError, match=words):
        train(classifier(), blobs(), **options)


@pytest.mark.heavy
def test_three_ranks_under_torchrun(tmp_path):
    command = [*TORCHRUN, "--nproc-per-node=3", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    job = Job(tmp_path, *LIKE_ONE, "addresses", "diverging", "checkpointed", size=1, command=lambda _: command).finish()
    for scene in LIKE_ONE:
        assert_like_one_device(job.results(scene), getattr(rank_script, scene)())
    assert job.results("addresses") == [({"127.0.0.1"}, set(), False)] * 3
    assert [type(error) for error in job.results("diverging")] == [nl.DivergenceError] * 3
    assert_agree([net for net, _ in job.results("checkpointed")])


@pytest.fixture
def machines():
    """Two network namespaces with a cable between them, and the torchrun command for each."""
    if os.geteuid() or not shutil.which("ip"):
        pytest.skip("network namespaces need root and iproute2")
    names = [f"netlink-test-{os.getpid()}-{side}" for side in "ab"]

    def ip(words):
        subprocess.run(["ip", *words.split()], check=True)

    def command(node):
        place = ["--nnodes=2", f"--node-rank={node}", "--master-addr=10.77.0.1", "--master-port=29500"]
        return ["ip", "netns", "exec", names[node], *TORCHRUN, *place]

    try:
        for name in names:
            ip(f"netns add {name}")
        ip(f"link add cable netns {names[0]} type veth peer name cable netns {names[1]}")
        for number, name in enumerate(names, 1):
            for words in (f"address add 10.77.0.{number}/24 dev cable", "link set cable up", "link set lo up"):
                ip(f"-n {name} {words}")
        yield command, lambda state: ip(f"-n {names[1]} link set cable {state}")
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name], check=False)


@pytest.mark.heavy
def test_two_machines_train_like_one_device(machines, tmp_path):
    job = Job(tmp_path, *LIKE_ONE, "addresses", command=machines[0]).finish()
    for scene in LIKE_ONE:
        assert_like_one_device(job.results(scene), getattr(rank_script, scene)())
    assert [during for during, *_ in job.results("addresses")] == [{"10.77.0.1"}, {"10.77.0.2"}]


@pytest.mark.heavy
def test_two_machines_resume_after_a_kill(machines, tmp_path):
    assert_a_lost_rank_stops_the_other_and_the_job_resumes(tmp_path, kill, 10, "has died", command=machines[0])


@pytest.mark.heavy
def test_two_machines_resume_after_the_cable_is_pulled(machines, tmp_path):
    command, cable = machines

    def pull(_):
        cable("down")
        return lambda: cable("up")

    assert_a_lost_rank_stops_the_other_and_the_job_resumes(
        tmp_path, pull, 5 + 10, "has been silent for 5 s", command=command, NETLINK_RANK_TIMEOUT=5
    )
