import gzip
import os
import pickle
import signal
import threading
import time

import numpy as np
import pytest

import netlink as nl
from tests.training.problems import assert_same_arrays, blobs, classifier, cross_entropy, line, train

pytestmark = pytest.mark.usefixtures("engine")


@pytest.mark.parametrize("method", ["ADAM", "SGD", "RMSProp", "SignSGD"])
def test_each_method_learns(method):
    trained = train(classifier(), blobs(), 30, method=method)
    assert nl.NetMeasurements(trained, blobs(seed=1), "Accuracy") > 0.85


def reference_steps(method, weights, gradient_of, rate, steps):
    mean = spread = 0
    for step in range(1, steps + 1):
        bound = method.gradient_clipping or np.inf
        gradient = gradient_of(weights).clip(-bound, bound) + method.l2 * weights
        if isinstance(method, nl.Adam):
            mean = method.beta1 * mean + (1 - method.beta1) * gradient
            spread = method.beta2 * spread + (1 - method.beta2) * gradient**2
            move = mean / (1 - method.beta1**step) / (np.sqrt(spread / (1 - method.beta2**step)) + method.epsilon)
        elif isinstance(method, nl.RMSProp):
            spread = method.beta * spread + (1 - method.beta) * gradient**2
            move = gradient / np.sqrt(spread + method.epsilon)
        else:
            mean = method.momentum * mean + gradient
            move = np.sign(mean) if isinstance(method, nl.SignSGD) else mean
        bound = method.weight_clipping or np.inf
        weights = (weights - rate * move).clip(-bound, bound)
    return weights


@pytest.mark.parametrize("kind", [nl.Adam, nl.SGD, nl.RMSProp, nl.SignSGD])
@pytest.mark.parametrize("options", [{}, {"l2": 0.5, "gradient_clipping": 0.7, "weight_clipping": 0.3}])
def test_steps_follow_the_textbook(kind, options):
    x, y = line()
    net = nl.LinearLayer(1, biases=False, input=3).with_arrays({"weights": [[0.1, 0.2, -0.1]]})
    trained = train(net, (x, y), 8, batch_size=len(x), learning_rate=0.05, method=kind(**options))
    expected = reference_steps(
        kind(**options), net.arrays["weights"][0], lambda w: 2 * (x @ w - y) @ x / len(x), 0.05, 8
    )
    np.testing.assert_allclose(trained.arrays["weights"][0], expected, atol=2e-5)


@pytest.mark.parametrize("batch_size", [1, 7, 49, 50, 1000])
def test_every_example_counts_once_a_round(batch_size):
    x, y = line()
    trained = train(nl.LinearLayer(), (x, y), batch_size=batch_size, learning_rate=0)
    assert trained.training.round_losses == pytest.approx([np.mean((trained(x) - y) ** 2)] * 2, rel=1e-5)
    assert trained.training.total_batches == len(trained.training.batch_losses) == 2 * -(-50 // batch_size)


def test_streamed_data_trains_as_held_data_does():
    x, labels = blobs(48)
    wide = np.zeros((48, 400_000), np.float32)  # more than a trainer holds
    wide[:, :4] = x
    weights = np.zeros((3, 400_000))
    streamed = train(
        nl.NetChain([3, nl.SoftmaxLayer()], input=400_000).with_arrays({"0/weights": weights}),
        (wide, labels),
        3,
        learning_rate=0.1,
    )
    small = nl.NetChain([3, nl.SoftmaxLayer()], input=4).with_arrays({"0/weights": weights[:, :4]})
    held = train(small, (x, labels), 3, learning_rate=0.1)
    np.testing.assert_allclose(streamed.arrays["0/weights"][:, :4], held.arrays["0/weights"], atol=1e-4)


def test_batch_statistics_come_from_real_examples_only():
    x = np.full((33, 2), 5, np.float32)
    trained = train(nl.BatchNormalizationLayer(momentum=0.5), (x, x), 1, batch_size=16)
    np.testing.assert_allclose(trained.arrays["moving_mean"], 5 * (1 - 0.5**3), rtol=1e-5)
    np.testing.assert_allclose(trained.arrays["moving_variance"], 0.5**3, atol=1e-4)


def test_the_seed_decides_the_arrays():
    net, data = classifier(nl.DropoutLayer(0.2)), blobs()
    assert_same_arrays(train(net, data), train(net, data))
    drawn = train(net, data, random_seed=None)
    assert drawn != train(net, data)
    assert_same_arrays(drawn, train(net, data, random_seed=drawn.training.random_seed))


def test_dropout_drops_its_share_and_keeps_the_mean():
    net = nl.NetChain([nl.DropoutLayer(0.2), nl.LinearLayer((), biases=False)], input=1).with_arrays(
        {"1/weights": [[1]]}
    )
    losses = train(net, (np.ones((20000, 1)), np.ones(20000)), learning_rate=0).training.round_losses
    assert losses == pytest.approx([0.2 / 0.8] * 2, rel=0.05)
    assert losses[0] != losses[1]


def test_validation_loss_of_a_residual_net_is_that_of_the_saved_net(tmp_path):
    def convolution():
        return [nl.ConvolutionLayer(16, 3, padding=1), nl.BatchNormalizationLayer()]

    block = nl.NetGraph(
        {"body": [*convolution(), nl.Ramp, *convolution()], "sum": nl.TotalLayer()},
        [(nl.NetPort("Input"), "body", "sum"), (nl.NetPort("Input"), "sum")],
    )
    net = nl.NetChain([convolution(), nl.Ramp, block, nl.Ramp, nl.AggregationLayer("Mean"), 3, nl.SoftmaxLayer()])
    random = np.random.default_rng(0)
    labels = random.integers(3, size=150)
    images = random.normal(size=(150, 3, 8, 8)) + 0.3 * np.eye(3)[labels][..., None, None]
    trained = train(net, (images[:107], labels[:107]), 4, validation_set=(images[107:], labels[107:]))
    trained.save(tmp_path / "net.netlink")
    results = trained.training
    fresh = cross_entropy(nl.load(tmp_path / "net.netlink"), images[107:], labels[107:])
    assert results.validation_losses[results.best_round - 1] == pytest.approx(fresh, rel=1e-5)
    assert len(set(results.validation_losses)) == 4


def test_the_best_net_is_returned_not_the_last():
    x, labels = blobs()
    trained = train(classifier(), (x, labels), 10, validation_set=(x, (labels + 1) % 3))
    losses = trained.training.validation_losses
    assert trained.training.best_round == np.argmin(losses) + 1 < 10
    assert cross_entropy(trained, x, (labels + 1) % 3) == pytest.approx(min(losses), rel=1e-5)


def test_with_no_limit_training_stops_on_a_plateau():
    trained = train(classifier(), blobs(), None)
    results = trained.training
    assert results.stop_reason == "plateau"
    assert results.best_round < results.total_rounds == len(results.validation_losses)
    assert nl.NetMeasurements(trained, blobs(seed=1), "Accuracy") > 0.85


def test_a_few_examples_are_all_trained_on():
    pairs = [([0, 0], False), ([0, 1], True), ([1, 0], True), ([1, 1], False)]
    trained = train(nl.NetChain([16, nl.Tanh, nl.LinearLayer(), nl.LogisticSigmoid]), pairs, None)
    assert [trained(x) for x, _ in pairs] == [False, True, True, False]


def test_the_earlier_limit_wins():
    assert train(classifier(), blobs(), 10**9, time_goal=0.2).training.stop_reason == "time_goal"
    assert train(classifier(), blobs(), 2, time_goal=600).training.stop_reason == "max_training_rounds"


@pytest.mark.parametrize("validation_set", [None, 0.2])
def test_divergence_is_an_error_that_keeps_the_last_sound_net(validation_set):
    with pytest.raises(nl.DivergenceError, match=r"NaN|infinite") as caught:
        train(nl.LinearLayer(), line(), 500, method="SGD", learning_rate=10, validation_set=validation_set)
    assert "learning_rate" in str(caught.value)
    assert all(np.isfinite(array).all() for array in pickle.loads(pickle.dumps(caught.value)).net.arrays.values())


def test_arrays_that_overflow_in_the_last_step_are_not_returned():
    x, y = line()
    with pytest.raises(nl.DivergenceError, match='array "'):
        train(nl.LinearLayer(), (x, y * 1e10), 1, method="SGD", learning_rate=1e35, batch_size=len(x))


def test_ctrl_c_returns_the_net_so_far():
    def press(report):
        if report.round == 20:
            threading.Timer(0.02, os.kill, (os.getpid(), signal.SIGINT)).start()

    trained = train(classifier(), blobs(), 10**9, progress_function=press)
    assert trained.training.stop_reason == "interrupted"
    assert nl.NetMeasurements(trained, blobs(), "Accuracy") > 0.85
    with pytest.raises(KeyboardInterrupt):  # noqa: PT012
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(5)


def test_training_keeps_arrays_and_leaves_the_given_net_alone():
    first = train(classifier(), blobs())
    before = {name: array.copy() for name, array in first.arrays.items()}
    assert_same_arrays(train(first, blobs(), learning_rate=0, random_seed=7), first)
    assert train(first, blobs()) != first
    assert all(np.array_equal(first.arrays[name], array) for name, array in before.items())


def test_real64_is_exact_beyond_float32():
    x = np.linspace(-1, 1, 16)[:, None]
    options = {"method": nl.SGD(0), "learning_rate": 0.4, "working_precision": "Real64"}
    trained = train(nl.LinearLayer(), (x, np.pi * x[:, 0]), 150, **options)
    assert trained([1.0]) == pytest.approx(np.pi, abs=1e-12)


def test_what_the_net_leaves_open_comes_from_the_data():
    x, labels = blobs()
    trained = train(nl.NetChain([nl.LinearLayer(), nl.SoftmaxLayer()]), (x, np.array(["c", "a", "b"])[labels]), 20)
    assert trained.classes == ["a", "b", "c"]
    assert trained([9, 0, 0, 0]) == "c"
    assert train(nl.NetChain([4, 1]), line())(line()[0]).shape == (50,)
    assert train(nl.LinearLayer(), (x, x[:, :2]))(x).shape == (200, 2)


@pytest.mark.parametrize("form", [list, lambda pairs: [{"Input": x, "Output": y} for x, y in pairs]])
def test_every_form_of_data_gives_the_same_net(form):
    x, labels = blobs()
    expected = train(classifier(), (x, labels))
    assert train(classifier(), form(zip(x.tolist(), labels.tolist(), strict=True))) == expected
    assert train(classifier(), {"Input": x, "Output": labels}) == expected


def test_probabilities_as_targets_train_as_classes_do():
    x, labels = blobs()
    soft, hard = train(classifier(), (x, np.eye(3)[labels])), train(classifier(), (x, labels))
    np.testing.assert_allclose(soft(x), hard(x, "Probabilities"), atol=1e-4)


def test_data_from_a_function():
    sizes = []

    def generate(size):
        sizes.append(size)
        return line(size, seed=len(sizes))

    trained = train(nl.LinearLayer(), generate, 30, round_length=100, batch_size=16, learning_rate=0.1)
    assert sizes == [16, 16, 16, 16, 16, 16, 4] * 30
    np.testing.assert_allclose(trained.arrays["weights"], [[1, -2, 0.5]], atol=0.01)


def test_progress_is_plain_lines_in_a_log_and_false_is_silent(capfd):
    train(classifier(), blobs())
    assert capfd.readouterr() == ("", "")
    train(classifier(), blobs(), progress=True, validation_set=0.2)
    out, err = capfd.readouterr()
    assert not out
    assert "round 2, loss" in err
    assert "\r" not in err


def test_results(engine):
    results = pickle.loads(pickle.dumps(train(classifier(), blobs(), 3, batch_size=50))).training
    assert (results.total_rounds, results.total_batches, results.best_round, results.batch_size) == (3, 12, 3, 50)
    assert (str(results.device), results.engine, results.fallback_reason) == ("CPU", engine, None)
    assert results.examples_per_second == pytest.approx(600 / results.training_seconds)
    assert any(f"lib{engine}" in str(library.path) for library in results.libraries)


def test_lenet_reaches_98_5_percent_on_mnist(shared, engine):
    if engine != "mxnet":
        pytest.skip("the engines are compared on smaller nets")

    def read(name):
        images, labels = (
            np.frombuffer(gzip.decompress((shared / f"data/mnist/{name}-{kind}-ubyte.gz").read_bytes()), np.uint8)
            for kind in ("images-idx3", "labels-idx1")
        )
        return images[16:].reshape(-1, 28, 28), labels[8:]

    features = [[nl.ConvolutionLayer(channels, 5), nl.Ramp, nl.PoolingLayer(2, stride=2)] for channels in (20, 50)]
    net = nl.NetChain(
        [*features[0], *features[1], nl.FlattenLayer(), 500, nl.Ramp, 10, nl.SoftmaxLayer()],
        input=nl.NetEncoder.image((28, 28), color_space="Grayscale"),
        output=nl.NetDecoder.classes(range(10)),
    )
    trained = train(net, read("train"), 3, validation_set=0.1)
    assert nl.NetMeasurements(trained, read("t10k"), "Accuracy") >= 0.985


def test_a_function_may_fill_the_same_arrays_for_every_batch():
    x, y = np.zeros((64, 1), np.float32), np.zeros(64, np.float32)

    def generate(size):
        y[:] += 1
        return x, y

    losses = train(nl.LinearLayer(), generate, 1, round_length=6400, learning_rate=0).training.batch_losses
    assert losses == pytest.approx(np.arange(1, 101) ** 2)
