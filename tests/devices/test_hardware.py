"""On a real card: `pytest -m gpu`. It fetches the card's paclets, and fails where no GPU is usable."""

import json
import subprocess
import sys

import numpy as np
import pytest

import netlink as nl
from netlink.devices import place, trust
from netlink.devices.choice import judge
from netlink.devices.exercises import EXERCISES
from netlink.devices.gpus import this_machine
from netlink.engine import Target, pool
from tests.devices.workloads import (
    WORKLOADS,
    assert_cards_train_like_the_cpu,
    assert_each_card_draws_and_the_first_normalizes,
    assert_trains_like_the_cpu,
)
from tests.training.launching import Job, listeners
from tests.training.problems import blobs, classifier, line, train

pytestmark = [pytest.mark.gpu, pytest.mark.timeout(3600)]


@pytest.fixture(params=["mxnet", "torch"])
def gpu(request):
    """The options for the first card that this engine serves."""
    machine = this_machine()
    place("GPU", fallback=False)
    if not any(isinstance(judge(machine, each, request.param), Target) for each in machine.driver.gpus):
        pytest.skip(f"{request.param} serves no card here")
    yield {"target_device": "GPU", "engine": request.param, "fallback": False}
    nl.shutdown()


@pytest.fixture
def two_gpus(gpu):
    machine = this_machine()
    served = [each.number for each in machine.driver.gpus if isinstance(judge(machine, each, gpu["engine"]), Target)]
    if len(served) < 2:
        pytest.skip(f"{gpu['engine']} serves only one card here")
    return {**gpu, "target_device": ("GPU", served[:2])}


def test_two_cards_train_like_the_cpu_and_listen_on_loopback_alone(two_gpus):
    assert_cards_train_like_the_cpu(tolerance=1e-3, **two_gpus)
    assert_each_card_draws_and_the_first_normalizes(**two_gpus)
    pids = [each.pid for worker in pool._pool.workers for each in (worker, *getattr(worker, "_others", ()))]
    assert listeners(pids) <= {"127.0.0.1", "[::1]"}


def test_two_cards_in_mixed_precision(two_gpus):
    net, data, _ = WORKLOADS["8-bit images"]
    exact, mixed = (train(net, data, 3, working_precision=each, **two_gpus).training for each in ("Real32", "Mixed"))
    np.testing.assert_allclose(mixed.round_losses, exact.round_losses, rtol=0.05)


def test_two_ranks_on_two_cards_train_like_the_cpu(two_gpus, tmp_path):
    if two_gpus["engine"] != "torch":
        pytest.skip("ranks train through the bridge")
    first, second = Job(tmp_path, "demanding_a_gpu", LOCAL_WORLD_SIZE=2).finish().results("demanding_a_gpu")
    assert (first.training.device.number, second.training.device.number) == (1, 2)
    for name, array in train(classifier(), blobs()).arrays.items():
        np.testing.assert_allclose(second.arrays[name], array, atol=1e-3, err_msg=name)


def test_the_doctor_agrees_with_nvidia_smi():
    done = subprocess.run([sys.executable, "-m", "netlink", "doctor", "--json"], capture_output=True, check=True)
    listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=True).stdout
    assert json.loads(done.stdout)["gpus"]
    assert all(each.handle in listed for each in this_machine().driver.gpus)


def test_the_self_test(gpu):
    with trust.proven_worker(place(**gpu).cards[0], EXERCISES) as worker:
        assert worker.proven == set(EXERCISES)
        assert "driver" in {library.origin for library in worker.record_libraries()}


@pytest.mark.parametrize("name", WORKLOADS)
def test_each_workload_trains_like_the_cpu(gpu, name):
    assert_trains_like_the_cpu(*WORKLOADS[name], tolerance=1e-3, engine=gpu["engine"])


def test_streamed_batches_give_the_same_net(gpu, monkeypatch):
    monkeypatch.setattr("netlink.data.dataset.Dataset.example_bytes", 1 << 40)
    assert_trains_like_the_cpu(*WORKLOADS["8-bit images"], tolerance=1e-3, engine=gpu["engine"])


@pytest.mark.parametrize("name", ["adam", "8-bit images", "sequences"])
def test_mixed_precision_follows_real32(gpu, name):
    net, data, _ = WORKLOADS[name]
    exact, mixed = (train(net, data, 3, working_precision=each, **gpu).training for each in ("Real32", "Mixed"))
    np.testing.assert_allclose(mixed.round_losses, exact.round_losses, rtol=0.05)


def test_a_run_with_dropout_resumes_from_its_checkpoint(gpu, tmp_path):
    net = classifier(nl.DropoutLayer())
    train(net, blobs(), 2, checkpoint=tmp_path, **gpu)
    resumed, whole = train(net, blobs(), 4, checkpoint=tmp_path, **gpu), train(net, blobs(), 4, **gpu)
    np.testing.assert_allclose(resumed.training.batch_losses, whole.training.batch_losses, atol=1e-4)


def test_divergence_is_not_blamed_on_the_card(gpu):
    with pytest.raises(nl.DivergenceError):
        train(nl.NetChain([8, nl.LinearLayer()]), line(), 50, method="SGD", learning_rate=10, **gpu)


def test_out_of_memory_says_what_fits(gpu):
    # Each layer keeps 2 GiB for the backward pass at this batch size, and there are more than the card has room for.
    depth = place(**gpu).cards[0].gpu.memory // (2 << 30) + 1
    layers = [[nl.ConvolutionLayer(32, 1), nl.Tanh] for _ in range(depth)]
    net = nl.NetChain([*layers, nl.AggregationLayer("Mean", (1, 2)), nl.LinearLayer()])
    data = (np.ones((256, 1, 256, 256), np.uint8), np.ones(256))
    with pytest.raises(nl.DeviceError, match="which fits") as caught:
        train(net, data, 1, batch_size=256, **gpu)
    assert caught.value.reason == "out_of_memory"


def test_automatic_picks_the_card_for_a_large_net(gpu):
    place(**gpu)
    net = nl.NetChain(
        [*([nl.ConvolutionLayer(128, 3), nl.Ramp] for _ in range(6)), nl.FlattenLayer(), nl.LinearLayer()]
    )
    data = (np.random.default_rng(0).normal(size=(512, 3, 48, 48)), np.ones(512))
    assert train(net, data, 1, **{**gpu, "target_device": "Automatic"}).training.device.number
