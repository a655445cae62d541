import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest

import netlink as nl
from netlink import NetPort
from netlink.nets.net import MOST_DEPTH

INPUT = NetPort("Input")


def test_sizes_lists_and_dicts_are_layers():
    net = nl.NetChain([np.int64(3), [nl.Ramp, {"inner": 2}]], input=4)
    assert {name: spec.shape for name, spec in net.traced.arrays.items()} == {
        "0/weights": (3, 4),
        "0/biases": (3,),
        "1/1/inner/weights": (2, 3),
        "1/1/inner/biases": (2,),
    }


@pytest.mark.parametrize(
    ("layers", "words"),
    [
        ([], "at least one"),
        (3, "list or a dict"),
        ([3, nl.SoftmaxLayer], r"Write SoftmaxLayer\(…\)"),
        ([np.tanh], "ElementwiseLayer"),
        ([True], "Layer 0 must be"),
        ([2.5], "Layer 0 must be"),
        ({"a/b": 3}, 'no "/"'),
        ({"\x1b[2J": 3}, r"\\x1b"),
        ({1: 3}, "must be text"),
    ],
)
def test_what_is_not_a_layer_is_named(layers, words):
    with pytest.raises(nl.OptionError, match=words):
        nl.NetChain(layers)


def test_a_shape_error_says_where_what_and_how_to_go_on():
    with pytest.raises(nl.ShapeError) as caught:
        nl.NetChain({"hidden": 128, "pool": nl.PoolingLayer(2)}, input=4)
    where, needs, got, advice = str(caught.value).splitlines()
    assert where == 'layer "pool" (PoolingLayer) cannot follow "hidden" (LinearLayer).'
    assert needs.startswith("  needs: channels")
    assert got == "  got:   a vector of 128 numbers"
    assert "ReshapeLayer" in advice


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: nl.NetChain([3, nl.PoolingLayer(2)]), r"layer 1 \(PoolingLayer\) cannot follow 0"),
        (lambda: nl.NetChain({"a": {"b": 3}, "c": {"d": nl.PoolingLayer(2)}}), '"c/d".*"a/b"'),
        (lambda: nl.NetChain([3, nl.LinearLayer(2, input=4)]), "needs: a vector of 4.*\n.*3 numbers\n.*`input=`"),
        (lambda: nl.NetChain([3], output=nl.NetDecoder.classes([1, 2, 3, 4])), "4 numbers, one for each class"),
        (lambda: nl.NetGraph([2, 3, nl.TotalLayer()], [([0, 1], 2)], input=4), "2 numbers and a vector of 3"),
        (lambda: nl.NetChain([3, nl.MeanSquaredLossLayer()]), "Use a NetGraph"),
    ],
)
def test_misfits_are_found_as_the_net_is_made(make, words):
    with pytest.raises(nl.ShapeError, match=words):
        make()


@pytest.mark.parametrize(("output", "shape"), [(nl.NetDecoder.classes(["x", "y", "z"]), (3,)), ((2, 5), (2, 5))])
def test_the_last_linear_layer_takes_its_size_from_the_output(output, shape):
    assert nl.NetChain([4, [nl.LinearLayer(), nl.Tanh]], output=output).output_shapes == {"Output": shape}
    assert nl.NetChain([4, nl.LinearLayer(output=output)], input=2).output_shapes == {"Output": shape}


def test_one_number_before_a_sigmoid_stands_for_two_classes():
    net = nl.NetChain([nl.LinearLayer(), nl.LogisticSigmoid], output=nl.NetDecoder.classes(["no", "yes"]))
    assert net.output_shapes == {"Output": (1,)}


def test_outputs_come_in_the_graph_s_order():
    edges = [("b", NetPort("z")), ("a", NetPort("y")), (INPUT, ["c", "d"]), ("a", NetPort("again"))]
    net = nl.NetGraph({"a": nl.Ramp, "b": nl.Tanh, "c": nl.Ramp, "d": nl.Ramp}, edges, input=1)
    results = net([-2.0])
    assert list(results) == ["z", "y", "again", "c", "d"]
    assert results["z"] == pytest.approx(np.tanh(-2))
    assert results["y"] == results["again"] == 0


def test_an_input_may_be_an_output_too(engine):
    net = nl.NetGraph({"a": nl.Ramp}, [(INPUT, ["a", NetPort("same")])], input=2)
    assert {port: value.tolist() for port, value in net([1, -1]).items()} == {"same": [1, -1], "Output": [1, 0]}


def test_paths_may_overlap():
    net = nl.NetGraph([nl.Ramp] * 4, [(INPUT, 0, 1, 2), (INPUT, 0, 1, 3)], input=1)
    assert net.output_ports == ("2", "3")


def test_an_edge_given_twice_to_a_sum_is_refused_and_a_list_counts_twice():
    layers = {"a": nl.Ramp, "sum": nl.TotalLayer()}
    with pytest.raises(nl.ShapeError, match=r'given twice.*\(\["a", "a"\], "sum"\)'):
        nl.NetGraph(layers, [("a", "sum"), ("a", "sum")])
    with pytest.raises(nl.ShapeError, match="given twice"):
        nl.NetGraph({"a": 1, "loss": nl.MeanSquaredLossLayer()}, [("a", "loss"), (INPUT, "a", "loss")])
    doubling = nl.NetGraph(layers, [(["a", "a"], "sum")])
    assert doubling.changed(input=1)([3]) == doubling.rename("a", "b")([3]) == 6


@pytest.mark.parametrize(
    ("edges", "words"),
    [
        ([("a", "b")], '"c".*is in no edge'),
        ([("a", "b", "c", "a")], "cycle"),
        ([("a", "b", "c"), ("c", "c")], "2 edges end at it"),
        ([(["a", "b"], "c")], "takes 1 input, but 2 edges"),
        ([("a", "b", "d")], "no layer 'd'"),
        ([("Input", "a", "b", "c")], r'write NetPort\("Input"\)'),
        ([("a", "b", NetPort("c", "Target"))], "no input port 'Target'"),
        ([("a", ["b", "c"], NetPort("out"))], 'Two edges end at the port "out"'),
        ([(NetPort("x"), "a", "b", "c", NetPort("x"))], "both an input and an output"),
        (("a", "b"), "An edge is a tuple"),
        ([("a", [], "b", "c")], "An edge is a tuple"),
        ({"a": "b"}, "Edges come as a list"),
        (None, "Edges come as a list"),
    ],
)
def test_bad_edges_are_named(edges, words):
    with pytest.raises(nl.NetlinkError, match=words):
        nl.NetGraph({"a": 1, "b": 1, "c": 1}, edges)


def test_two_encoders_cannot_read_one_port():
    one, other = (nl.LinearLayer(1, input=nl.NetEncoder.image(4, scale=scale)) for scale in (1, 255))
    with pytest.raises(nl.OptionError, match="different encoders"):
        nl.NetGraph([one, other])


def test_a_net_cannot_be_changed_in_place():
    layers = {"a": 2}
    made = nl.NetInitialize(nl.NetChain(layers, input=3, output=2))
    layers["b"] = 3
    for net in (made, pickle.loads(pickle.dumps(made)), copy.deepcopy(made)):
        for mapping in (net.layers, net.input, net.output, net.arrays, net.layers["a"].values):
            with pytest.raises(TypeError, match="in place"):
                mapping["a"] = 1
            with pytest.raises(TypeError, match="in place"):
                mapping.clear()
        with pytest.raises(AttributeError):
            net.layers = {}
        with pytest.raises(ValueError, match="read-only"):
            net.arrays["a/weights"][0] = 1
        assert (len(net), len(net.arrays)) == (1, 2)


def test_a_pickle_holds_no_engine_state():
    net = nl.NetInitialize(nl.NetGraph([3, nl.Ramp], [(0, 1)], input=2))
    before = pickle.dumps(net)
    result, _ = net([1, 2]), net.activation([1, 2], 0)
    assert pickle.dumps(net) == before
    assert pickle.loads(before)([1, 2]).tolist() == result.tolist()


def test_building_printing_and_surgery_start_no_engine():
    code = """
import subprocess, netlink as nl
subprocess.Popen = None
net = nl.NetInitialize(nl.NetChain([3, nl.Ramp, 2], input=4)).drop(1).append(nl.Tanh)
print(net, net._repr_html_())
"""
    assert "Tanh" in subprocess.run([sys.executable, "-c", code], capture_output=True, check=True, text=True).stdout


def test_the_deepest_net_allowed_can_do_everything(tmp_path):
    layers = [2]
    for _ in range(MOST_DEPTH - 1):
        layers = [layers]
    net = nl.NetInitialize(nl.NetChain(layers, input=2))
    net.save(tmp_path / "deep.netlink")
    assert nl.load(tmp_path / "deep.netlink") == pickle.loads(pickle.dumps(net)) == copy.deepcopy(net) == net
    assert net.replace((0,) * MOST_DEPTH, nl.Ramp)([1, -1]).tolist() == [1, 0]
    assert "LinearLayer" in str(net)
    with pytest.raises(nl.OptionError, match="nested 64 deep"):
        nl.NetChain([net])


def test_lists_beyond_the_limits_are_refused_before_they_are_built():
    endless, doubling = [], [nl.Ramp]
    endless.append(endless)
    for _ in range(40):
        doubling = [doubling, doubling]
    with pytest.raises(nl.OptionError, match="nested"):
        nl.NetChain(endless)
    with pytest.raises(nl.OptionError, match="100,000 layers"):
        nl.NetChain(doubling)


def test_the_work_on_a_long_chain_is_in_proportion_to_its_length():
    def calls(count):
        made = 0

        def note(*_):
            nonlocal made
            made += 1

        sys.setprofile(note)
        try:
            net = nl.NetChain([2, nl.Ramp] * count, input=2)
            graph = nl.NetGraph(net.layers, [tuple(range(len(net)))], input=2)
            for each in (net, graph):
                assert len(str(each.insert(3, nl.Tanh).drop(5, 6).take(-1)).splitlines()) == 2 * count + 3
                assert len(list(each)) == 2 * count
        finally:
            sys.setprofile(None)
        return made

    assert calls(200) < 4.4 * calls(50)


def test_a_thousand_layers_are_evaluated(engine):
    net = nl.NetChain([nl.Ramp] * 1000, input=2)
    assert net.insert(500, nl.Tanh)([1, -1]) == pytest.approx([np.tanh(1), 0])
