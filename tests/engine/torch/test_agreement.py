"""The engines against each other, on seeded random graphs."""

from dataclasses import replace

import numpy as np
import pytest

import netlink as nl
from netlink import engine
from netlink.engine import Rows, Target
from tests.engine.torch.graphs import STEADY, assert_same_state, batches, examples, random_job

MXNET, TORCH = Target(), Target("torch", None)
SIZES = [8, 8, 8, 8, 3] * 2


def train(target, job, start=0, stop=10):
    rows, rates = batches(SIZES)
    with engine.lease(target) as worker:
        trainer = worker.create("trainer", job)
        worker.call(trainer, "hold", examples())
        losses = worker.call(trainer, "run", Rows(rows.order, rows.bounds[start : stop + 1]), start, rates[start:stop])
        state = worker.call(trainer, "state")
        worker.release(trainer)
    return losses, state


@pytest.mark.parametrize(("precision", "tolerance"), [("Real32", 1e-4), ("Real64", 1e-6)])
@pytest.mark.parametrize("seed", range(24))
def test_outputs_gradients_and_ten_steps(seed, precision, tolerance):
    job, feed = random_job(seed, precision), examples()
    close = {"rtol": tolerance, "atol": tolerance}
    if not any(node.op == "_random_uniform_like" for node in job.program.graph.nodes):
        np.testing.assert_allclose(*(engine.evaluate(target, job.program, feed) for target in (TORCH, MXNET)), **close)

    wanted = [*job.multipliers, "pixels"]
    ours, theirs = (engine.ask(target, "gradients", job.program, feed, wanted) for target in (TORCH, MXNET))
    np.testing.assert_allclose(ours[0], theirs[0], **close)
    for name in wanted:
        np.testing.assert_allclose(ours[1][name], theirs[1][name], err_msg=name, **close)

    (losses, state), (expected_losses, expected) = train(TORCH, job), train(MXNET, job)
    np.testing.assert_allclose(losses, expected_losses, **close)
    assert_same_state(state, expected, tolerance)
    assert any(np.abs(state.arrays[name] - job.program.arrays[name]).max() > 1e-3 for name in job.multipliers)


@pytest.mark.parametrize(("first", "second"), [(MXNET, TORCH), (TORCH, MXNET)], ids=["to torch", "to mxnet"])
@pytest.mark.parametrize("seed", range(4, 8))
def test_a_state_continues_on_the_other_engine(seed, first, second):
    job = random_job(seed, blocks=[*STEADY, "dropout"])
    _, halfway = train(first, job, 0, 4)
    program = replace(job.program, arrays={**job.program.arrays, **halfway.arrays})
    _, continued = train(second, replace(job, program=program, moments=halfway.moments), 4)
    assert_same_state(continued, train(first, job)[1], 1e-4)


@pytest.mark.parametrize(("first", "second"), [("mxnet", "torch"), ("torch", "mxnet")])
def test_a_checkpoint_continues_on_the_other_engine(tmp_path, first, second):
    data = examples()["pixels"] / 255, examples()["labels"]
    layers = [nl.ConvolutionLayer(3, 2), nl.Tanh, nl.BatchNormalizationLayer(), nl.DropoutLayer(0.2)]
    net = nl.NetChain([*layers, 3, nl.SoftmaxLayer()])
    options = {"batch_size": 16, "learning_rate": 0.01, "learning_rate_schedule": lambda progress: 1, "progress": False}
    nl.NetTrain(net, data, max_training_rounds=2, engine=first, checkpoint=tmp_path, **options)
    resumed = nl.NetTrain(net, data, max_training_rounds=4, engine=second, checkpoint=tmp_path, **options)
    alone = nl.NetTrain(net, data, max_training_rounds=4, engine=first, **options)
    assert resumed.training.engine == second
    assert list(resumed.training.round_losses[:2]) == list(alone.training.round_losses[:2])
    for name, array in alone.arrays.items():
        np.testing.assert_allclose(resumed.arrays[name], array, atol=1e-4)
