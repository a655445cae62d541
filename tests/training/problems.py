"""Small problems that several test files train on."""

import numpy as np

import netlink as nl


def blobs(count=200, seed=0):
    """Three classes that a line can nearly tell apart."""
    random = np.random.default_rng(seed)
    labels = random.integers(3, size=count)
    return (2.5 * np.eye(3, 4)[labels] + random.normal(size=(count, 4))).astype(np.float32), labels


def line(count=50, seed=0):
    random = np.random.default_rng(seed)
    x = random.normal(size=(count, 3)).astype(np.float32)
    return x, x @ np.float32([1, -2, 0.5]) + 1


def classifier(*middle):
    return nl.NetChain([8, *middle, nl.Ramp, 3, nl.SoftmaxLayer()])


def train(net, data, rounds=2, **options):
    return nl.NetTrain(net, data, **{"max_training_rounds": rounds, "progress": False, **options})


def cross_entropy(net, x, labels):
    return -np.log(net(x, "Probabilities")[np.arange(len(x)), labels].astype(float)).mean()


def assert_same_arrays(one, other):
    assert one.arrays.keys() == other.arrays.keys()
    for name, array in one.arrays.items():
        np.testing.assert_array_equal(array, other.arrays[name], err_msg=name)
