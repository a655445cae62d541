"""Nets that between them take every path of a card's trainer. Each must end as it does on the CPU."""

import numpy as np
import pytest

import netlink as nl
from netlink.data.batches import ShuffledBatches
from netlink.data.dataset import Dataset
from tests.training.problems import blobs, classifier, train

_random = np.random.default_rng(0)
_LABELS = _random.integers(3, size=70)
_PIXELS = _random.integers(256, size=(70, 10, 10), dtype=np.uint8)
_SEQUENCES = [_random.normal(size=(length, 4)).astype(np.float32) for length in _random.integers(2, 9, size=70)]


def _head(*layers, **ports):
    return nl.NetChain([*layers, 3, nl.SoftmaxLayer()], **ports)


def _convolutional():
    convolution = nl.ConvolutionLayer(4, 3, biases=False)
    layers = [convolution, nl.BatchNormalizationLayer(), nl.Tanh, nl.PoolingLayer(2, stride=2), nl.FlattenLayer()]
    return _head(*layers, input=nl.NetEncoder.image((10, 10), color_space="Grayscale"))


WORKLOADS = {
    "adam": (classifier(), blobs(), {}),
    "sgd with clipping": (classifier(), blobs(), {"method": nl.SGD(gradient_clipping=0.05, l2=0.01)}),
    "rmsprop with two rates": (classifier(), blobs(), {"method": "RMSProp", "learning_rate_multipliers": {0: 0.5}}),
    "Real64": (classifier(), blobs(), {"working_precision": "Real64"}),
    "8-bit images": (_convolutional(), (_PIXELS, _LABELS), {}),
    "odd types": (_head(nl.FlattenLayer()), (_PIXELS > 128, _LABELS.astype(np.uint16)), {}),
    "sequences": (_head(nl.LongShortTermMemoryLayer(5), nl.SequenceLastLayer()), (_SEQUENCES, _LABELS), {}),
}


def assert_trains_like_the_cpu(net, data, options, tolerance=2e-4, **device):
    expected = train(net, data, 3, **options)
    trained = train(net, data, 3, **options, target_device="GPU", fallback=False, **device)
    assert trained.training.device.number
    np.testing.assert_allclose(trained.training.batch_losses, expected.training.batch_losses, atol=tolerance)
    for name, array in expected.arrays.items():
        np.testing.assert_allclose(trained.arrays[name], array, atol=tolerance, err_msg=name)
    on_card = trained(data[0], "Probabilities", target_device="GPU", fallback=False, **device)
    np.testing.assert_allclose(on_card, trained(data[0], "Probabilities"), atol=tolerance)


def assert_cards_train_like_the_cpu(tolerance=2e-5, **device):
    """Batches of 23 divide unevenly, and leave a last one of a single example from 70."""
    for name, (net, data, options) in WORKLOADS.items():
        if name == "8-bit images":  # each card normalizes its own share
            continue
        expected, trained = (train(net, data, 2, batch_size=23, **options, **where) for where in ({}, device))
        assert trained.training.device.others
        np.testing.assert_allclose(trained.training.batch_losses, expected.training.batch_losses, atol=tolerance)
        for key, array in expected.arrays.items():
            np.testing.assert_allclose(trained.arrays[key], array, atol=tolerance, err_msg=f"{name}: {key}")


def assert_each_card_draws_and_the_first_normalizes(**device):
    """For two cards, and one step."""
    start = nl.NetInitialize(nl.NetChain([nl.DropoutLayer(), nl.LinearLayer(1, biases=False)], input=400))
    trained = train(start, (np.ones((2, 400)), np.ones((2, 1))), 1, method="SGD", **device)
    (unmoved,) = (array == start.arrays[name] for name, array in trained.arrays.items())
    assert unmoved.mean() == pytest.approx(1 / 4, abs=0.08)  # with the same masks, it would be half

    x = _random.normal(size=(33, 2))
    net = nl.NetChain([nl.BatchNormalizationLayer(), nl.LinearLayer()])
    trained = train(net, (x, x.sum(1)), 1, batch_size=33, random_seed=5, **device)
    first_share = x[ShuffledBatches(Dataset({}, np.arange(33)), [0, 33], 5).order(0)[:17]]
    (mean,) = (array for name, array in trained.arrays.items() if "mean" in name)
    np.testing.assert_allclose(mean, 0.1 * first_share.mean(0), atol=1e-6)
