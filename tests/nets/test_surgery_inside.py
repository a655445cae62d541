"""Surgery that reaches into parts which are not chains or graphs: imported nets and sequence operators."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import netlink as nl
from tests.formats.mxnet_files import classifier

IMAGES = np.random.default_rng(0).uniform(0, 255, (3, 3, 8, 8)).astype(np.float32)
SEQUENCES = [np.ones((2, 3)), np.arange(15).reshape(5, 3) / 15]


def close(one, other):
    assert_allclose(one, other, rtol=1e-4, atol=1e-4)


@pytest.fixture
def imported(tmp_path):
    return nl.load(classifier(tmp_path).path, input=(3, 8, 8))


@pytest.fixture
def mapped():
    layers = {"map": nl.NetMapOperator([4, nl.Ramp]), "last": nl.SequenceLastLayer()}
    return nl.NetInitialize(nl.NetChain(layers, input=("Varying", 3)))


def test_an_imported_net_gets_a_new_head(imported, engine):
    features = imported.activation(IMAGES, "fc1_output")
    close(imported.take("fc1").append(nl.Tanh)(IMAGES), np.tanh(features))
    close(imported.prepend(nl.Ramp).prepare()(IMAGES[0]), imported(IMAGES[0]))
    net = imported.take("fc1").append({"head": nl.LinearLayer(), "soft": nl.SoftmaxLayer()})
    trained = nl.NetTrain(net, (IMAGES, ["a", "b", "a"]), max_training_rounds=1, progress=False)
    assert trained.classes == ["a", "b"]


def test_a_path_leads_into_an_imported_net(imported):
    net = nl.NetChain({"base": imported, "head": nl.Tanh})
    inner = net.activation(IMAGES, "base/fc1")
    close(inner, imported.take("fc1")(IMAGES))
    after = imported.node_names[imported.node_names.index("fc1") + 1]
    close(net.take(("base", after), "head")(inner), net(IMAGES))
    assert net["base", "fc1_weight"] is imported.arrays["fc1_weight"]
    assert "ImportedNet" in net._repr_html_()
    assert "fc1" in imported._repr_html_()


def test_gradients_of_an_imported_net(imported):
    net = imported.take("fc1")
    close(net.gradient(IMAGES, "fc1_bias"), np.full(net["fc1_bias"].shape, len(IMAGES)))
    assert net.gradient(IMAGES).shape == IMAGES.shape


def test_a_path_leads_into_an_operator(mapped):
    (inner,) = mapped["map"].children
    linear = mapped["map", inner, 0]
    assert linear.input == {"Input": (3,)}
    last = linear([sequence[-1] for sequence in SEQUENCES])
    close(mapped.replace(("map", inner, 1), nl.Tanh)(SEQUENCES), np.tanh(last))
    close(mapped.drop(("map", inner, 1))(SEQUENCES), last)
    close(mapped.rename(("map", inner, 0), "linear")(SEQUENCES), mapped(SEQUENCES))
    close(mapped["last"](mapped["map"](SEQUENCES)), mapped(SEQUENCES))
    with pytest.raises(nl.OptionError, match="NetMapOperator"):
        mapped.take(("map", inner))


def test_an_operator_s_layer_takes_the_size_of_an_element():
    assert nl.NetChain([nl.NetMapOperator(nl.LinearLayer())], input=(5, 2), output=(5, 3)).output_shapes == {
        "Output": (5, 3)
    }


def test_shared_arrays_outlive_the_layer_that_brought_them():
    layer = nl.NetInitialize(nl.LinearLayer(2, input=2, share="both"))
    net = layer.append(nl.LinearLayer(2, share="both"))
    close(net([1, 2]), layer(layer([1, 2])))
    close(net.drop(0)([1, 2]), layer([1, 2]))
    close(net[1]([1, 2]), layer([1, 2]))
