import numpy as np
import pytest

import netlink as nl

X = np.random.default_rng(0).normal(size=(200, 2))
HOUSES = np.random.default_rng(0).uniform([500, 1], [4000, 6], (200, 2))
PRICES = HOUSES @ [150, 1e4] + 5e4


@pytest.mark.parametrize("layers", [[1], [16, nl.Ramp, 1]])
@pytest.mark.parametrize("targets", [X @ [3e4, 1e4] + 2e5, X[:, 0] * 5 + 2000])
def test_large_targets_are_reached(layers, targets, engine):
    trained = nl.NetTrain(nl.NetChain(layers), (X, targets), max_training_rounds=40, progress=False, engine=engine)
    assert nl.NetMeasurements(trained, (X, targets), "RSquared") > 0.99


def test_each_of_several_large_targets_is_reached():
    targets = X * 300 + [-1e4, 5e4]
    trained = nl.NetTrain(nl.LinearLayer(), (X, targets), max_training_rounds=60, progress=False)
    np.testing.assert_allclose(trained.arrays["weights"], np.eye(2) * 300, atol=3)


def test_arrays_that_a_net_has_are_its_start():
    net = nl.LinearLayer(1, weights=[[0, 0]], biases=[7])
    trained = nl.NetTrain(net, (X, X[:, 0] + 2000), max_training_rounds=1, progress=False)
    assert trained.arrays["biases"] == pytest.approx(7, abs=1)


def test_following_the_advice_on_large_inputs_fits_them(capsys):
    nl.NetTrain(nl.NetChain([1]), (HOUSES, PRICES), max_training_rounds=1)
    assert "input=nl.NetEncoder.standardized()" in capsys.readouterr().err
    trained = nl.NetTrain(
        nl.NetChain([1], input=nl.NetEncoder.standardized()), (HOUSES, PRICES), max_training_rounds=60
    )
    nl.NetTrain(nl.NetChain([1]), (X, PRICES), max_training_rounds=1)
    assert "Consider" not in capsys.readouterr().err
    assert nl.NetMeasurements(trained, (HOUSES, PRICES), "RSquared") > 0.999
