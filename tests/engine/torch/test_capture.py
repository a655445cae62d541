"""Replayed steps against plain ones: on a card, and on a stand-in for one that runs anywhere."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import netlink as nl
from netlink.engine import Program, Rows, TrainingJob, UpdateRule
from netlink.engine.torch import step as step_module
from netlink.engine.torch import trainer as trainer_module
from netlink.engine.torch.cuda import Card, CardRandomness
from netlink.engine.torch.host import Host
from netlink.engine.torch.model import Model
from netlink.engine.torch.trainer import TorchTrainer
from netlink.graph import GraphBuilder
from tests.engine.torch.graphs import STEADY, assert_same_state, batches, examples, random_job

aten = torch.ops.aten
SIZES = [8, 8, 8, 8, 8, 3] * 4


class Recording(TorchDispatchMode):
    """What a CUDA graph is: a list of kernels with their memory and their numbers fixed, and no Python."""

    def __init__(self, action):
        super().__init__()
        self.kernels, self.overwritten = [], []
        with torch.random.fork_rng([]), self:
            action()
        for tensor, before in reversed(self.overwritten):  # a capture runs nothing
            tensor.copy_(before)

    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        packet = kernel.overloadpacket
        assert packet not in (aten._local_scalar_dense, aten.nonzero, aten.equal), "a step waits for the card"
        assert packet is not aten.lift_fresh, "a step copies from the host"
        arguments = tree_map_only(torch.Tensor, torch.detach, (args, kwargs or {}))
        inputs = [leaf for leaf in tree_leaves(arguments) if isinstance(leaf, torch.Tensor)]
        is_view = kernel.is_view or torch.Tag.inplace_view in kernel.tags or packet is aten._unsafe_view
        if not is_view and (kernel._schema.is_mutable or packet is aten.native_batch_norm):
            self.overwritten += [(tensor, tensor.clone()) for tensor in inputs if 0 not in tensor.stride()]
        result = kernel(*args, **(kwargs or {}))
        if not is_view:
            outputs = tree_map_only(torch.Tensor, torch.detach, tree_leaves(result))
            self.kernels.append((kernel, *arguments, outputs))
        return result

    def __call__(self):
        for kernel, args, kwargs, outputs in self.kernels:
            for output, result in zip(outputs, tree_leaves(kernel(*args, **kwargs)), strict=True):
                if output is not None:
                    output.copy_(result)


class GeneratorRandomness(CardRandomness):
    def __init__(self, seed):
        self._seed = seed

    def seek(self, step):
        torch.manual_seed(self._seed * 1000 + step)


class StandIn(Host):
    has_bfloat16 = True
    update_pieces = Card.update_pieces

    def randomness(self, seed):
        return GeneratorRandomness(seed)

    def recorder(self):
        return Recording


@pytest.fixture(params=[StandIn, pytest.param(Card, marks=pytest.mark.gpu)])
def host(request):
    """Counts its replays."""
    host = request.param()
    make_recorder, host.replays = host.recorder, 0

    def counted(replay):
        host.replays += 1
        replay()

    def recorder():
        record = make_recorder()
        return lambda action: (lambda replay: lambda: counted(replay))(record(action))

    host.recorder = recorder
    return host


def plain(host):
    copy = type(host)()
    copy.recorder = Host().recorder
    return copy


def train(host, job, *, streamed=False, calls=1, sizes=SIZES):
    trainer, data, (rows, rates) = TorchTrainer(host, job), examples(), batches(sizes)
    trainer.hold(data)
    losses = []
    for steps in np.array_split(np.arange(len(sizes)), calls):
        part = Rows(rows.order, rows.bounds[steps[0] : steps[-1] + 2])
        feeds = [{name: column[each] for name, column in data.items()} for each in part]
        losses += list(trainer.run(feeds if streamed else part, int(steps[0]), rates[steps]))
    return losses, trainer.state()


def assert_same_run(actual, expected, tolerance=1e-4):
    np.testing.assert_allclose(actual[0], expected[0], rtol=tolerance)
    assert_same_state(actual[1], expected[1], tolerance)


@pytest.mark.parametrize("streamed", [False, True], ids=["held", "streamed"])
@pytest.mark.parametrize("seed", range(4, 8))
def test_replays_follow_the_schedule_the_rows_and_the_short_batch(host, seed, streamed):
    job = random_job(seed, blocks=STEADY)
    assert_same_run(train(host, job, streamed=streamed), train(Host(), job))
    assert host.replays == len(SIZES) - 4  # each of the two shapes starts with two plain steps


def test_64_bits_are_replayed_too(host):
    job = random_job(4, "Real64", STEADY)
    assert_same_run(train(host, job), train(Host(), job), 1e-9)
    assert host.replays


def test_random_numbers_depend_on_the_seed_and_the_step_alone(host):
    job = random_job(1, blocks=["dropout", "convolution", "noise", "dropout", "dropout"])
    replayed = train(host, job, calls=5)
    assert_same_run(replayed, train(plain(host), job))
    assert np.abs(np.subtract(replayed[0], train(host, replace(job, seed=2))[0])).min() > 0
    still = TorchTrainer(host, job)
    assert len(set(still.run([examples()] * 8, 0, np.zeros(8)))) == 8


def test_runs_longer_than_a_page_and_more_shapes_than_are_kept(host, monkeypatch):
    job, sizes = random_job(0, blocks=["activation"]), [*[4] * 11, *[2] * 4, *[3] * 4, *[4] * 4]
    expected = train(Host(), job, sizes=sizes)
    monkeypatch.setattr(step_module, "_PAGE_STEPS", 4)
    monkeypatch.setattr(trainer_module, "_KEPT_STEPS", 2)
    assert_same_run(train(host, job, sizes=sizes), expected)
    assert host.replays == len(sizes) - 8


def test_new_examples_reach_a_step_that_was_captured(host):
    job, (rows, rates) = random_job(0, blocks=["activation"]), batches([8] * 4)
    trainer, losses = TorchTrainer(host, job), []
    for data in (examples(), {**examples(), "labels": examples()["labels"][::-1]}, examples()):
        trainer.hold(data)
        losses.append(trainer.run(rows, 0, 0 * rates))
    np.testing.assert_allclose(losses[2], losses[0], rtol=1e-5)
    assert np.abs(losses[1] - losses[0]).min() > 1e-4


def test_mixed_precision_is_near_and_keeps_32_bit_arrays(host):
    exact, mixed = (random_job(1, precision, STEADY) for precision in ("Real32", "Mixed"))
    (losses, state), expected = train(host, mixed), train(Host(), exact)
    assert_same_run((losses, state), expected, 0.05)
    assert np.abs(np.subtract(losses, expected[0])).max() > 1e-5
    (output,) = Model(host, mixed.program).evaluate(examples())
    assert output.dtype == np.float32


def test_a_step_that_waits_for_the_card_is_not_captured(host):
    builder = GraphBuilder()
    loss = builder.op("prod", builder.op("broadcast_add", builder.variable("x"), builder.variable("w")), axis=1)
    program = Program(builder.build({"loss": loss}), {"w": np.ones((1, 2), np.float32)})
    trainer = TorchTrainer(host, TrainingJob(program, UpdateRule("sgd"), {"w": 1}, 0))
    losses = trainer.run([{"x": np.zeros((2, 2))}] * 4, 0, np.full(4, 0.5))
    assert losses.tolist() == [1, 1 / 4, 1 / 16, 1 / 64]
    assert host.replays == 0


def test_layers_for_sequences_can_be_captured(host):
    body = [nl.EmbeddingLayer(4), nl.NetBidirectionalOperator(nl.GatedRecurrentLayer(2)), nl.NormalizationLayer(-1)]
    head = [nl.SelfAttentionLayer(2, mask="Causal"), nl.LongShortTermMemoryLayer(3), nl.SequenceLastLayer()]
    net = nl.NetInitialize(
        nl.NetChain([*body, *head, nl.AggregationLayer("Max", axes=0)], input=nl.NetEncoder.characters("abc"))
    )
    trace = net.trace(training=True)
    job = TrainingJob(
        Program(trace.graph(trace.outputs[()]), net.arrays), UpdateRule("sgd"), dict.fromkeys(net.arrays, 1), 0
    )
    random = np.random.default_rng(0)
    feeds = [{"Input": random.integers(0, 3, (3, 6)), "Input:lengths": random.integers(1, 7, 3)} for _ in range(5)]
    replayed, expected = (TorchTrainer(each, job).run(feeds, 0, np.full(5, 0.1)) for each in (host, Host()))
    np.testing.assert_allclose(replayed, expected, atol=1e-5)
    assert host.replays == 3


@pytest.mark.parametrize("dtype", ["bool", "uint16", "uint64", ">f4", "float16", "longdouble"])
def test_examples_of_any_real_dtype_are_held(host, dtype):
    job, (rows, rates) = random_job(0, blocks=["activation"]), batches([8] * 3)
    data = {name: (column % 2).astype(dtype) for name, column in examples().items()}
    losses = []
    for held in (data, {name: column.astype(np.float32) for name, column in data.items()}):
        trainer = TorchTrainer(host, job)
        trainer.hold(held)
        losses.append(trainer.run(rows, 0, rates))
    np.testing.assert_allclose(*losses, rtol=1e-5)


@pytest.mark.gpu
def test_products_on_the_card_have_all_24_bits():
    builder = GraphBuilder()
    inputs = builder.variable("x"), builder.variable("w")
    y = builder.op("Convolution", *inputs, kernel=(3, 3), num_filter=64, no_bias=True)
    program = Program(builder.build({"y": y}), {"w": np.full((64, 64, 3, 3), 1 + 2**-13, np.float32)})
    (result,) = Model(Card(), program).evaluate({"x": np.ones((32, 64, 16, 16), np.float32)})
    np.testing.assert_allclose(result, 576 * (1 + 2**-13), rtol=3e-5)


@pytest.mark.gpu
def test_running_out_of_memory_says_so():
    builder = GraphBuilder()
    program = Program(builder.build({"y": builder.op("tile", builder.variable("x"), reps=(1 << 20, 1 << 20))}), {})
    with pytest.raises(nl.EngineError, match="out of memory"):
        Model(Card(), program).evaluate({"x": np.ones((1, 1), np.float32)})


@pytest.mark.gpu
def test_a_net_trains_on_the_card_as_on_the_cpu():
    data = examples()["pixels"] / 255, examples()["labels"]
    net = nl.NetChain([nl.ConvolutionLayer(4, 3), nl.Tanh, nl.BatchNormalizationLayer(), 3, nl.SoftmaxLayer()])
    options = {"engine": "torch", "max_training_rounds": 5, "batch_size": 16, "fallback": False}
    on_card, on_cpu = (nl.NetTrain(net, data, target_device=device, **options) for device in ("GPU", "CPU"))
    np.testing.assert_allclose(on_card.training.round_losses, on_cpu.training.round_losses, rtol=1e-3)
