import numpy as np
import pytest
from numpy.testing import assert_allclose

import netlink as nl
from netlink import NetPort

X = np.random.default_rng(0).normal(size=(9, 4)).astype(np.float32)


def close(one, other):
    assert_allclose(one, other, rtol=1e-4, atol=1e-5)


@pytest.fixture(scope="module")
def net():
    return nl.NetInitialize(nl.NetChain({"a": 5, "tanh": nl.Tanh, "drop": nl.DropoutLayer(), "b": 3}, input=4))


@pytest.mark.parametrize("batch_size", [None, 4])
def test_gradients_at_an_input_a_layer_and_an_array(net, engine, batch_size):
    a, b = net["a/weights"], net["b/weights"]
    weights = np.random.default_rng(1).normal(size=(9, 3))
    at_a = weights @ b * (1 - np.tanh(X @ a.T) ** 2)
    close(net.gradient(X, weights=weights, batch_size=batch_size), at_a @ a)
    close(net.gradient(X, "a", weights=weights, batch_size=batch_size), at_a)
    close(net.gradient(X, "a/weights", weights=weights, batch_size=batch_size), at_a.T @ X)
    close(net.gradient(X, ("a", "biases"), weights=weights, batch_size=batch_size), at_a.sum(0))


def test_one_example_and_one_output(net):
    close(net.gradient(X[0], "tanh"), net["b/weights"].sum(0))
    close(net.gradient(X, 1, weights=[0, 1, 0]), np.tile(net["b/weights"][1], (9, 1)))
    close(net.gradient(X[3]), net.gradient(X, "Input")[3])


def test_a_layer_s_gradient_leaves_out_a_branch_beside_it():
    layers = {"first": nl.Tanh, "drop": nl.DropoutLayer(), "sum": nl.TotalLayer()}
    net = nl.NetGraph(layers, [("first", "drop"), (["first", "drop"], "sum")], input=2)
    assert [net.gradient([1, 2], name).tolist() for name in layers] == [[2, 2], [1, 1], [1, 1]]


def test_moving_statistics_are_used(engine):
    net = nl.NetInitialize(nl.BatchNormalizationLayer(input=4))
    (variance,) = (name for name in net.arrays if "variance" in name)
    close(net.with_arrays({variance: [4] * 4}).gradient(X), np.full(X.shape, 4.001**-0.5))


def test_an_image_s_gradient_is_for_what_the_encoder_gives():
    encoder = nl.NetEncoder.image((3, 2), mean=0.5, std=[0.1, 0.2, 0.4])
    net = nl.NetInitialize(nl.LinearLayer(1, input=encoder))
    close(net.gradient(np.zeros((2, 3, 3), np.uint8)), net["weights"].reshape(3, 2, 3))


def test_sequences_get_gradients_of_their_own_lengths(engine):
    net = nl.NetChain([nl.Tanh, nl.Tanh], input=("Varying", 4))
    sequences = [X[:2], X, X[:1]]
    for x, at_input, inner in zip(sequences, net.gradient(sequences), net.gradient(sequences, 0), strict=True):
        close(inner, 1 - np.tanh(np.tanh(x)) ** 2)
        close(at_input, inner * (1 - np.tanh(x) ** 2))


def test_ports_must_be_chosen():
    edges = [(NetPort("x"), "a"), (NetPort("y"), "b")]
    net = nl.NetGraph({"a": nl.Ramp, "b": nl.Ramp}, edges, input={"x": 2, "y": 2})
    example = {"x": [1, -1], "y": [-1, 1]}
    assert net.gradient(example, "y", output="b").tolist() == [0, 1]
    with pytest.raises(nl.OptionError, match="`output=`"):
        net.gradient(example, "x")
    with pytest.raises(nl.OptionError, match="`at=`"):
        net.gradient(example, output="a")
    with pytest.raises(nl.OptionError, match="does not depend on 'y'"):
        net.gradient(example, "y", output="a")


def test_bad_weights_and_places_are_refused(net):
    with pytest.raises(nl.ShapeError, match="needs: a vector of 3 numbers"):
        net.gradient(X, weights=[1, 2])
    with pytest.raises(nl.ShapeError, match="for each example"):
        net.gradient(X, weights=np.ones((2, 3)))
    with pytest.raises(nl.DataError, match="NaN"):
        net.gradient(X, weights=[1, 2, np.nan])
    with pytest.raises(nl.OptionError, match="Did you mean 'tanh'"):
        net.gradient(X, "tan")
