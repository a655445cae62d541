"""A card that goes wrong, at the engine protocol. No wrong net is ever returned."""

import time
from importlib.util import find_spec

import numpy as np
import pytest

import netlink as nl
from netlink import resources
from netlink.devices import gpus, place, trust
from netlink.devices.machine import PyTorch
from netlink.engine import pool
from netlink.training import guards
from tests.training.problems import assert_same_arrays, blobs, classifier, line, train

pytestmark = pytest.mark.filterwarnings("error::netlink.errors.DeviceFallbackWarning")

GPU = "GPU 1 (RTX 3090)"
DOUBLE = nl.LinearLayer(1, input=1).with_arrays({"weights": [[2]], "biases": [0]})
OPTIONS = {"rounds": 3, "validation_set": 0.2}  # ten steps a round


def assert_like_the_cpu(trained, **options):
    expected = train(classifier(), blobs(), **{**OPTIONS, **options})
    for name, array in expected.arrays.items():
        np.testing.assert_allclose(trained.arrays[name], array, atol=1e-4, err_msg=name)
    for losses in ("batch_losses", "validation_losses"):
        np.testing.assert_allclose(getattr(trained.training, losses), getattr(expected.training, losses), atol=1e-4)


def on_gpu(**options):
    return train(classifier(), blobs(), **{**OPTIONS, "target_device": "GPU", **options})


def test_a_sound_card_is_tested_once_and_trains(card, driver):
    trained = on_gpu()
    assert (trained.training.device, trained.training.engine, trained.training.fallback_reason) == (GPU, "mxnet", None)
    assert_like_the_cpu(trained)
    events = card.events()
    assert (events.count("start"), events.count("test RNN"), events[-1]) == (1, 1, "free")
    nl.shutdown()
    gpus._ready.clear()
    on_gpu()
    assert "test RNN" not in card.events()
    driver("RTX 3090|8|6", version=12060)
    on_gpu()
    assert "test RNN" in card.events()


def test_a_first_call_that_fails_is_retried_in_every_worker(card):
    card.breaks("first call fails")
    assert on_gpu().training.device == GPU
    nl.shutdown()
    assert DOUBLE([3], target_device="GPU") == 6
    assert card.events().count("start") == 2


@pytest.mark.parametrize(
    ("fault", "reason", "words"),
    [
        ("zeros", "self_test_failed", "off by 100"),
        ("wrong gradients", "self_test_failed", "the gradient of"),
        ("always fails", "self_test_failed", "CUDNN_STATUS_EXECUTION_FAILED"),
        ("busy", "driver_error", "exclusive mode"),
        ("dies", "engine_crashed", "signal 6"),
        ("hangs", "engine_crashed", "no answer within 0.3 s"),
    ],
)
def test_a_card_that_fails_the_self_test_never_sees_the_net(card, monkeypatch, fault, reason, words):
    if fault == "hangs":
        monkeypatch.setattr(trust, "_SECONDS_FOR_SELF_TEST", 0.3)
    card.breaks(fault)
    with pytest.warns(nl.DeviceFallbackWarning, match=words):
        trained = on_gpu()
    assert (trained.training.device, trained.training.fallback_reason) == ("CPU", reason)
    assert_same_arrays(trained, train(classifier(), blobs(), **OPTIONS))
    assert "trainer" not in card.events()
    assert not list((resources.cache_dir() / "devices").glob("passed-*"))


def test_a_card_that_fails_gives_way_to_the_next(card, driver, monkeypatch):
    driver("Broken|8|6", "Sound|8|6", "Old|3|0")
    monkeypatch.setenv("PRETEND_BROKEN", "GPU-01010101-0101-0101-0101-010101010101")
    card.breaks("zeros")
    assert on_gpu().training.device == "GPU 2 (Sound)"
    with pytest.warns(UserWarning, match=r"(?s)leaves out.*Broken.*self_test_failed.*Old.*gpu_too_old"):
        assert on_gpu(target_device=("GPU", "All"), fallback=False).training.device == "GPU 2 (Sound)"


@pytest.mark.parametrize(
    "fault", ["dies", "zeros", "NaN", "wrong gradients", "run's zeros", "run's NaN", "run's zero arrays", "one zero"]
)
def test_a_fault_in_round_2_ends_in_the_right_net(card, fault, tmp_path, monkeypatch):
    monkeypatch.setattr(guards, "_PATIENCE_FOR_CHECKPOINTS", 0)
    card.breaks(f"{fault}@14")
    with pytest.warns(nl.DeviceFallbackWarning, match="from batch 11, in round 2, on the CPU") as caught:
        trained = on_gpu(checkpoint=tmp_path / "run")
    reason = "engine_crashed" if fault == "dies" else "self_test_failed"
    assert [each.message.reason for each in caught] == [reason]
    assert (trained.training.device, trained.training.fallback_reason) == ("CPU", reason)
    assert_like_the_cpu(trained)
    assert not list((resources.cache_dir() / "devices").glob("passed-*"))


@pytest.mark.parametrize("fault", ["wrong gradients@14", "one NaN@25"])
def test_with_no_checkpoint_the_end_is_vouched_for(card, fault):
    card.breaks(fault)
    with pytest.warns(nl.DeviceFallbackWarning):
        assert_like_the_cpu(on_gpu())


def test_without_fallback_a_fault_is_an_error_and_the_checkpoint_is_sound(card, tmp_path):
    card.breaks("wrong gradients@14")
    with pytest.raises(nl.DeviceError) as caught:
        on_gpu(checkpoint=tmp_path / "run", fallback=False)
    assert caught.value.reason == "self_test_failed"
    assert_like_the_cpu(on_gpu(checkpoint=tmp_path / "run", target_device="CPU"))


def test_a_sound_card_is_not_blamed_for_the_net(card):
    with pytest.raises(nl.DivergenceError, match="Lower learning_rate"):
        train(nl.NetChain([8, nl.LinearLayer()]), line(), 50, method="SGD", learning_rate=10, target_device="GPU")
    x = np.arange(40, dtype=np.float32)[:, None]
    fitted = train(DOUBLE, (x, 2 * x), 5, target_device="GPU")
    assert (fitted.training.device, set(fitted.training.batch_losses)) == (GPU, {0})
    # One example in two is fitted from the start, so zeros come and go while the net learns.
    x = np.float32([[0], [1]] * 8)
    options = {"rounds": 2, "batch_size": 1}
    net = nl.NetChain([nl.LinearLayer(1, biases=False, input=1), nl.DropoutLayer(0.1)])
    trained = train(net, (x, 3 * x), **options, target_device="GPU")
    assert (trained.training.device, 0 in trained.training.batch_losses) == (GPU, True)
    assert trained([1]) == pytest.approx(train(net, (x, 3 * x), **options)([1]), rel=1e-5)


def test_out_of_memory_lowers_an_automatic_batch_size(card):
    card.breaks("memory for 5")
    trained = on_gpu()
    assert (trained.training.device, trained.training.batch_size) == (GPU, 4)
    assert_like_the_cpu(trained, batch_size=4)
    x = np.arange(12)[:, None]
    np.testing.assert_array_equal(DOUBLE(x, target_device="GPU"), 2 * x)


def test_out_of_memory_says_what_would_fit(card):
    card.breaks("memory for 20")
    with pytest.raises(nl.DeviceError, match="batch_size=16, which fits") as caught:
        on_gpu(batch_size=64, fallback=False)
    assert caught.value.reason == "out_of_memory"


def test_when_nothing_fits_the_cpu_trains_with_the_first_batch_size(card):
    card.breaks("memory for 0")
    with pytest.warns(nl.DeviceFallbackWarning, match="no smaller batch fits"):
        assert_like_the_cpu(on_gpu())


@pytest.mark.parametrize("fault", ["zeros", "NaN", "dies"])
def test_a_fault_in_evaluation_gives_the_right_result_and_one_warning(card, fault):
    card.breaks(f"{fault}@-1")
    x = np.arange(1, 9)[:, None]
    with pytest.warns(nl.DeviceFallbackWarning, match="evaluating on the CPU") as caught:
        np.testing.assert_array_equal(DOUBLE(x, target_device="GPU", batch_size=2), 2 * x)
    assert len(caught) == 1


def test_a_gradient_is_guarded_too(card):
    program = DOUBLE.evaluation.compile({"Input": (1,)}).program
    assert place("GPU").gradient(program, {"Input": np.ones((1, 1))}, "Input") == 2
    card.breaks("no gradients")
    with pytest.warns(nl.DeviceFallbackWarning, match="all zeros"):
        assert place("GPU").gradient(program, {"Input": np.ones((1, 1))}, "Input") == 2


def test_true_zeros_in_evaluation_are_no_fault(card):
    assert DOUBLE([0], target_device="GPU", fallback=False) == 0


@pytest.mark.parametrize(("fault", "device"), [("slow gpu", "CPU"), ("slow cpu", GPU)])
def test_automatic_takes_the_faster(card, fault, device):
    card.breaks(fault)
    trained = on_gpu(target_device="Automatic", rounds=1)
    assert (trained.training.device, trained.training.fallback_reason) == (device, None)
    assert_like_the_cpu(trained, rounds=1)
    net = DOUBLE.with_arrays({"weights": [[3]], "biases": [0]})
    assert net([1], target_device="Automatic") == 3
    card.events()
    assert net([2], target_device="Automatic") == 6
    assert ("evaluate" in card.events()) == (device == GPU)


def test_an_idle_worker_leaves_the_card(card, monkeypatch):
    monkeypatch.setattr(pool, "_SECONDS_IDLE_ON_A_CARD", 0.3)
    DOUBLE([1], target_device="GPU")
    workers = [worker for worker in pool._pool.workers.copy() if worker.target.gpu]
    deadline = time.monotonic() + 30
    while any(worker.alive for worker in workers):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    card.events()
    assert DOUBLE([1], target_device="GPU") == 2
    assert card.events()[0] == "start"


@pytest.mark.skipif(not find_spec("torch"), reason="PyTorch is not installed")
def test_the_bridge_passes_the_same_test_and_has_the_same_guards(card, driver, monkeypatch):
    driver("H100|9|0")
    monkeypatch.setattr(gpus, "find_pytorch", lambda: PyTorch("2.9", "12.8", ("sm_90",)))
    card.breaks("zeros@35")
    trained = on_gpu()
    assert (trained.training.device, trained.training.engine) == ("GPU 1 (H100)", "torch")
    assert "test RNN" in card.events()
    assert_like_the_cpu(trained)
    with pytest.warns(nl.DeviceFallbackWarning):
        trained = on_gpu(rounds=4)
    assert (trained.training.device, trained.training.engine) == ("CPU", "mxnet")
    assert_like_the_cpu(trained, rounds=4)
