import numpy as np
import pytest

import netlink as nl
from netlink.engine import Target, Worker
from netlink.nets import batching, evaluation

X = np.random.default_rng(0).normal(size=(203, 4)).astype(np.float32)


@pytest.fixture
def crossings(monkeypatch):
    """The sizes of the batches in each request."""
    sent, evaluate = [], Worker.evaluate

    def noting(worker, program, feed):
        sent.append([len(each["Input"]) for each in ([feed] if isinstance(feed, dict) else feed)])
        return evaluate(worker, program, feed)

    monkeypatch.setattr(Worker, "evaluate", noting)
    return sent


def test_whole_batches_cross_to_the_worker_together(engine, crossings):
    np.testing.assert_array_equal(nl.Ramp.changed(input=4)(X, batch_size=64), np.maximum(X, 0))
    assert crossings == [[64, 64, 64], [12]]


@pytest.mark.parametrize("seconds", [0, 1000])
def test_wide_results_limit_what_crosses_at_once(monkeypatch, crossings, seconds):
    monkeypatch.setattr(batching, "_BYTES_PER_CROSSING", 400_000)
    monkeypatch.setattr(evaluation, "_SECONDS_WORTH_A_THREAD", seconds)
    net = nl.NetInitialize(nl.LinearLayer(1000, input=4))
    np.testing.assert_allclose(net(X, batch_size=32), X @ net["weights"].T, atol=1e-5)
    assert crossings == [[32] * 3, [32] * 3, [12]]


@pytest.mark.parametrize(("gpu", "head", "size"), [(None, [], 2), ("a card", [], 8), (None, [nl.LinearLayer(9)], 16)])
def test_large_activations_make_batches_small_and_many_weights_large(monkeypatch, gpu, head, size):
    monkeypatch.setenv("NETLINK_THREADS", "1")
    net = nl.NetChain([nl.Ramp, *head], input=1 << 21)
    dataset, _ = net.evaluation.encode(np.zeros((2, 1 << 21), np.uint8))
    assert next(batching.batches(dataset, net.traced, Target(gpu=gpu), None)).size == size


@pytest.mark.parametrize(("count", "sent"), [(9_001, [[10_240]]), (140_001, [[65_536] * 2, [10_240]])])
@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray, lambda x: x[::-1].astype(">f8")])
def test_narrow_examples_go_in_long_batches_and_come_back_in_order(crossings, count, sent, layout):
    x = layout(np.random.default_rng(0).normal(size=(count, 2)).astype(np.float32))
    net = nl.NetInitialize(nl.LinearLayer(2, input=2))
    np.testing.assert_allclose(net(x), x @ net["weights"].T, atol=1e-5)
    assert crossings == sent
