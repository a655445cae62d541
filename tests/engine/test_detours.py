"""Short graphs on which an engine's own kernels give a wrong gradient, against finite differences in 64 bits."""

import numpy as np
import pytest

from netlink.engine import Program, Target, ask, evaluate
from netlink.graph import GraphBuilder

TARGETS = {"mxnet": Target(), "torch": Target("torch", None)}


def convolution(channels, inputs, rank=2, groups=1):
    options = {"kernel": (1,) * rank, "num_filter": channels, "num_group": groups, "no_bias": True}
    return "Convolution", options, (channels, inputs // groups, *(1,) * rank)


def batch_norm(channels, axis=1):
    return "BatchNorm", {"axis": axis, "fix_gamma": False, "eps": 0.1}, *[(channels,)] * 4


RAMP = ("Activation", {"act_type": "relu"})
SWAP = ("SwapAxis", {"dim1": 1, "dim2": 3})
FLATTEN, SOFTMAX = ("Flatten", {}), ("softmax", {})
CUT = ("slice", {"begin": (None, 1, 1), "end": (None, -2, 3)})
VOLUME, IMAGE = (2, 3, 2, 3, 2), (2, 3, 4, 5)

CHAINS = {
    "prelu": (IMAGE, [convolution(5, 3), ("LeakyReLU", {"act_type": "prelu"}, (5,))]),
    "softmax of blocks": (IMAGE, [convolution(32, 3), SOFTMAX, convolution(16, 32)]),
    "sequence normalized": ((3, 16, 5), [convolution(16, 16, 1), batch_norm(16), convolution(16, 16, 1)]),
    "volume normalized": (VOLUME, [convolution(16, 3, 3), ("_plus_scalar", {"scalar": 2}), batch_norm(16)]),
    "last axis normalized": (IMAGE, [convolution(16, 3), batch_norm(5, axis=-1)]),
    "normalized and pooled": ((3, 16, 6, 7), [batch_norm(7, -1), ("Pooling", {"kernel": (1, 1), "global_pool": 1})]),
    "greatest of copies": (IMAGE, [("Pooling", {"kernel": (3, 3), "pad": (1, 1)}), ("max", {"axis": (2, 3)})]),
    "least of copies": (IMAGE, [("repeat", {"repeats": 3, "axis": 1}), ("min", {"axis": 1, "keepdims": True})]),
    "normalized and turned": ((2, 8, 2, 1), [batch_norm(8), SWAP]),
    "turned and convolved": ((3, 1, 2, 6), [SWAP, convolution(2, 6, groups=2)]),
}
for channels in (5, 8, 16):  # the first is padded to a block, and the ramp fused, after the detours are made
    for name, steps in {
        "flattened": [FLATTEN, SOFTMAX],
        "reshaped": [("Reshape", {"shape": (0, 0, -1)}), ("log_softmax", {})],
        "scaled in place": [("_mul_scalar", {"scalar": 2}), ("squeeze", {}), SOFTMAX],
    }.items():
        CHAINS[f"{channels} volumes {name}"] = (VOLUME, [convolution(channels, 3, 3), RAMP, *steps])
    CHAINS[f"{channels} cut"] = (IMAGE, [convolution(channels, 3), RAMP, CUT, convolution(16, channels - 3)])


def graph_of(shape, steps):
    random, builder = np.random.default_rng(0), GraphBuilder()
    arrays, y = {"x": random.standard_normal(shape)}, builder.variable("x")
    for position, (op, attrs, *shapes) in enumerate(steps):
        low = -0.5 if op == "Convolution" else 0.2
        own = {f"{op}{position}.{slot}": random.uniform(low, 0.5, sizes) for slot, sizes in enumerate(shapes)}
        arrays |= own
        y = builder.op(op, y, *map(builder.variable, own), **attrs)
    return builder, y, arrays


def with_loss(builder, y, arrays):
    shape = ask(Target(), "shapes", builder.build({"y": y}), {name: a.shape for name, a in arrays.items()})
    weights = np.random.default_rng(1).standard_normal((2, np.prod(shape[builder.nodes[y.node].name][1:])))
    scores = builder.op("FullyConnected", y, builder.constant(weights), num_hidden=2, no_bias=True)
    return builder.build({"loss": builder.op("sum", builder.op("square", scores))})


def assert_right_gradients(target, graph, arrays, exact=TARGETS["mxnet"]):
    names = [name for name in arrays if name not in graph.statistics]
    loss, gradients = ask(target, "gradients", Program(graph, arrays), {}, names)

    def exact_loss(changes):
        return ask(exact, "gradients", Program(graph, {**arrays, **changes}, "Real64"), {}, names)[0].item()

    assert loss.item() == pytest.approx(exact_loss({}), rel=1e-4)
    for name in names:
        step = 1e-4 * np.random.default_rng(2).standard_normal(arrays[name].shape)
        rise = (exact_loss({name: arrays[name] + step}) - exact_loss({name: arrays[name] - step})) / 2
        assert (gradients[name] * step).sum() == pytest.approx(rise, rel=1e-3, abs=1e-9 * loss.item()), name


@pytest.mark.parametrize("name", CHAINS)
def test_chains(engine, name):
    builder, y, arrays = graph_of(*CHAINS[name])
    graph, target = with_loss(builder, y, arrays), TARGETS[engine]
    assert_right_gradients(target, graph, arrays)
    assert_evaluates_alike(target, builder.build({"y": y}), arrays)


def assert_evaluates_alike(target, graph, arrays):
    feed, weights = {"x": arrays["x"]}, {name: array for name, array in arrays.items() if name != "x"}
    exact = evaluate(Target(), Program(graph, weights, "Real64"), feed)
    for actual, expected in zip(evaluate(target, Program(graph, weights), feed), exact, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("beta", [0.5, 0.75])
def test_local_response_norm_between_convolutions(beta):
    pytest.importorskip("torch")  # MXNet has none in 64 bits
    norm = ("LRN", {"nsize": 3, "alpha": 2, "beta": beta})
    builder, y, arrays = graph_of(IMAGE, [convolution(16, 3), norm, convolution(16, 16)])
    assert_right_gradients(Target(), with_loss(builder, y, arrays), arrays, exact=TARGETS["torch"])


@pytest.mark.parametrize("reader", ["reshape_like", "zeros_like"])
def test_a_node_that_is_read_for_its_shape_alone(reader):
    builder, model, arrays = graph_of((4, 8, 4), [("LayerNorm", {}, (4,), (4,))])
    op, x = builder.op, builder.op("tanh", builder.variable("x"))
    y = op(reader, x, model) if reader == "reshape_like" else op("elemwise_add", x, op(reader, model))
    assert_right_gradients(Target(), with_loss(builder, y, arrays), arrays)


def test_a_softmax_of_blocks_that_have_another_reader():
    builder, x, arrays = graph_of((3, 8, 5, 6), [convolution(8, 8, groups=8)])
    outputs = {"softmax": builder.op("softmax", x), "square": builder.op("square", x)}
    assert_evaluates_alike(Target(), builder.build(outputs), arrays)


def test_a_shape_is_taken_from_memory_that_a_convolution_has_reused():
    builder, y, arrays = graph_of((8, 16, 7, 17), [("transpose", {"axes": (0, 2, 1, 3)}), batch_norm(7)])
    arrays["w"] = np.random.default_rng(1).standard_normal((32, 7, 1, 3)) / 8
    wide = builder.op("Convolution", y, builder.variable("w"), kernel=(1, 3), pad=(0, 1), num_filter=32, no_bias=True)
    graph = builder.build({"wide": wide, "y": builder.op("reshape_like", y, builder.nodes[y.node].inputs[0])})
    assert_evaluates_alike(Target(), graph, arrays)


@pytest.mark.parametrize("cut", [("BlockGrad", {}), ("floor", {}), ("_greater_scalar", {"scalar": 0.1})])
def test_a_branch_whose_gradient_is_zero(cut):
    steps = [convolution(16, 3), cut, ("Pooling", {"kernel": (2, 2)}), convolution(16, 16), convolution(16, 16)]
    builder, y, arrays = graph_of(IMAGE, steps)
    graph, names = with_loss(builder, y, arrays), list(arrays)
    (_, actual), (_, exact) = (
        ask(Target(), "gradients", Program(graph, arrays, p), {}, names) for p in ("Real32", "Real64")
    )
    assert not exact["Convolution0.0"].any()
    for name in names:
        np.testing.assert_allclose(actual[name], exact[name], atol=1e-5 * np.abs(exact[name]).max(), err_msg=name)
