"""oneDNN, with all that netlink does to speed it up or steer around it, against MXNet's own 64-bit operators."""

import json

import numpy as np
import pytest

from netlink.engine import Program, Target, ask, evaluate
from netlink.engine.mxnet.fusion import fused_json, streamlined, with_ramps_in_norms
from netlink.engine.mxnet.winograd import in_tiles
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

    def perhaps_added(x, size):
        other = pick(None, *(value for value, count in values if count == size))
        if not other or pick(0, 0, 1):
            return x
        # The sum is written over this operand where nothing else reads it, whatever its layout.
        op, attrs = pick(
            *[(None, {})] * 4,
            ("negative", {}),
            ("Reshape", {"shape": (0, 0, 0, -1)}),
            ("Pooling", {"kernel": (3, 3), "pad": (1, 1)}),
            ("softmax", {"axis": 1}),
            ("Dropout", {}),
        )
        other = builder.op(op, other, **attrs) if op else other
        return builder.op("elemwise_add", *pick((x, other), (other, x)))

    def normalized(x, size):
        arrays.setdefault(f"variance{size}", random.uniform(0.5, 2, size).astype(np.float32))
        arrays.setdefault(f"mean{size}", random.standard_normal(size).astype(np.float32))
        statistics = map(builder.variable, (f"mean{size}", f"variance{size}"))
        return builder.op("BatchNorm", x, array("gamma", size), array("beta", size), *statistics, fix_gamma=False)

    pixels = builder.op(pick("_plus_scalar", "_minus_scalar"), builder.variable("x"), scalar=pick(0, 1.5))
    values = [(builder.op(pick("_mul_scalar", "_div_scalar"), pixels, scalar=pick(1, -0.5, 3)), 3)]
    for _ in range(8):
        x, channels = pick(values[-1], *values[-4:])
        groups, side = pick(1, 1, channels), pick(1, 3)
        size = pick(3, 5, 8, 16, 20, 32, channels, channels) if groups == 1 else channels
        inputs = [x, array("weights", size, channels // groups, side, side), *pick([], [array("biases", size)])]
        options = {"kernel": (side, side), "pad": (side // 2,) * 2, "num_group": groups, "no_bias": len(inputs) == 2}
        x = builder.op("Convolution", *inputs, num_filter=size, layout=pick(None, "NCHW"), **options)
        x = perhaps_added(x, size)
        x = x if pick(0, 1, 1) else normalized(x, size)
        values.append((x, size))
        op, attrs = pick(
            ("Activation", {"act_type": "relu"}),
            ("clip", {"a_min": pick(0, 0, -1), "a_max": pick(0.5, 6)}),
            ("LeakyReLU", {"slope": pick(0.1, -2)}),
            ("LeakyReLU", {"act_type": "prelu"}),
        )
        x = builder.op(op, x, *([array("slopes", pick(1, size, size))] if "prelu" in attrs.values() else []), **attrs)
        values.append((perhaps_added(x, size), size))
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


@pytest.mark.parametrize(("is_sum_read_twice", "options"), [(False, ["sum", "postsum_act"]), (True, ["sum"])])
def test_a_sum_that_is_read_twice_does_not_take_in_its_activation(is_sum_read_twice, options):
    builder = GraphBuilder()
    x, w = map(builder.variable, "xw")
    total = builder.op("elemwise_add", x, builder.op("Convolution", x, w, kernel=(1, 1), num_filter=16, no_bias=True))
    y = builder.op("Activation", total, act_type="relu")
    graph = builder.build({"y": y, **({"total": total} if is_sum_read_twice else {})})
    (fused,) = [node for node in json.loads(fused_json(graph, {"w": 256}))["nodes"] if "subgraphs" in node]
    assert list(fused["attrs"]) == [f"with_{option}" for option in options]
    assert_agree(graph, {"w": np.random.default_rng(1).standard_normal((16, 16, 1, 1))}, [(2, 16, 3, 3)] * 2)


@pytest.mark.parametrize(("shift", "pad", "is_merged"), [(127.5, 0, True), (127.5, 1, False), (1e6, 0, False)])
def test_centring_is_merged_only_where_that_keeps_the_result(shift, pad, is_merged):
    builder, arrays = GraphBuilder(), {"w": np.random.default_rng(1).standard_normal((16, 3, 3, 3))}
    x = builder.op("_div_scalar", builder.op("_minus_scalar", builder.variable("x"), scalar=shift), scalar=128)
    y = builder.op("Convolution", x, builder.variable("w"), kernel=(3, 3), pad=(pad, pad), num_filter=16, no_bias=True)
    graph = builder.build({"y": y})
    assert any(node.op == "_minus_scalar" for node in streamlined(graph, arrays).nodes) != is_merged
    assert_agree(graph, arrays, [(2, 3, 6, 5)])


@pytest.mark.parametrize(("shape", "axis", "count"), [((2, 4, 4, 4), 1, 1), ((2, 4, 4, 4), 3, 0), ((2, 4, 4), 1, 0)])
def test_only_a_normalization_of_images_takes_in_its_ramp(shape, axis, count):
    builder, arrays = GraphBuilder(), {name: np.linspace(0.5, at + 1, 4) for at, name in enumerate("gbmv")}
    y = builder.op("BatchNorm", *map(builder.variable, "xgbmv"), name="norm", axis=axis, fix_gamma=False)
    graph = builder.build({"y": builder.op("Activation", y, act_type="relu")})
    ops = [node.op for node in with_ramps_in_norms(graph, {"norm": shape}).nodes]
    assert ops.count("_contrib_BatchNormWithReLU") == count
    assert_agree(graph, arrays, [shape])


def wide_convolutions(seed, **geometry):
    """Two that share their weights, around a residual sum, and one of another width with no biases."""
    random, builder = np.random.default_rng(seed), GraphBuilder()
    arrays = {"w": (128, 128, 3, 3), "b": (128,), "v": (144, 128, 3, 3)}
    arrays = {name: random.standard_normal(shape, np.float32) / 24 for name, shape in arrays.items()}
    x, w, b, v = map(builder.variable, "xwbv")
    geometry = {"kernel": (3, 3), "pad": (1, 1), **geometry}
    y = builder.op("Activation", builder.op("Convolution", x, w, b, num_filter=128, **geometry), act_type="relu")
    y = builder.op("elemwise_add", builder.op("Convolution", y, w, b, num_filter=128, **geometry), y)
    return builder.build(
        {"y": y, "z": builder.op("Convolution", y, v, num_filter=144, no_bias=True, **geometry)}
    ), arrays


@pytest.mark.parametrize(("count", "height", "width"), [(30, 7, 7), (20, 8, 9), (9, 13, 12), (1, 38, 37)])
def test_convolutions_in_tiles_with_any_spare_rows(monkeypatch, count, height, width):
    monkeypatch.setenv("NETLINK_THREADS", "1")
    (graph, arrays), shape = wide_convolutions(height), (count, 128, height, width)
    shapes = ask(Target(), "shapes", graph, {"x": shape, **{name: array.shape for name, array in arrays.items()}})
    tiled = in_tiles(graph, shapes, 1, lambda name: [f"{name}{at}" for at in range(6)])
    assert [node.get("kernel") for node in tiled.nodes].count((1, 3)) == 3 * 6
    # The small batch comes first, so that MXNet has reordered the weights by the time that they are mixed.
    assert_agree(graph, arrays, [(1, 128, 7, 7), shape, (1, 128, 7, 7), shape])


@pytest.mark.parametrize(
    "geometry", [{"stride": (2, 1)}, {"dilate": (1, 2)}, {"pad": (0, 1)}, {"num_group": 2}, {"layout": "NHWC"}, {}]
)
def test_only_plain_convolutions_with_fixed_weights_go_in_tiles(geometry):
    graph, _ = wide_convolutions(0, **geometry)
    shapes = {node.name: (128,) * 4 for node in graph.nodes}
    assert in_tiles(graph, shapes, 1, lambda _: list("ABCDEF") if geometry else []).nodes == graph.nodes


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
