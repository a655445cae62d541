import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import netlink as nl
from tests.nets.check import check_layer

pytestmark = pytest.mark.usefixtures("engine")


def softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def windows(x, kernel, stride=1, padding=0, fill=0.0):
    padded = np.pad(x, [(0, 0), (padding, padding), (padding, padding)], constant_values=fill)
    return sliding_window_view(padded, kernel, axis=(1, 2))[:, ::stride, ::stride]


def convolve(arrays, x, **options):
    parts = windows(x, arrays["weights"].shape[2:], **options)
    return np.einsum("chwij,ocij->ohw", parts, arrays["weights"]) + np.reshape(arrays.get("biases", 0), (-1, 1, 1))


def after(layer, loss):
    return nl.NetGraph({"before": layer, "loss": loss}, [(nl.NetPort("Input"), "before", "loss")])


CASES = {
    "linear": (nl.LinearLayer(4), [(2, 3)], lambda a, x: a["weights"] @ x.ravel() + a["biases"]),
    "linear of a scalar": (nl.LinearLayer(2, biases=False), [()], lambda a, x: a["weights"][:, 0] * x),
    "linear to a shape": (nl.LinearLayer((2, 2)), [(3,)], lambda a, x: (a["weights"] @ x + a["biases"]).reshape(2, 2)),
    "ramp": (nl.Ramp, [(2, 5)], lambda a, x: np.maximum(x, 0)),
    "tanh": (nl.Tanh, [("Varying", 2)], lambda a, x: np.tanh(x)),
    "sigmoid": (nl.LogisticSigmoid, [(5,)], lambda a, x: sigmoid(x)),
    "dropout": (nl.DropoutLayer(0.3), [(5,)], lambda a, x: x),
    "convolution": (nl.ConvolutionLayer(4, (3, 2)), [(2, 6, 5)], convolve),
    "strided convolution": (
        nl.ConvolutionLayer(20, 3, stride=2, padding=1, biases=False),
        [(17, 7, 6)],
        lambda a, x: convolve(a, x, stride=2, padding=1),
    ),
    "pooling": (nl.PoolingLayer(2), [(2, 5, 4)], lambda a, x: windows(x, (2, 2)).max((-1, -2))),
    "padded pooling": (
        nl.PoolingLayer(3, stride=2, padding=1),
        [(2, 6, 5)],
        lambda a, x: windows(x, (3, 3), 2, 1, -np.inf).max((-1, -2)),
    ),
    "mean pooling": (
        nl.PoolingLayer(2, stride=2, function="Mean"),
        [(2, 5, 4)],
        lambda a, x: windows(x, (2, 2), 2).mean((-1, -2)),
    ),
    "ramp then pooling": (
        nl.NetChain([nl.Ramp, nl.PoolingLayer(2, stride=2)]),
        [(2, 4, 4)],
        lambda a, x: windows(np.maximum(x, 0), (2, 2), 2).max((-1, -2)),
    ),
    "flatten": (nl.FlattenLayer(), [(2, 3)], lambda a, x: x.ravel()),
    "reshape": (nl.ReshapeLayer((3, -1)), [(2, 6)], lambda a, x: x.reshape(3, 4)),
    "global mean": (nl.AggregationLayer("Mean"), [(2, 3, 4)], lambda a, x: x.mean((1, 2))),
    "maximum": (nl.AggregationLayer("Max", -1), [(2, 3)], lambda a, x: x.max(-1)),
    "minimum": (nl.AggregationLayer("Min", 0), [(2, 3)], lambda a, x: x.min(0)),
    "product": (nl.AggregationLayer("Times", 1), [(2, 3)], lambda a, x: x.prod(1)),
    "sum of all": (nl.AggregationLayer("Total", (0, 1)), [(2, 3)], lambda a, x: x.sum()),
    "total": (nl.TotalLayer(), [(2, 3)] * 3, lambda a, x, y, z: x + y + z),
    "catenate": (nl.CatenateLayer(1), [(2, 3), (2, 1)], lambda a, x, y: np.concatenate([x, y], 1)),
    "softmax": (nl.SoftmaxLayer(), [(2, 5)], lambda a, x: softmax(x)),
    "softmax of channels": (nl.SoftmaxLayer(0), [(3, 2, 2)], lambda a, x: softmax(x, 0)),
    "mean squared": (nl.MeanSquaredLossLayer(), [(2, 3), (2, 3)], lambda a, x, t: np.mean((x - t) ** 2)),
    "cross entropy of probabilities": (
        after(nl.SoftmaxLayer(), nl.CrossEntropyLossLayer()),
        [(4,), (4,)],
        lambda a, x, t: -(t * np.log(softmax(x))).sum(),
    ),
    "binary cross entropy": (
        after(nl.LogisticSigmoid, nl.CrossEntropyLossLayer()),
        [(4,), (4,)],
        lambda a, x, t: -np.mean(t * np.log(sigmoid(x)) + (1 - t) * np.log(1 - sigmoid(x))),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_layer(name):
    check_layer(*CASES[name])


def test_cross_entropy_of_an_index():
    net = after(nl.SoftmaxLayer(), nl.CrossEntropyLossLayer("Index"))
    check_layer(net, [(4,), ()], lambda a, x, t: -np.log(softmax(x)[t]), inputs={1: [0, 3, 1]})


@pytest.mark.parametrize("shape", [(3,), (3, 4), (18, 4, 2)])
def test_batch_normalization(shape):
    def normalized(arrays, x, mean, variance):
        def along_channels(array):
            return array.reshape(-1, *[1] * (len(shape) - 1))

        standard = (x - along_channels(mean)) / np.sqrt(along_channels(variance) + 0.001)
        return standard * along_channels(arrays["scaling"]) + along_channels(arrays["biases"])

    others = (0, *range(2, len(shape) + 1))
    check_layer(
        nl.BatchNormalizationLayer(),
        [shape],
        lambda a, x: normalized(a, x, a["moving_mean"], a["moving_variance"]),
        training_reference=lambda a, x: normalized(a, x, x.mean(others), x.var(others)),
    )


def test_cross_entropy_is_exact_however_sure_the_net_is():
    categorical = after(nl.SoftmaxLayer(), nl.CrossEntropyLossLayer("Index"))
    assert categorical({"Input": [1000.0, 0.0], "Target": 1}) == pytest.approx(1000)
    binary = after(nl.LogisticSigmoid, nl.CrossEntropyLossLayer("Binary"))
    assert binary({"Input": [1000.0, -500.0], "Target": [0, 1]}) == pytest.approx(750)


def test_the_check_can_fail():
    with pytest.raises(AssertionError, match="gradient of x0"):
        # Right to within the tolerance, but a staircase.
        check_layer(nl.Tanh, [(3,)], lambda a, x: np.tanh(x.astype(np.float16).astype(float)), tolerance=2e-3)
