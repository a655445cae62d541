"""Nets that between them take every path of a card's trainer. Each must end as it does on the CPU."""

import numpy as np

import netlink as nl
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
