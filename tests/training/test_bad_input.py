import numpy as np
import pytest

import netlink as nl
from tests.training.problems import blobs, classifier, train

X, LABELS = blobs(30)
KNOWN = nl.NetChain([3, nl.SoftmaxLayer()], input=4, output=nl.NetDecoder.classes(range(3)))


def spoiled(array, position, value):
    array = array.astype(type(value))
    array[position] = value
    return array


@pytest.fixture(autouse=True)
def _no_engine(monkeypatch):
    monkeypatch.setattr("netlink.engine.pool._Pool.take", lambda *_, **__: pytest.fail("an engine was started"))


@pytest.mark.parametrize(
    ("net", "data", "error", "words"),
    [
        (KNOWN, (X[:, :3], LABELS), nl.ShapeError, r"(?s)needs: a vector of 4.*got:   a vector of 3"),
        (KNOWN, (X, LABELS[:-1]), nl.DataError, "'Input' has 30, 'Output' has 29"),
        (KNOWN, (X[:0], LABELS[:0]), nl.DataError, "no examples"),
        (KNOWN, [], nl.DataError, "no examples"),
        (KNOWN, [X, LABELS], nl.DataError, r"write the tuple \(inputs, targets\)"),
        (KNOWN, X, nl.DataError, r"must be \(inputs, targets\)"),
        (KNOWN, {"Input": X, "Ouput": LABELS}, nl.DataError, "Did you mean 'Output'"),
        (KNOWN, (spoiled(X, (7, 2), np.nan), LABELS), nl.DataError, "Example 7 of the input holds NaN at position 2"),
        (KNOWN, (spoiled(X, (8, 0), 1e300), LABELS), nl.DataError, "Example 8 .* too large"),
        (KNOWN, ([[1, 2, 3, 4], [1, 2, 3]], [0, 1]), nl.ShapeError, "example 1 is a vector of 3"),
        (KNOWN, ([[1, 2, "x", 4]], [0]), nl.DataError, "example 0 holds 'x'"),
        (KNOWN, (X, spoiled(LABELS, 5, 9)), nl.DataError, "Example 5 .* unknown class 9"),
        (classifier(), (X, spoiled(LABELS, 5, np.nan)), nl.DataError, "5 .* NaN"),
        (classifier(), (X, X[:, 0]), nl.DataError, "not a class"),
        (classifier(), (X, np.arange(30) % 5), nl.ShapeError, "3 probabilities, but the targets have 5 classes"),
        (nl.LinearLayer(), (X, spoiled(LABELS, 4, np.inf)), nl.DataError, "Example 4 of the targets .* infinite"),
        (nl.LinearLayer(), (X, ["a", "b"] * 15), nl.DataError, "SoftmaxLayer"),
        (nl.LinearLayer(3), (X, LABELS), nl.ShapeError, "whose output is a vector of 3"),
        (nl.NetChain([1, nl.LogisticSigmoid]), (X, LABELS * 1.0), nl.DataError, "probabilities from 0 to 1"),
        (nl.NetChain([1, nl.SoftmaxLayer()]), (X, LABELS % 2), nl.DataError, "always 1"),
        (nl.Ramp, (X, X), nl.OptionError, "no array"),
    ],
)
def test_bad_data(net, data, error, words):
    with pytest.raises(error, match=words):
        train(net, data)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"batchsize": 8}, "no option 'batchsize'. Did you mean 'batch_size'"),
        ({"batch_size": 0}, "batch_size must be a whole number from 1"),
        ({"max_training_rounds": 2.5}, "max_training_rounds"),
        ({"time_goal": -1}, "time_goal"),
        ({"learning_rate": float("nan")}, "learning_rate"),
        ({"method": "ADMA"}, "Did you mean 'ADAM'"),
        ({"validation_set": 1.0}, "validation_set"),
        ({"validation_set": (X, LABELS + 1)}, "validation_set.* unknown class 3"),
        ({"validation_set": (X[:, :2], LABELS)}, "validation_set"),
        ({"working_precision": "Real16"}, "working_precision"),
        ({"random_seed": "one"}, "random_seed"),
        ({"learning_rate_multipliers": {"head": 0}}, "'head'"),
        ({"learning_rate_multipliers": {5: 0}}, "names 5"),
        ({"learning_rate_multipliers": {0: 0}}, "freezes them all"),
        ({"stopping_criterion": {"patiense": 3}}, "Did you mean 'patience'"),
        ({"measurements": ["Acuracy"]}, "Did you mean 'Accuracy'"),
        ({"loss_function": "Los"}, "not an output"),
        ({"engine": "tensorflow"}, "engine"),
    ],
)
def test_bad_options(options, words):
    with pytest.raises(nl.NetlinkError, match=words):
        train(KNOWN, (X, LABELS), **options)


def test_a_misspelt_option_of_a_method():
    with pytest.raises(nl.OptionError, match="Did you mean 'gradient_clipping'"):
        nl.Adam(gradient_clip=1)
