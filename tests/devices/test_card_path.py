"""MXNet's GPU path, with its threaded engine, in the CPU's context. Only the kernels differ from a card's."""

from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest

import netlink as nl
from netlink.devices import selftest
from netlink.engine import Program, Target, TrainingJob, UpdateRule, ask, lease
from netlink.engine.mxnet.card_graph import card_graph
from netlink.graph import GraphBuilder
from tests.devices.workloads import WORKLOADS, assert_trains_like_the_cpu
from tests.training.problems import blobs, classifier


@pytest.mark.parametrize("free_memory", [1 << 30, 0], ids=["held", "streamed"])
def test_each_workload_trains_like_the_cpu(card, monkeypatch, free_memory):
    monkeypatch.setenv("PRETEND_FREE_MEMORY", str(free_memory))
    for name, workload in {**WORKLOADS, "dropout": (classifier(nl.DropoutLayer()), blobs(), {})}.items():
        assert_trains_like_the_cpu(*workload)
        forms = {event.split()[0] for event in card.events()} & {"rows", "feeds"}
        assert forms == {"rows" if free_memory and name != "sequences" else "feeds"}, name


def through_16_bits(x, precision, card):
    """Take 3 steps of SGD on a loss of x w, whose gradient passes through float16 on its way to w = 0."""
    builder = GraphBuilder()
    weight = builder.op("Cast", builder.op("Cast", builder.variable("w"), dtype="float16"), dtype="float32")
    graph = builder.build({"Loss": builder.op("broadcast_mul", builder.variable("x"), weight)})
    rule = UpdateRule("sgd", momentum=0.5, gradient_clipping=1000)
    job = TrainingJob(Program(graph, {"w": np.zeros(1, np.float32)}, precision), rule, {"w": 1}, 1)
    with lease(Target(gpu=card)) as worker:
        trainer = worker.create("trainer", job)
        losses = worker.call(trainer, "run", [{"x": np.float32([x])}] * 3, 0, np.full(3, 1 / x))
        return losses, worker.call(trainer, "arrays")["w"].item()


def test_loss_scaling_saves_small_gradients_and_backs_off_from_large_ones(card):
    assert through_16_bits(1e-8, "Real32", "0")[1] == 0
    for x in (1e-8, 1, 500):
        losses, weight = through_16_bits(x, "Mixed", "0")
        assert weight == pytest.approx(-4.25, rel=2e-3)
        np.testing.assert_allclose(losses / x, [0, -1, -2.5], rtol=2e-3)
    assert np.isnan(through_16_bits(1e6, "Mixed", "0")[0][-1])  # no scale helps, and clipping must not hide that


@pytest.mark.skipif(not find_spec("torch"), reason="PyTorch is not installed")
@pytest.mark.parametrize("name", ["linear", "convolution, pooling and normalization"])
def test_the_mixed_graph_has_16_bit_products_and_nearly_the_same_gradients(name):
    """MXNet has no 16-bit products on the CPU, so the bridge runs the graph."""
    case = selftest._case(name)
    program = case.job.program
    mixed = card_graph(replace(program, precision="Mixed"))
    products = [node for node in mixed.nodes if node.op in ("FullyConnected", "Convolution")]
    assert {mixed.nodes[value.node].get("dtype") for node in products for value in node.inputs} == {"float16"}
    assert all(node.get("cudnn_off") for node in mixed.nodes if node.op == "BatchNorm")
    exact, rounded = (
        ask(Target("torch", None), "gradients", replace(program, graph=graph), case.examples, ["w1", "w2"])[1]
        for graph in (program.graph, mixed)
    )
    for array, gradient in exact.items():
        assert 1e-5 < np.abs(rounded[array] - gradient).max() / np.abs(gradient).max() < 2e-2
