import re

import numpy as np

import netlink as nl

X = np.random.default_rng(0).uniform([500, 1], [4000, 6], (200, 2))
PRICES = X @ [150, 1e4] + 5e4


def test_following_the_advice_on_large_numbers_fits_them(capsys):
    nl.NetTrain(nl.NetChain([1]), (X, PRICES), max_training_rounds=1)
    said = capsys.readouterr().err
    assert "input=nl.NetEncoder.standardized()" in said
    mean, std = map(float, re.search(r"output=nl\.NetDecoder\.scalar\((.+), (.+)\)", said).groups())
    net = nl.NetChain([1], input=nl.NetEncoder.standardized(), output=nl.NetDecoder.scalar(mean, std))
    trained = nl.NetTrain(net, (X, PRICES), max_training_rounds=60)
    assert "Consider" not in capsys.readouterr().err
    assert nl.NetMeasurements(trained, (X, PRICES), "RSquared") > 0.999


def test_ordinary_numbers_get_no_advice(capsys):
    nl.NetTrain(nl.NetChain([1]), (X / 1000, PRICES / 1e5), max_training_rounds=1)
    assert "Consider" not in capsys.readouterr().err
