"""Several cards of one machine: MXNet's kvstore over CPU contexts, and the bridge's workers over gloo."""

import os
import signal
from importlib.util import find_spec

import numpy as np
import pytest

import netlink as nl
from netlink.devices.machine import PyTorch
from netlink.engine import pool
from tests.devices.workloads import assert_cards_train_like_the_cpu, assert_each_card_draws_and_the_first_normalizes
from tests.training.launching import Job, listeners
from tests.training.problems import blobs, classifier, train

ALL = {"target_device": ("GPU", "All"), "fallback": False}
needs_torch = pytest.mark.skipif(not find_spec("torch"), reason="PyTorch is not installed")


@pytest.fixture
def cards(card, driver, monkeypatch):
    driver("A|8|6", "B|8|6")
    monkeypatch.setattr("netlink.devices.gpus.find_pytorch", lambda: PyTorch("2.13", "12.4", ("sm_86",)))
    return card


@pytest.mark.parametrize(("count", "free_memory"), [(2, 1 << 30), (3, 0)], ids=["two, held", "three, streamed"])
def test_mxnet_contexts_train_like_one_device(cards, driver, monkeypatch, count, free_memory):
    driver(*["A|8|6", "B|8|6", "C|8|6"][:count])
    monkeypatch.setenv("PRETEND_FREE_MEMORY", str(free_memory))
    assert_cards_train_like_the_cpu(**ALL)
    assert train(classifier(), blobs(), target_device=("GPU", [2, 1])).training.device == "GPU 2 (B), GPU 1 (A)"


def test_mxnet_contexts_with_dropout_statistics_and_loss_scaling(cards):
    assert_each_card_draws_and_the_first_normalizes(**ALL)
    mixed, exact = train(classifier(), blobs(), working_precision="Mixed", **ALL), train(classifier(), blobs())
    np.testing.assert_allclose(mixed.training.batch_losses, exact.training.batch_losses, atol=1e-5)


@needs_torch
def test_the_bridges_workers_train_like_one_device_on_loopback_until_one_dies(cards):
    assert_cards_train_like_the_cpu(**ALL, engine="torch")
    assert_each_card_draws_and_the_first_normalizes(**ALL, engine="torch")
    (crew,) = (worker for worker in pool._pool.workers if len(worker.target.cards) == 2)
    pids = [crew.pid, crew._others[0].pid]
    assert listeners(pids) == {"127.0.0.1"}

    def kill(report):
        if report.round == 2 and crew.alive:
            os.kill(pids[1], signal.SIGKILL)

    with pytest.warns(nl.DeviceFallbackWarning, match="signal 9"):
        trained = train(classifier(), blobs(), 4, target_device=("GPU", "All"), engine="torch", progress_function=kill)
    assert (trained.training.device, crew.alive) == ("CPU", False)
    np.testing.assert_allclose(
        trained.training.round_losses, train(classifier(), blobs(), 4).training.round_losses, 1e-4
    )


@needs_torch
def test_each_rank_takes_its_own_card_and_none_falls_back_alone(cards, tmp_path):
    faults = {"PRETEND_FAULT": "wrong gradients@40", "PRETEND_BROKEN": "GPU-02020202-0202-0202-0202-020202020202"}
    job = Job(tmp_path, "on_pretend_cards", "with_one_card_too_few", "with_a_card_that_breaks", **faults).finish()
    assert [net.training.device for net in job.results("on_pretend_cards")] == ["GPU 1 (A)", "GPU 2 (B)"]
    for trained, (warning,) in job.results("with_one_card_too_few"):
        assert (trained.training.device, trained.training.ranks) == ("CPU", 2)
        assert "on rank 1, no GPU is left" in str(warning)
    told, own = job.results("with_a_card_that_breaks")
    assert own.reason == "self_test_failed"
    assert "Rank 0 of 2 stops, because rank 1 failed" in str(told)
    assert "GPU 2 (B) computes wrongly" in str(told)


def test_a_checkpoint_moves_between_one_device_and_several(cards, tmp_path):
    train(classifier(), blobs(), 1, checkpoint=tmp_path)
    train(classifier(), blobs(), 2, checkpoint=tmp_path, **ALL)
    resumed, whole = train(classifier(), blobs(), 3, checkpoint=tmp_path), train(classifier(), blobs(), 3)
    np.testing.assert_allclose(resumed.training.batch_losses, whole.training.batch_losses, atol=1e-5)


def test_a_faulty_link_between_sound_cards_is_found(cards):
    cards.breaks("bad link")
    with pytest.raises(nl.DeviceError, match=r"GPU 1 \(A\), GPU 2 \(B\) computes wrongly"):
        train(classifier(), blobs(), **ALL)
    assert train(classifier(), blobs(), target_device="GPU", fallback=False).training.device == "GPU 1 (A)"


def test_the_guards_hold_on_several_cards(cards):
    cards.breaks("memory for 10")
    results = train(classifier(), blobs(), **ALL).training
    assert (results.batch_size, bool(results.device.others)) == (8, True)
    cards.breaks("run's zeros@5")
    with pytest.raises(nl.DeviceError, match="loss of 0"):
        train(classifier(nl.BatchNormalizationLayer()), blobs(), batch_size=32, **ALL)


def test_a_listed_card_that_is_unusable_follows_fallback(cards, driver):
    driver("A|8|6", "Old|3|0")
    with pytest.warns(nl.DeviceFallbackWarning, match="Old"):
        assert train(classifier(), blobs(), target_device=("GPU", [1, 2])).training.device == "CPU"
    with pytest.raises(nl.DeviceError, match="Old"):
        train(classifier(), blobs(), target_device=("GPU", [1, 2]), fallback=False)


def test_cards_without_work_are_mentioned(cards):
    with pytest.warns(UserWarning, match="Only 1 of 2 devices.*batch_size of 16"):
        train(classifier(nl.BatchNormalizationLayer()), blobs(), batch_size=12, **ALL)
