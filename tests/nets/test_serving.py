import os
import subprocess
import sys
import threading

import numpy as np
import pytest

import netlink as nl
from netlink.engine import Worker

X = np.random.default_rng(0).normal(size=(64, 4)).astype(np.float32)


@pytest.fixture
def net():
    return nl.NetInitialize(nl.NetChain([3, nl.SoftmaxLayer()], input=4, output=nl.NetDecoder.classes([0, 1, 2])))


@pytest.fixture
def requests(monkeypatch):
    """The worker and the method of each request, as it is sent."""
    sent, send = [], Worker.send

    def noting(worker, handle, method, *arguments):
        sent.append((worker.pid, method, arguments))
        send(worker, handle, method, *arguments)

    nl.shutdown()
    monkeypatch.setattr(Worker, "send", noting)
    yield sent
    nl.shutdown()


def test_after_prepare_a_call_is_one_request_of_a_shape_that_is_bound(net, requests):
    assert net.prepare(batch_size=16) is net
    bound = {arguments[0]["Input"].shape for _, method, arguments in requests if method == "evaluate"}
    (pid,) = {pid for pid, _, _ in requests}
    requests.clear()
    net(X[0]), net(X[:16], batch_size=16)
    assert [request[:2] for request in requests] == [(pid, "evaluate")] * 2
    assert {arguments[0]["Input"].shape for _, _, arguments in requests} == bound


@pytest.mark.parametrize(
    ("layers", "declared", "example"),
    [
        ([2], nl.NetEncoder.image(4), np.zeros((9, 9, 3), np.uint8)),
        ([nl.EmbeddingLayer(2, 5), nl.SequenceLastLayer()], "Varying", [1, 2, 3]),
        ([nl.Ramp], "Real", 3),
    ],
)
def test_prepare_needs_no_example(layers, declared, example, engine):
    net = nl.NetInitialize(nl.NetChain(layers, input=declared))
    assert net.prepare()(example).shape == net.output_shapes["Output"]


def test_prepare_says_what_is_missing(net):
    with pytest.raises(nl.ShapeError, match="pass an example"):
        nl.NetChain([nl.Ramp]).prepare()
    assert nl.NetChain([nl.Ramp]).prepare([1, -1])([-2, 2]).tolist() == [0, 2]
    with pytest.raises(nl.OptionError, match="not initialized"):
        nl.LinearLayer(2, input=3).prepare()
    with pytest.raises(nl.OptionError, match="'target_device'"):
        net.prepare(targetdevice="CPU")


def test_an_evaluation_neither_waits_for_a_training_nor_loses_its_worker_to_it(net, requests):
    expected = net.prepare()(X[0])
    (pid,) = {pid for pid, _, _ in requests}
    training, served = threading.Event(), threading.Event()

    def hold_the_trainer(report):
        training.set()
        served.wait(60)

    options = {"max_training_rounds": 1, "progress_function": hold_the_trainer, "progress": False}
    thread = threading.Thread(target=nl.NetTrain, args=(net, (X, np.arange(64) % 3)), kwargs=options)
    thread.start()
    try:
        assert training.wait(60)
        requests.clear()
        assert net(X[0]) == expected
        assert thread.is_alive()
        assert [request[:2] for request in requests] == [(pid, "evaluate")]
    finally:
        served.set()
        thread.join()


@pytest.mark.skipif(sys.platform == "win32", reason="signal 0 does not probe a process there")
def test_shutdown_ends_the_workers_and_a_later_call_starts_one(net, requests):
    before = net.prepare()(X)
    (pid,) = {pid for pid, _, _ in requests}
    nl.shutdown()
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)
    nl.shutdown()
    assert net(X).tolist() == before.tolist()


def test_a_thread_serves_large_batches_after_the_main_one_has_ended():
    code = """
import threading, netlink as nl, netlink.nets.evaluation
nl.nets.evaluation._SECONDS_WORTH_A_THREAD = 0
net = nl.Ramp.changed(input=1).prepare()
def serve():
    threading.main_thread().join()
    print(net([[1], [-2], [3]], batch_size=2).sum())
threading.Thread(target=serve).start()
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout == "4.0\n", done.stderr
