import numpy as np
import pytest

import netlink as nl
from tests.nets.check import check_layer, sigmoid, softmax

pytestmark = pytest.mark.usefixtures("engine")

INPUT = nl.NetPort("Input")


def linear(arrays, x, prefix=""):
    return x @ arrays[prefix + "weights"].T + arrays[prefix + "biases"]


def standard(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 0.001)


def response_normalized(x):
    squares = np.pad(x**2, [(2, 2), (0, 0), (0, 0)])
    return x / np.sqrt(1 + np.mean([squares[start : start + len(x)] for start in range(5)], 0))


CASES = {
    "linear": (nl.LinearLayer(4), [(2, 3)], lambda a, x: linear(a, x.ravel())),
    "linear of a scalar": (nl.LinearLayer(2, biases=False), [()], lambda a, x: a["weights"][:, 0] * x),
    "linear to a shape": (nl.LinearLayer((2, 2)), [(3,)], lambda a, x: linear(a, x).reshape(2, 2)),
    "ramp": (nl.Ramp, [(2, 5)], lambda a, x: np.maximum(x, 0)),
    "tanh": (nl.Tanh, [("Varying", 2)], lambda a, x: np.tanh(x)),
    "sigmoid": (nl.LogisticSigmoid, [(5,)], lambda a, x: sigmoid(x)),
    "parametric ramp": (nl.ParametricRampLayer(), [(3, 4)], lambda a, x: np.where(x > 0, x, a["slope"][:, None] * x)),
    "parametric ramp of a sequence": (
        nl.ParametricRampLayer(-1),
        [("Varying", 4)],
        lambda a, x: np.where(x > 0, x, a["slope"] * x),
    ),
    "dropout": (nl.DropoutLayer(0.3), [(5,)], lambda a, x: x),
    "flatten": (nl.FlattenLayer(), [(2, 3)], lambda a, x: x.ravel()),
    "reshape": (nl.ReshapeLayer((3, -1)), [(2, 6)], lambda a, x: x.reshape(3, 4)),
    "transpose": (nl.TransposeLayer(), [(2, 3, 4)], lambda a, x: x.swapaxes(0, 1)),
    "permutation": (nl.TransposeLayer((2, 0, 1)), [(2, 3, 4)], lambda a, x: x.transpose(2, 0, 1)),
    "replicate": (nl.ReplicateLayer(3), [(2,)], lambda a, x: np.stack([x] * 3)),
    "replicate last": (nl.ReplicateLayer((2, 3), -1), [(4,)], lambda a, x: np.tile(x[:, None, None], (2, 3))),
    "replicate a scalar": (nl.ReplicateLayer(3), [()], lambda a, x: np.full(3, x)),
    "padding": (
        nl.PaddingLayer([1, (0, 2)], value=3),
        [(2, 3)],
        lambda a, x: np.pad(x, [(1, 1), (0, 2)], constant_values=3),
    ),
    "fixed padding": (nl.PaddingLayer([0, 2], value="Fixed"), [(2, 3)], lambda a, x: x[:, [0, 0, 0, 1, 2, 2, 2]]),
    "reflected padding": (
        nl.PaddingLayer([0, 1, 2], value="Reflected"),
        [(2, 3, 4)],
        lambda a, x: np.pad(x, [(0, 0), (1, 1), (2, 2)], "reflect"),
    ),
    "periodic padding": (nl.PaddingLayer([(1, 0)], value="Periodic"), [(3,)], lambda a, x: x[[2, 0, 1, 2]]),
    "global mean": (nl.AggregationLayer("Mean"), [(2, 3, 4)], lambda a, x: x.mean((1, 2))),
    "maximum": (nl.AggregationLayer(np.max, -1), [(2, 3)], lambda a, x: x.max(-1)),
    "minimum": (nl.AggregationLayer("Min", 0), [(2, 3)], lambda a, x: x.min(0)),
    "product": (nl.AggregationLayer("Times", 1), [(2, 3)], lambda a, x: x.prod(1)),
    "product with zeros": (
        nl.NetChain([nl.Ramp, nl.AggregationLayer("Times", 1)]),
        [(8, 2)],
        lambda a, x: np.maximum(x, 0).prod(1),
    ),
    "sum of all": (nl.AggregationLayer("Total", (0, 1)), [(2, 3)], lambda a, x: x.sum()),
    "summation": (nl.SummationLayer(), [(2, 3)], lambda a, x: x.sum()),
    "total": (nl.TotalLayer(), [(2, 3)] * 3, lambda a, x, y, z: x + y + z),
    "dot of vectors": (nl.DotLayer(), [(3,), (3,)], lambda a, x, y: x @ y),
    "dot of three": (nl.DotLayer(), [(2, 3), (3, 4), (4,)], lambda a, x, y, z: x @ y @ z),
    "dot of tensors": (nl.DotLayer(), [(2, 2, 3), (3, 4, 2)], lambda a, x, y: np.tensordot(x, y, 1)),
    "catenate": (nl.CatenateLayer(1), [(2, 3), (2, 1)], lambda a, x, y: np.concatenate([x, y], 1)),
    "softmax": (nl.SoftmaxLayer(), [(2, 5)], lambda a, x: softmax(x)),
    "softmax of channels": (nl.SoftmaxLayer(0), [(3, 2, 2)], lambda a, x: softmax(x, 0)),
    "instance normalization": (
        nl.NormalizationLayer(),
        [(2, 3, 4)],
        lambda a, x: standard(x, (1, 2)) * a["scaling"][:, None, None] + a["biases"][:, None, None],
    ),
    "normalization of a vector": (
        nl.NormalizationLayer(),
        [(5,)],
        lambda a, x: standard(x, 0) * a["scaling"] + a["biases"],
    ),
    "layer normalization": (
        nl.NormalizationLayer(-1),
        [("Varying", 5)],
        lambda a, x: standard(x, 1) * a["scaling"] + a["biases"],
    ),
    "normalization along a sequence": (
        nl.NormalizationLayer(0, 1),
        [("Varying", 3)],
        lambda a, x: standard(x, 0) * a["scaling"] + a["biases"],
    ),
    "array": (
        nl.NetGraph({"w": nl.NetArrayLayer((2, 3)), "dot": nl.DotLayer()}, [(["w", INPUT], "dot")]),
        [(3,)],
        lambda a, x: a["w/array"] @ x,
    ),
    "scalar array in a map": (
        nl.NetMapOperator(
            nl.NetGraph({"w": nl.NetArrayLayer(()), "times": nl.ThreadingLayer("Times")}, [(["w", INPUT], "times")])
        ),
        [("Varying", 3)],
        lambda a, x: a["net/w/array"] * x,
    ),
    "shared layers": (
        nl.NetChain([nl.LinearLayer(3, share="s"), nl.Tanh, nl.LinearLayer(3, share="s")]),
        [(3,)],
        lambda a, x: linear(a, np.tanh(linear(a, x, "@s/")), "@s/"),
    ),
    "ten uses of a shared layer": (
        nl.NetGraph(
            {**{str(i): nl.LinearLayer(2, share="s") for i in range(10)}, "sum": nl.TotalLayer()},
            [(INPUT, list(range(10)), "sum")],
        ),
        [(3,)],
        lambda a, x: 10 * linear(a, x, "@s/"),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_layer(name):
    check_layer(*CASES[name])


@pytest.mark.parametrize(
    "index", [1, -1, np.s_[1:3], np.s_[::-2, 0], np.s_[..., 1::2], np.s_[:, [3, 0]], np.s_[2, None, -2]], ids=str
)
def test_part(index):
    check_layer(nl.PartLayer(index), [(4, 5)], lambda a, x: x[index])


@pytest.mark.parametrize("channels", [3, 16])
def test_local_response_normalization(channels):
    check_layer(
        nl.LocalResponseNormalizationLayer(), [(channels, 3, 4)], lambda a, x: response_normalized(x), real64=False
    )


@pytest.mark.parametrize("shape", [(3,), (3, 4), (18, 4, 2)])
def test_batch_normalization(shape):
    def normalized(arrays, x, mean, variance):
        def along_channels(array):
            return array.reshape(-1, *[1] * (len(shape) - 1))

        standard = (x - along_channels(mean)) / np.sqrt(along_channels(variance) + 0.001)
        return standard * along_channels(arrays["scaling"]) + along_channels(arrays["biases"])

    others = (0, *range(2, len(shape) + 1))
    check_layer(
        nl.BatchNormalizationLayer(),
        [shape],
        lambda a, x: normalized(a, x, a["moving_mean"], a["moving_variance"]),
        training_reference=lambda a, x: normalized(a, x, x.mean(others), x.var(others)),
    )


def test_unit_vectors():
    check_layer(nl.UnitVectorLayer(4), [(2,)], lambda a, x: np.eye(4)[x], inputs={0: [[0, 3], [2, 2], [1, 0]]})


def test_an_embedding_can_share_its_weights_with_a_linear_layer():
    net = nl.NetChain([nl.EmbeddingLayer(3, 5, share="words"), nl.LinearLayer(5, share="words")])
    check_layer(net, [()], lambda a, x: linear(a, a["@words/weights"][x], "@words/"), inputs={0: [4, 0, 4]})


@pytest.mark.parametrize("layer", [nl.EmbeddingLayer(2, 4), nl.UnitVectorLayer(4)], ids=repr)
@pytest.mark.parametrize("wrong", [4, -1, 1.5])
def test_a_wrong_index_is_never_clipped(layer, wrong):
    with pytest.raises(nl.DataError, match=str(wrong)):
        nl.NetInitialize(layer, input=2)([0, wrong])
    column = nl.NetInitialize(nl.NetChain([nl.PartLayer(1), layer], input=2))
    assert np.isfinite(column([-7.5, 3])).all()
    with pytest.raises(nl.DataError, match=f"In example 1, layer 1 .* from 0 to 3, but gets {wrong}"):
        column([[-7.5, 3], [0, wrong]])
    computed = nl.NetInitialize(nl.NetChain([nl.ElementwiseLayer(lambda x: x - 1), layer], input=2))([1, wrong + 1])
    assert np.isfinite(computed[0]).all()
    assert np.isnan(computed[1]).all()


def test_an_embedding_takes_its_count_from_the_encoder():
    net = nl.NetInitialize(nl.NetChain([nl.EmbeddingLayer(2)], input=nl.NetEncoder.classes(["a", "b", "c"])))
    np.testing.assert_array_equal(net("c"), net.arrays["0/weights"][2])
    with pytest.raises(nl.ShapeError, match="needs count="):
        nl.NetInitialize(nl.EmbeddingLayer(2), input=3)
    with pytest.raises(nl.ShapeError, match="takes 2 different indices, but the encoder gives 3"):
        nl.EmbeddingLayer(2, 2, input=nl.NetEncoder.classes(["a", "b", "c"]))


def test_the_check_can_fail():
    with pytest.raises(AssertionError, match="gradient of x0"):
        # Right to within the tolerance, but a staircase.
        check_layer(
            nl.Tanh, [(3,)], lambda a, x: np.tanh(x.astype(np.float16).astype(float)), tolerance=2e-3, real64=False
        )


def test_batch_normalization_of_one_number_joined_to_many():
    def reference(arrays, one, many):
        x = (np.concatenate([one, many]) - arrays["norm/moving_mean"]) / np.sqrt(arrays["norm/moving_variance"] + 0.001)
        return x * arrays["norm/scaling"] + arrays["norm/biases"]

    layers = {"join": nl.CatenateLayer(), "norm": nl.BatchNormalizationLayer()}
    net = nl.NetGraph(layers, [([nl.NetPort("one"), nl.NetPort("many")], "join", "norm")])
    check_layer(net, [(1,), (32,)], reference)
