from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import netlink as nl
from netlink import NetPort

X = np.random.default_rng(0).normal(size=(70, 4)).astype(np.float32)
CLASSES = nl.NetDecoder.classes(["a", "b", "c"])


def close(one, other):
    assert_allclose(one, other, rtol=1e-4, atol=1e-5)


def expected(net, x):
    return np.tanh(x @ net["0/weights"].T)


@pytest.fixture(scope="module")
def net():
    return nl.NetInitialize(nl.NetChain([3, nl.Tanh], input=4))


@pytest.fixture(scope="module")
def joined():
    return nl.NetGraph([nl.CatenateLayer()], [([NetPort("x"), NetPort("y")], 0)], input={"x": 1, "y": 2})


@pytest.mark.parametrize("count", [1, 2, 9, 33, 70])
@pytest.mark.parametrize("batch_size", [None, 1, 16])
def test_a_batch_of_any_size_equals_one_by_one(net, engine, count, batch_size):
    batch = net(X[:count], batch_size=batch_size)
    close(batch, [net(x) for x in X[:count]])
    close(batch, expected(net, X[:count]))


def test_a_batch_larger_than_the_engine_s(net):
    many = np.random.default_rng(1).normal(size=(10_001, 4))
    close(net(many), expected(net, many))


@pytest.mark.parametrize(
    "form",
    [
        np.ndarray.tolist,
        list,
        tuple,
        np.asfortranarray,
        pd.DataFrame,
        lambda x: x.astype(">f8"),
        lambda x: {"Input": x},
    ],
)
def test_the_forms_of_a_batch(net, form):
    close(net(form(X)), expected(net, X))


def test_pandas_goes_by_position(net):
    frame = pd.DataFrame(X, index=range(70, 0, -1), columns=list("abcd"))
    close(net(frame), expected(net, X))
    close(net(frame.astype("Float64")), expected(net, X))
    close(net(frame.iloc[3]), expected(net, X[3]))
    close(net(pd.Series(list(X), index=frame.index)), expected(net, X))
    with pytest.raises(nl.DataError, match="xample 2"):
        net(frame.astype("Float64").mask(frame == X[2, 1]))


def test_results_are_the_caller_s_own(net):
    first = net(X[0])
    kept = first.copy()
    net(X[1])[:] = 0
    assert first.tolist() == kept.tolist()


def test_ports_come_as_a_dict_a_list_of_dicts_or_a_frame(joined):
    assert joined({"y": [2, 3], "x": [1]}).tolist() == [1, 2, 3]
    columns = {"y": [[2, 3], [5, 6]], "x": [[1], [4]]}
    for batch in (columns, pd.DataFrame(columns), pd.DataFrame(columns).to_dict("records")):
        assert joined(batch).tolist() == [[1, 2, 3], [4, 5, 6]]


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ([1, 2, 3], "takes a dict"),
        ({"x": [1]}, "nothing for the port 'y'"),
        ({"x": [1], "y": [2, 3], "z": 1}, "'z', which is not a port"),
        ({"x": [1], "y": [[2, 3]]}, "'x' was given one example, and 'y' a batch"),
        ({"x": [[1], [2]], "y": [[2, 3]]}, "differ in length"),
        ({"x": np.empty((0, 1)), "y": [[2, 3]]}, "differ in length"),
    ],
)
def test_bad_ports_are_named(joined, inputs, words):
    with pytest.raises(nl.NetlinkError, match=words):
        joined(inputs)


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ([1, 2, 3], "needs: a vector of 4 numbers"),
        (np.zeros((2, 2, 4)), r"shape \(2, 2, 4\)"),
        (np.zeros((0, 5)), r"shape \(0, 5\)"),
        (np.zeros(0), "needs: a vector of 4 numbers"),
        ([[1, 2, 3, 4], [1, 2]], "example 1"),
        (np.array([1, 2, np.nan, 4]), "NaN"),
        (np.array([1, 2, 1e300, 4]), "too large"),
        (np.ma.masked_array([1, 2, 3, 4], [0, 1, 0, 0]), "masked"),
        ("text", "encoder"),
        (None, "None"),
        ({"input": [1, 2, 3, 4]}, "Did you mean 'Input'"),
    ],
)
def test_bad_input_is_named(net, inputs, words):
    with pytest.raises(nl.NetlinkError, match=words):
        net(inputs)


@pytest.mark.parametrize(
    ("options", "words"),
    [({"batchsize": 2}, "'batch_size'"), ({"batch_size": 0}, "batch_size"), ({"working_precision": ["x"]}, "Real32")],
)
def test_bad_options_are_named(net, options, words):
    with pytest.raises(nl.OptionError, match=words):
        net(X[0], **options)


def test_an_empty_batch_gives_an_empty_result(net, joined):
    for empty in ([], X[:0], pd.DataFrame(X[:0])):
        assert net(empty).shape == (0, 3)
    classifier = net.changed(output=CLASSES)
    assert len(classifier([])) == 0
    assert classifier(X[:0], "Probabilities").shape == (0, 3)
    assert joined({"x": [], "y": []}).shape == (0, 3)
    assert nl.NetInitialize(nl.LinearLayer(2, input=nl.NetEncoder.image(4)))([]).shape == (0, 2)
    assert nl.Ramp.changed(input=("Varying", 2))(np.empty((0, 3, 2))) == []


def test_a_net_that_is_not_ready_says_what_it_lacks():
    with pytest.raises(nl.OptionError, match=r'not initialized.*"0/weights".*NetInitialize'):
        nl.NetChain([3], input=4)(X)
    with pytest.raises(nl.ShapeError, match="has no size"):
        nl.NetChain([nl.LinearLayer()], input=4)(X)


def test_a_net_with_no_input_shape_takes_one_example():
    assert nl.NetChain([nl.Ramp, nl.FlattenLayer()])([[1, -1], [-2, 2]]).tolist() == [1, 0, 0, 2]


def test_a_property_goes_to_the_decoders_that_have_it():
    layers = {"kind": [3, nl.SoftmaxLayer()], "size": 1, "plain": 2}
    net = nl.NetInitialize(nl.NetGraph(layers, input=4, output={"kind": CLASSES, "size": nl.NetDecoder.scalar()}))
    results = net(X[0], "Probabilities")
    assert (results["kind"].shape, type(results["size"]), results["plain"].shape) == ((3,), float, (2,))
    assert net(X[0], "kind") == net(X[0])["kind"] == "abc"[results["kind"].argmax()]
    with pytest.raises(nl.OptionError, match="Did you mean 'Probabilities'"):
        net(X[0], "Probabilitys")


@pytest.mark.parametrize("last", [[], [nl.SoftmaxLayer()]])
def test_an_overflow_never_becomes_a_class(engine, last):
    net = nl.NetChain([3, *last], input=2).with_arrays({"0/weights": np.full((3, 2), 1e30), "0/biases": [0, 0, 0]})
    batch = [[0, 0], [1e30, 1e30]]
    assert not np.isfinite(net(batch)[1]).any()
    with pytest.raises(nl.DataError, match=r"(NaN|infinite value) for example 1"):
        net.changed(output=CLASSES)(batch)


def test_real64_arrays_are_evaluated_in_real64(net):
    precise = net.with_arrays(net.arrays, np.float64)
    assert_allclose(precise(X.astype(float)), expected(precise, X), rtol=1e-12)
    assert net(X, working_precision="Real64").dtype == np.float64


def test_calls_from_several_threads(net):
    nets = [nl.NetInitialize(net, all=True, random_seed=seed) for seed in range(3)]

    def difference(number):
        each, x = nets[number % 3], X[number % 70] if number % 2 else X[: 1 + number % 40]
        return np.abs(each(x, batch_size=16) - expected(each, x)).max()

    with ThreadPoolExecutor(6) as threads:
        assert max(threads.map(difference, range(300))) < 1e-5
