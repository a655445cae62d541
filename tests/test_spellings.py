"""What people write before they read the manual either works or says what to write."""

import numpy as np
import pytest

import netlink as nl

X = np.random.default_rng(0).normal(size=(60, 2))
CLASSES = (X[:, 0] > 0).astype(int)


def train(**options):
    net = nl.NetChain([2, nl.SoftmaxLayer()])
    return nl.NetTrain(net, (X, CLASSES), **{"max_training_rounds": 2, "progress": False, **options})


def test_layers_take_their_arrays_as_options():
    layer = nl.LinearLayer(weights=[[1, 2], [3, 4], [5, 6]], biases=np.array([0, 1, 2]))
    assert layer([1, 1]).tolist() == [3, 8, 13]
    assert layer == nl.LinearLayer(3, input=2).with_arrays(layer.arrays).changed(input=None)
    assert nl.LinearLayer(1, weights=[[2]], biases=None)([3]).tolist() == [6]
    assert nl.ConvolutionLayer(1, 2, weights=[[[1, -1]]], biases=[10])([[1, 3, 7]]).tolist() == [[8, 6]]
    assert nl.EmbeddingLayer(2, weights=[[1, 2], [3, 4]])([1, 0]).tolist() == [[3, 4], [1, 2]]
    with pytest.raises(nl.ShapeError, match="weights"):
        nl.LinearLayer(2, weights=np.ones((3, 2)), input=2)


@pytest.mark.parametrize(
    "layer",
    [
        nl.DeconvolutionLayer(2, 2),
        nl.BatchNormalizationLayer(),
        nl.NormalizationLayer(),
        nl.ParametricRampLayer(),
        nl.LongShortTermMemoryLayer(2),
    ],
)
def test_the_options_are_named_as_the_arrays_are(layer):
    initialized = nl.NetInitialize(layer, input=(3, 4))
    assert layer.changed(input=(3, 4), **initialized.arrays) == initialized


def test_assigning_an_array_is_refused():
    net = nl.NetInitialize(nl.LinearLayer(1, input=1))
    with pytest.raises(TypeError, match="with_arrays"):
        net.arrays["biases"] = [1]


def test_several_inputs_go_by_position():
    assert nl.TotalLayer()([[1, 2], [3, 4], [5, 6]]).tolist() == [9, 12]
    assert nl.CatenateLayer()([[1, 2], [3]]).tolist() == [1, 2, 3]
    assert nl.DotLayer()([[1, 2], [3, 4]]) == 11
    assert nl.ThreadingLayer(lambda a, b: a - b)(([5, 7], [1, 2])).tolist() == [4, 5]


def test_other_spellings_of_options():
    assert nl.PoolingLayer(2, function=np.mean) == nl.PoolingLayer(2, function="Mean")
    assert nl.PoolingLayer(2, function=sum) == nl.PoolingLayer(2, function="Total")
    assert nl.LinearLayer(1, input="Scalar") == nl.LinearLayer(1, input="Real")
    assert train(method=nl.SGD) == train(method="SGD")


def test_the_plot_goes_to_a_path(tmp_path):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    pyplot.close(train().training.plot(tmp_path / "loss.png"))
    assert (tmp_path / "loss.png").read_bytes().startswith(b"\x89PNG")


def test_a_criterion_with_an_averaging_chooses_the_net():
    criterion, held = ("F1Score", "Macro"), (X[:25], 1 - CLASSES[:25])
    trained = train(validation_set=held, stopping_criterion=criterion, max_training_rounds=None)
    (scores,) = trained.training.measurements.values()
    assert trained.training.stop_reason == "stopping_criterion"
    assert nl.NetMeasurements(trained, held, criterion) == max(scores) > scores[-1]


def test_measuring_data_from_a_function():
    net, starts = train(), iter(range(0, 60, 16))

    def batch(size):
        start = next(starts)
        return X[start : start + size], CLASSES[start : start + size]

    expected = nl.NetMeasurements(net, (X[:50], CLASSES[:50]), "ConfusionMatrix").tolist()
    assert nl.NetMeasurements(net, batch, "ConfusionMatrix", round_length=50, batch_size=16).tolist() == expected
    batches = ((X[start : start + 7], CLASSES[start : start + 7]) for start in range(0, 60, 7))
    assert nl.NetMeasurements(net, batches, "ConfusionMatrix", round_length=50).tolist() == expected


@pytest.mark.parametrize(
    ("attempt", "advice"),
    [
        (lambda: train(epochs=3), "Did you mean 'max_training_rounds'"),
        (lambda: train(optimizer="adam"), "Did you mean 'method'"),
        (lambda: train(learning_rate_schedule=lambda step, total: 1), "one argument"),
        (lambda: train(progress_function=lambda: None), "one argument"),
        (lambda: nl.NetMeasurements(nl.Ramp, lambda size: None), "round_length="),
        (lambda: nl.NetTrain(nl.LinearLayer(), lambda: (X, X), round_length=9), "the batch size"),
        (lambda: nl.Ramp(), "no brackets"),
        (lambda: nl.NetEncoder("Image"), r"\.image\("),
        (lambda: nl.load(None), "path"),
    ],
)
def test_a_slip_is_answered_with_advice(attempt, advice):
    with pytest.raises(nl.OptionError, match=advice):
        attempt()
