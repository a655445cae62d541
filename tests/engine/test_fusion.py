"""oneDNN, with all that netlink does to speed it up or steer around it, against MXNet's own 64-bit operators."""

import json

import numpy as np
import pytest

from netlink.engine import Program, Target, evaluate
from netlink.engine.mxnet.fusion import fused_json
from netlink.graph import GraphBuilder


def assert_agree(graph, arrays, shapes):
    random = np.random.default_rng(0)
    programs = [Program(graph, arrays, precision) for precision in ("Real32", "Real64")]
    for shape in shapes:
        feed = {"x": random.standard_normal(shape)}
        for fast, exact in zip(*(evaluate(Target(), program, feed) for program in programs), strict=True):
            np.testing.assert_allclose(fast, exact, rtol=0, atol=2e-5 * max(np.abs(exact).max(), 1))


def random_graph(seed):
    random, builder, arrays = np.random.default_rng(seed), GraphBuilder(), {}

    def pick(*options):
        return options[random.integers(len(options))]

    def array(role, *shape):
        name = f"{role}{shape}{pick(0, len(arrays))}"  # so that some are shared
        arrays.setdefault(name, (random.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))).astype(np.float32))
        return builder.variable(name)

    values = [(builder.op(pick("_mul_scalar", "_div_scalar"), builder.variable("x"), scalar=pick(1, -0.5, 3)), 3)]
    for _ in range(8):
        x, channels = pick(values[-1], *values[-4:])
        groups, side = pick(1, 1, channels), pick(1, 3)
        size = pick(5, 8, 16, 20, 32) if groups == 1 else channels
        inputs = [x, array("weights", size, channels // groups, side, side), *pick([], [array("biases", size)])]
        options = {"kernel": (side, side), "pad": (side // 2,) * 2, "num_group": groups, "no_bias": len(inputs) == 2}
        x = builder.op("Convolution", *inputs, num_filter=size, **options)
        values.append((x, size))
        op, attrs = pick(
            ("Activation", {"act_type": "relu"}),
            ("clip", {"a_min": pick(0, 0, -1), "a_max": pick(0.5, 6)}),
            ("LeakyReLU", {"slope": pick(0.1, -2)}),
            ("LeakyReLU", {"act_type": "prelu"}),
        )
        x = builder.op(op, x, *([array("slopes", pick(1, size, size))] if "prelu" in attrs.values() else []), **attrs)
        other = pick(None, *(value for value, count in values if count == size))
        values.append((builder.op("elemwise_add", x, other) if other and pick(0, 1) else x, size))
    return builder.build({"last": values[-1][0], "other": pick(*values)[0]}), arrays


@pytest.mark.parametrize("seed", range(40))
def test_random_graphs_at_several_sizes(seed):
    assert_agree(*random_graph(seed), [(2, 3, 6, 5), (1, 3, 6, 5), (5, 3, 4, 9), (2, 3, 6, 5)])


@pytest.mark.parametrize(("is_read_twice", "count"), [(False, 1), (True, 0)])
def test_only_a_convolution_with_one_reader_is_fused(is_read_twice, count):
    builder = GraphBuilder()
    x = builder.op("Convolution", builder.variable("x"), builder.variable("w"), kernel=(1, 1), no_bias=True)
    outputs = {"y": builder.op("clip", x, a_min=0, a_max=6), **({"x": x} if is_read_twice else {})}
    ops = [node["op"] for node in json.loads(fused_json(builder.build(outputs), {"w": 4}))["nodes"]]
    assert ops.count("_sg_mkldnn_conv") == count


@pytest.mark.parametrize(
    ("sizes", "steps"),
    [
        ((2, 3, 2), [("Flatten", {}), ("softmax", {})]),
        ((2, 3, 2), [("Reshape", {"shape": (0, 0, -1)}), ("log_softmax", {})]),
        ((2, 3, 2), [("Reshape", {"shape": (0, 2, 4, -1)}), ("Pooling", {"kernel": (2, 2)})]),
        ((5, 6), [("slice", {"begin": (None, 1, 1), "end": (None, -1, 4)})]),
        ((5, 6), [("slice", {"begin": (None, -2, 1), "end": (None, None, 4)})]),
    ],
)
def test_operators_that_misread_a_convolutions_layout(sizes, steps):
    builder, kernel = GraphBuilder(), (1,) * len(sizes)
    x = builder.op("Convolution", *map(builder.variable, "xw"), kernel=kernel, num_filter=8, no_bias=True)
    for op, attrs in steps:
        x = builder.op(op, x, **attrs)
    weights = np.random.default_rng(1).standard_normal((8, 4, *kernel)).astype(np.float32) / 4
    assert_agree(builder.build({"y": x}), {"w": weights}, [(2, 4, *sizes)])
