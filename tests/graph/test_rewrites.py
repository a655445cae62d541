import numpy as np
import pytest

import netlink as nl
from netlink import engine as engines
from netlink.engine.mxnet.blocking import pad_channels
from netlink.graph import GraphBuilder, rewrite
from netlink.graph.rewrites import fold_batch_norms, pool_before_ramp

RANDOM = np.random.default_rng(0)
STATISTICS = {name: RANDOM.uniform(0.5, 2, 3) for name in ("gamma", "beta", "mean", "variance")}


def operators(graph):
    return [node.op for node in graph.nodes if node.op != "null"]


@pytest.mark.parametrize("fix_gamma", [None, False])
@pytest.mark.parametrize("biases", [{}, {"b": RANDOM.normal(size=3)}])
def test_a_folded_normalization_gives_the_same_result(fix_gamma, biases):
    arrays = {"w": RANDOM.normal(size=(3, 2, 1, 1)), **biases}
    builder = GraphBuilder()
    inputs = map(builder.variable, ("x", *arrays))
    y = builder.op("Convolution", *inputs, kernel=(1, 1), num_filter=3, no_bias=not biases)
    y = builder.op("BatchNorm", y, *map(builder.variable, STATISTICS), fix_gamma=fix_gamma, eps=0.1)
    folded = fold_batch_norms(builder.build({"y": y}), {**arrays, **STATISTICS})
    assert operators(folded) == ["Convolution"]
    x = RANDOM.normal(size=(4, 2, 1, 1))
    gamma, beta, mean, variance = STATISTICS.values()
    linear = x[..., 0, 0] @ arrays["w"][..., 0, 0].T + biases.get("b", 0)
    expected = (linear - mean) / np.sqrt(variance + 0.1) * (1 if fix_gamma is None else gamma) + beta
    (result,) = engines.evaluate(engines.Target(), engines.Program(folded, {}), {"x": x})
    np.testing.assert_allclose(result[..., 0, 0], expected, atol=1e-5)


def test_a_ramp_moves_behind_maximum_pooling_only():
    def rewritten(pool_type, also_ramp=False):
        builder = GraphBuilder()
        ramp = builder.op("Activation", builder.variable("x"), act_type="relu")
        outputs = {"y": builder.op("Pooling", ramp, kernel=(2, 2), pool_type=pool_type)}
        return operators(pool_before_ramp(builder.build({**outputs, "ramp": ramp} if also_ramp else outputs)))

    assert rewritten("max") == ["Pooling", "Activation"]
    assert rewritten("avg") == rewritten("max", also_ramp=True) == ["Activation", "Pooling"]


def test_padded_channels_change_neither_values_nor_gradients():
    layers = [nl.ConvolutionLayer(10, 3), nl.LogisticSigmoid, nl.PoolingLayer(2), nl.ConvolutionLayer(20, 2), nl.Tanh]
    net = nl.NetInitialize(nl.NetChain(layers, input=(3, 7, 7)))
    graph = net.evaluation.compile(net.input_shapes).program.graph
    padded = pad_channels(graph, net.arrays, 16)
    assert [node.get("num_filter") for node in padded.nodes if node.op == "Convolution"] == [16, 32]
    assert operators(padded).count("slice_axis") == 1
    # In 64 bits, the engine binds the graph as it is.
    programs = [engines.Program(graph, net.arrays, "Real64"), engines.Program(padded, net.arrays)]
    feed, names = {"Input": RANDOM.normal(size=(2, 3, 7, 7))}, ["Input", *net.arrays]
    plain, wide = (engines.ask(engines.Target(), "gradients", program, feed, names) for program in programs)
    np.testing.assert_allclose(wide[0], plain[0], atol=1e-5)
    for name in names:
        np.testing.assert_allclose(wide[1][name], plain[1][name], atol=1e-4)


def test_channels_are_padded_where_gluon_spells_out_the_layout():
    builder = GraphBuilder()
    y = builder.op("Convolution", *map(builder.variable, "xw"), kernel=(1, 1), num_filter=1000, layout="NCHW")
    y = builder.op("Pooling", y, kernel=(2, 2), layout="NCHW")
    padded = pad_channels(builder.build({"y": y}), {"w": np.ones((1000, 16, 1, 1))}, 16)
    assert operators(padded)[-3:] == ["Convolution", "Pooling", "slice_axis"]


def test_a_new_constant_never_takes_the_name_of_a_later_one():
    builder = GraphBuilder()
    y = builder.op("negative", builder.variable("x"))
    graph = builder.build({"y": builder.op("broadcast_add", y, builder.constant([10]))})

    def rule(builder, node, _):
        return builder.op("broadcast_mul", *node.inputs, builder.constant([-1])) if node.op == "negative" else None

    program = engines.Program(rewrite(graph, rule), {})
    assert engines.evaluate(engines.Target(), program, {"x": np.array([3.0])})[0] == [7]


def test_selu_has_the_right_gradient():
    builder = GraphBuilder()
    program = engines.Program(builder.build({"y": builder.op("LeakyReLU", builder.variable("x"), act_type="selu")}), {})
    _, gradients = engines.ask(engines.Target(), "gradients", program, {"x": np.array([[-2.0, 1.0]])}, ["x"])
    np.testing.assert_allclose(gradients["x"], [[1.0507 * 1.67326 * np.exp(-2), 1.0507]], rtol=1e-4)


def test_the_last_step_has_the_right_gradient_with_no_lengths():
    builder = GraphBuilder()
    program = engines.Program(builder.build({"y": builder.op("SequenceLast", builder.variable("x"), axis=1)}), {})
    x = RANDOM.normal(size=(2, 3, 1))
    last, gradients = engines.ask(engines.Target(), "gradients", program, {"x": x}, ["x"])
    np.testing.assert_allclose(last, x[:, -1], rtol=1e-6)
    assert gradients["x"][..., 0].tolist() == [[0, 0, 1]] * 2


def test_a_new_node_never_takes_the_name_of_a_later_one():
    builder = GraphBuilder()
    graph = builder.build({"y": builder.op("sum", builder.op("tanh", builder.variable("x")), axis=1)})
    changed = rewrite(graph, lambda new, node, _: new.op("sum", *node.inputs, axis=2) if node.op == "tanh" else None)
    assert [node.name == graph.nodes[-1].name for node in changed.nodes] == [False, False, True]
