import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import netlink as nl
from netlink import NetPort

X = np.random.default_rng(0).normal(size=(5, 4)).astype(np.float32)
PIXELS = np.random.default_rng(1).integers(0, 256, (5, 6, 6), np.uint8)
IMAGE = nl.NetEncoder.image((6, 6), color_space="Grayscale", mean=0.5, std=0.25)
CLASSES = nl.NetDecoder.classes(["a", "b", "c"])


def linear(layer, x):
    return x @ layer.arrays["weights"].T + layer.arrays["biases"]


def close(one, other):
    assert_allclose(one, other, rtol=1e-4, atol=1e-5)


@pytest.fixture(scope="module")
def mlp():
    return nl.NetInitialize(nl.NetChain({"hidden": 8, "ramp": nl.Ramp, "out": 3}, input=4))


@pytest.fixture(scope="module")
def classifier():
    layers = {"features": [nl.ConvolutionLayer(2, 3), nl.Tanh, nl.FlattenLayer()], "out": 3, "soft": nl.SoftmaxLayer()}
    return nl.NetInitialize(nl.NetChain(layers, input=IMAGE, output=CLASSES))


@pytest.fixture(scope="module")
def residual():
    layers = {"stem": 6, "inner": 6, "tanh": nl.Tanh, "sum": nl.TotalLayer(), "out": 3}
    edges = [("stem", "inner", "tanh"), (["stem", "tanh"], "sum", "out")]
    return nl.NetInitialize(nl.NetGraph(layers, edges, input=4, output=CLASSES))


@pytest.fixture(scope="module")
def two_heads():
    edges = [(NetPort("x"), "trunk", ["kind", "size"]), ("kind", NetPort("Kind")), ("size", NetPort("Size"))]
    return nl.NetInitialize(nl.NetGraph({"trunk": 6, "kind": 3, "size": 1}, edges, input=4, output={"Kind": CLASSES}))


def test_a_part_is_found_by_position_name_or_path(classifier):
    assert classifier[1] == classifier["out"] == classifier[-2] == classifier[np.int64(1)]
    assert classifier["features", 0] == classifier["features/0"] == classifier[0][0] == classifier[0, "0"]
    assert classifier["features", 0, "weights"] is classifier.arrays["features/0/weights"]
    assert list(classifier) == [classifier[0], classifier[1], classifier[2]]
    assert "out" in classifier
    assert "other" not in classifier


@pytest.mark.parametrize(
    ("key", "words"),
    [("hiden", "Did you mean 'hidden'"), (3, "0 to 2"), (True, "no layer True"), (("out", "weight"), "'weights'")],
)
def test_an_unknown_key_is_named(mlp, key, words):
    with pytest.raises(nl.OptionError, match=words) as caught:
        mlp[key]
    assert isinstance(caught.value, LookupError)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_parts_are_callable_one_after_another(classifier, engine):
    values = PIXELS
    for part in (*classifier["features"], classifier["out"]):
        values = part(values)
    close(classifier["soft"](values, "Probabilities"), classifier(PIXELS, "Probabilities"))


@pytest.mark.parametrize("cut", [1, 2, "out"])
def test_the_two_slices_of_a_chain_make_the_whole(classifier, cut):
    front, back = classifier[:cut], classifier[cut:]
    assert (front.encoder("Input"), front.classes) == (IMAGE, None)
    assert (back.encoder("Input"), back.classes) == (None, ["a", "b", "c"])
    close(back(front(PIXELS), "Probabilities"), classifier(PIXELS, "Probabilities"))
    assert front.join(back) == classifier


@pytest.mark.parametrize("span", [slice(2, 1), slice(5, None), slice(None, None, 2), slice(None, None, -1)])
def test_a_slice_that_is_no_chain_is_refused(mlp, span):
    with pytest.raises(nl.OptionError, match="slice"):
        mlp[span]


def test_take_includes_both_ends(mlp):
    hidden = np.maximum(linear(mlp["hidden"], X), 0)
    close(mlp.take("ramp")(X), hidden)
    close(mlp.take("ramp", "out")(linear(mlp["hidden"], X)), mlp(X))
    assert mlp.take(1) == mlp.take(0, "ramp") == mlp[:2]
    assert mlp.take(-1) == mlp
    with pytest.raises(nl.OptionError, match='"out" does not come before "hidden"'):
        mlp.take("out", "hidden")


def test_take_follows_paths(classifier):
    front, back = classifier.take(("features", 0)), classifier.take("features/1", "soft")
    assert front.output_shapes == {"Output": (2, 4, 4)}
    assert (front.encoder("Input"), back.input) == (IMAGE, {"Input": (2, 4, 4)})
    close(back(front(PIXELS), "Probabilities"), classifier(PIXELS, "Probabilities"))
    close(classifier.take("features/1", "features/1")(front(PIXELS)), np.tanh(front(PIXELS)))


def test_a_part_s_own_decoder_does_not_come_back(classifier):
    net = nl.NetInitialize(nl.NetChain({"base": classifier, "head": 2}))
    assert net.take("base")(PIXELS).shape == net["base"](PIXELS).shape == net.drop("head")(PIXELS).shape == (5, 3)
    assert net.drop("base/features").input == {"Input": (32,)}


def test_drop(mlp, classifier):
    close(mlp.drop("ramp")(X), linear(mlp["out"], linear(mlp["hidden"], X)))
    assert mlp.drop(0) == mlp[1:]
    assert mlp.drop(slice(1, None)) == mlp.drop("ramp", "out") == mlp.drop([1, "out"]) == mlp[:1]
    inner = classifier.drop(("features", 1))
    assert (list(inner["features"].layers), inner.input, inner.output) == (
        ["0", "1"],
        classifier.input,
        classifier.output,
    )
    assert classifier.drop(-1).classes is None
    assert classifier.drop("features/0").input == {"Input": (2, 4, 4)}
    with pytest.raises(nl.OptionError, match="every layer"):
        mlp.drop(0, -1)


def test_append_and_prepend(classifier, mlp):
    longer = classifier.append(nl.Tanh)
    assert (longer.encoder("Input"), longer.classes) == (IMAGE, None)
    close(longer(PIXELS), np.tanh(classifier(PIXELS, "Probabilities")))
    close(mlp.prepend(nl.Tanh)(X), mlp(np.tanh(X)))
    assert classifier.prepend(nl.Tanh).input == {"Input": (1, 6, 6)}
    assert classifier.prepend(nl.Tanh, input=IMAGE).encoder("Input") == IMAGE
    assert classifier.prepend(nl.Tanh).classes == classifier.classes
    assert mlp.prepend(4, input=9).traced.arrays["0/weights"].shape == (4, 9)
    assert mlp.append(nl.SoftmaxLayer(), output=CLASSES).classes == ["a", "b", "c"]
    assert list(mlp.append(2, nl.Tanh).layers)[3:] == list(mlp.append([2, nl.Tanh]).layers)[3:] == ["3", "4"]
    assert list(mlp.append([2, nl.Tanh], name="head")["head"].layers) == ["0", "1"]
    with pytest.raises(nl.OptionError, match='already has a layer "out"'):
        mlp.append({"out": 2})


def test_a_single_layer_grows_into_a_chain(mlp):
    close(mlp["hidden"].append(nl.Ramp).append(mlp["out"])(X), mlp(X))
    close(mlp["out"].prepend(mlp["hidden"], nl.Ramp)(X), mlp(X))
    with pytest.raises(nl.OptionError, match="chain or a graph"):
        mlp["out"].take(0)


def test_insert_numbers_positions_anew_and_keeps_names():
    net = nl.NetInitialize(nl.NetChain([8, 3], input=4, output=CLASSES)).rename(1, "out").append(3)
    longer = net.insert(1, nl.Ramp).insert("out", nl.Tanh, name="tanh").insert(5, nl.Ramp)
    assert list(longer.layers) == ["0", "1", "tanh", "out", "4", "5"]
    assert longer.arrays["out/weights"] is net.arrays["out/weights"]
    assert net.insert(0, nl.Ramp) == net.prepend(nl.Ramp)
    assert list(nl.NetChain({"1": 2, "x": 3}).insert(1, 4).layers) == ["1", "1_2", "x"]


def test_insert_inside_a_part_keeps_the_coders(classifier):
    net = classifier.insert("features/1", nl.Ramp)
    assert (len(net["features"]), net.input, net.output) == (4, classifier.input, classifier.output)


def test_replace_keeps_a_decoder_while_it_fits(classifier):
    assert classifier.replace("features/1", nl.Ramp).output == classifier.output
    assert classifier.replace("features/0", nl.ConvolutionLayer(2, 3)).input == classifier.input
    assert classifier.replace("out", 3).classes == ["a", "b", "c"]
    assert classifier.replace("out", 5).classes is None
    assert classifier.replace("Output", None)(PIXELS).shape == (5, 3)
    assert classifier.replace("Output", nl.NetDecoder.classes([7, 8, 9])).classes == [7, 8, 9]
    assert classifier.replace("Input", (1, 6, 6)).encoder("Input") is None


def test_a_new_head_learns_new_classes_over_frozen_features(classifier):
    net = classifier.replace("out", nl.LinearLayer())
    data = (PIXELS, ["x", "y", "x", "y", "y"])
    trained = nl.NetTrain(net, data, max_training_rounds=2, learning_rate_multipliers={"features": 0}, progress=False)
    assert trained.classes == ["x", "y"]
    assert_array_equal(trained["features/0/weights"], classifier["features/0/weights"])
    assert trained.drop(-1).training is None


def test_an_edit_that_no_longer_fits_the_arrays_is_an_error(mlp):
    with pytest.raises(nl.ShapeError, match="out/weights"):
        mlp.replace("hidden", 9)
    with pytest.raises(nl.ShapeError, match="needs: a vector of 5 numbers"):
        mlp.join(nl.NetChain([2], input=5))


def test_join_tells_equal_names_apart():
    net = nl.NetInitialize(nl.NetChain({"out": 4, "1": nl.Tanh}, input=4))
    thrice = net.join(net, net)
    assert list(thrice.layers) == ["out", "1", "out_2", "3", "out_3", "5"]
    close(thrice(X), net(net(net(X))))


def test_rename_moves_arrays_and_edges(classifier, residual):
    net = classifier.rename({"features/0": "conv", "features": "out", "out": "features"})
    assert set(net.arrays) == {"out/conv/weights", "out/conv/biases", "features/weights", "features/biases"}
    close(net(PIXELS, "Probabilities"), classifier(PIXELS, "Probabilities"))
    close(residual.rename("stem", "root")(X, "Raw"), residual(X, "Raw"))
    with pytest.raises(nl.OptionError, match='Two layers would be called "out"'):
        classifier.rename("soft", "out")
    with pytest.raises(nl.OptionError, match='no "/"'):
        classifier.rename("soft", "a/b")


def test_set_arrays(mlp):
    weights = np.ones((3, 8))
    net = mlp.with_arrays({"out/weights": weights, "out/biases": [1, 2, 3]})
    weights[:] = 0
    close(net(X), mlp.take("ramp")(X).sum(1, keepdims=True) + np.array([1, 2, 3]))
    assert "out/weights" not in mlp.with_arrays({"out/weights": None}).arrays
    precise = mlp.with_arrays(mlp.arrays, np.float64).with_arrays({"out/biases": [0.1, 0.2, 0.3]})
    assert precise.arrays["out/biases"][0] == 0.1


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"out/weight": 0}, "Did you mean 'out/weights'"),
        ({"out/biases": [1, 2]}, "out/biases.*shape"),
        ({"out/biases": [1, 2, np.nan]}, "NaN"),
        ({"out/biases": [1, 2, 1e300]}, "infinite"),
        ({"out/biases": ["1", "2", "3"]}, "needs numbers"),
        ({"out/weights": [[1], [2, 3]]}, "differ in length"),
        ([1, 2], "dict"),
    ],
)
def test_bad_arrays_are_refused(mlp, arrays, words):
    with pytest.raises(nl.NetlinkError, match=words):
        mlp.with_arrays(arrays)


def test_a_graph_is_cut_where_its_branches_meet(residual):
    stem = linear(residual["stem"], X)
    block = residual.take("inner", "sum")
    assert (block.input, block.classes) == ({"Input": (6,)}, None)
    close(block(stem), stem + np.tanh(linear(residual["inner"], stem)))
    close(residual.take("sum")(X), block(stem))
    assert residual.take("out", "out").classes == ["a", "b", "c"]
    ports = residual.take("tanh", "sum")
    close(ports({"stem": stem, "inner": X[:, :1].repeat(6, 1)}), stem + np.tanh(X[:, :1]))
    assert list(residual.take(["tanh", "stem"])(X)) == ["tanh", "stem"]
    with pytest.raises(nl.OptionError, match="Use `take`"):
        residual[1:]


def test_a_graph_s_layers_are_dropped_inserted_and_replaced(residual):
    stem = linear(residual["stem"], X)
    inner = linear(residual["inner"], stem)
    close(residual.drop("tanh").activation(X, "sum"), stem + inner)
    close(residual.replace("tanh", nl.Ramp).activation(X, "sum"), stem + np.maximum(inner, 0))
    close(residual.insert("tanh", nl.Ramp).activation(X, "sum"), stem + np.tanh(np.maximum(inner, 0)))
    close(residual.drop("stem")(stem, "Raw"), residual(X, "Raw"))
    close(residual.drop("out")(X), stem + np.tanh(inner))
    close(residual.append(nl.Tanh)(X), np.tanh(residual.activation(X, "out")))
    close(residual.prepend(nl.Tanh)(X, "Raw"), residual(np.tanh(X), "Raw"))
    with pytest.raises(nl.ShapeError, match="several ports"):
        residual.drop("sum")
    with pytest.raises(nl.ShapeError, match="2 inputs"):
        residual.insert("sum", nl.Ramp)


def test_a_cut_inside_a_block_is_not_mistaken_for_the_branch_around_it():
    layers = {"first": nl.Ramp, "block": [nl.Tanh, nl.Ramp], "sum": nl.TotalLayer()}
    net = nl.NetGraph(layers, [("first", "block"), (["first", "block"], "sum")], input=1)
    assert net.take("block/0", "sum").input_ports == ("Input",)
    assert net.take("block/1", "sum")({"Input": [1], "block": [10]}) == 11
    assert net.drop("first").drop("block/0")([3]) == 6
    with pytest.raises(nl.ShapeError, match="cannot take them all"):
        net.replace("sum", nl.Ramp)


def test_take_leaves_out_what_only_the_rest_of_a_block_needs():
    block = nl.NetGraph([nl.Ramp, nl.CatenateLayer()], [(NetPort("p"), 0), ([0, NetPort("q")], 1)])
    net = nl.NetGraph({"a": nl.Ramp, "b": nl.Tanh, "block": block}, [(["a", "b"], "block")], input=1)
    assert list(net.take("block/0").layers) == ["a", "block"]
    assert net.activation([2], "block/0") == 2


def test_a_dropped_array_does_not_become_an_input():
    net = nl.NetGraph([nl.Ramp, nl.NetArrayLayer(2), nl.TotalLayer()], [([0, 1], 2)], input=2)
    with pytest.raises(nl.ShapeError, match="nothing can stand in"):
        net.drop(1)


def test_one_head_of_a_graph(two_heads):
    assert two_heads.drop("size") == two_heads.take("kind") == two_heads.take("Kind")
    assert list(two_heads.take("Kind")(X)) == list(two_heads(X)["Kind"])
    assert two_heads.take("size").input_ports == ("x",)
    with pytest.raises(nl.ShapeError, match="`take` one first"):
        two_heads.append(nl.Ramp)


def test_a_graph_keeps_the_order_of_its_ports_and_inputs():
    edges = [(NetPort("x"), "cat"), (NetPort("y"), "t"), (NetPort("z"), "cat"), ("t", "cat")]
    layers = {"cat": nl.CatenateLayer(), "t": nl.Ramp}
    net = nl.NetGraph(layers, edges, input=dict.fromkeys("xyz", 1)).insert("t", nl.Ramp).rename("cat", "joined")
    assert net.input_ports == ("x", "y", "z")
    assert net({"x": [1], "y": [2], "z": [3]}).tolist() == [1, 3, 2]


def test_a_loss_is_added_to_a_graph_and_dropped_again(residual):
    with_loss = residual.append(nl.MeanSquaredLossLayer(), name="loss")
    assert with_loss.input_ports == ("Input", "Target")
    close(with_loss.drop("loss")(X), residual.activation(X, "out"))
    close(with_loss.activation({"Input": X, "Target": X[:, :3]}, "out"), residual.activation(X, "out"))


def test_activations(classifier, engine):
    found = classifier.activation(PIXELS, ["features/0", ("features", 1), -1])
    close(found["features", 1], np.tanh(found["features/0"]))
    close(found[-1], classifier(PIXELS, "Probabilities"))
    close(classifier.activation(PIXELS[2], "features/0"), found["features/0"][2])


def test_edited_nets_are_saved_and_loaded(residual, classifier, tmp_path):
    for net in (residual.take("inner", "sum"), residual.drop("tanh"), classifier.take("features/1", "soft")):
        net.save(tmp_path / "net.netlink")
        assert nl.load(tmp_path / "net.netlink") == net


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(st.sampled_from(["insert", "drop", "replace", "take"]), st.integers(0, 20)), max_size=6))
def test_chains_and_graphs_are_edited_as_a_list_is(edits):
    def scaling(factor):
        return nl.LinearLayer(1, input=1, biases=False).with_arrays({"weights": [[factor]]})

    factors = [2, 3, 5]
    layers = [scaling(factor) for factor in factors]
    nets = [nl.NetChain(layers), nl.NetGraph(layers, [(0, 1, 2)])]
    for new, (edit, position) in enumerate(edits, 7):
        position %= len(factors)
        if edit == "drop" and len(factors) == 1:
            continue
        arguments = (position,) if edit in ("drop", "take") else (position, scaling(new))
        nets = [getattr(net, edit)(*arguments) for net in nets]
        stop = {"insert": position, "take": None}.get(edit, position + 1)
        factors[position + (edit == "take") : stop] = [new] * (len(arguments) - 1)
    for net in nets:
        assert {name: a.item() for name, a in net.arrays.items()} == {f"{n}/weights": f for n, f in enumerate(factors)}
        assert net([1.0]).item() == pytest.approx(np.prod(factors))
