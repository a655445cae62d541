"""An example's result and gradient never depend on its padding or its batch mates."""

import numpy as np
import pytest

import netlink as nl
from tests.nets.check import check_layer, softmax

pytestmark = pytest.mark.usefixtures("engine")

VECTORS = ("Varying", 3)
INPUT = nl.NetPort("Input")

CASES = {
    "last": (nl.SequenceLastLayer(), [VECTORS], lambda a, x: x[-1]),
    "last number": (nl.SequenceLastLayer(), [("Varying",)], lambda a, x: x[-1]),
    "reverse": (nl.SequenceReverseLayer(), [("Varying", 2, 3)], lambda a, x: x[::-1]),
    "reverse numbers": (nl.SequenceReverseLayer(), [("Varying",)], lambda a, x: x[::-1]),
    "total": (nl.TotalLayer(), [VECTORS] * 3, lambda a, x, y, z: x + y + z),
    "broadcast": (nl.ThreadingLayer("Divide"), [(3,), VECTORS], lambda a, x, y: x / y),
    "side by side": (nl.CatenateLayer(1), [VECTORS, ("Varying", 1)], lambda a, x, y: np.hstack([x, y])),
    "end to end": (nl.CatenateLayer(), [VECTORS] * 3, lambda a, *parts: np.vstack(parts)),
    "between fixed ones": (nl.CatenateLayer(), [(2, 3), VECTORS, (1, 3)], lambda a, *parts: np.vstack(parts)),
    "mean": (nl.AggregationLayer("Mean", 0), [VECTORS], lambda a, x: x.mean(0)),
    "mean of all": (nl.AggregationLayer("Mean", (0, 1)), [VECTORS], lambda a, x: x.mean()),
    "mean of each": (nl.AggregationLayer("Mean"), [VECTORS], lambda a, x: x.mean(1)),
    "maximum": (nl.AggregationLayer("Max", 0), [VECTORS], lambda a, x: x.max(0)),
    "minimum": (nl.AggregationLayer("Min", 0), [VECTORS], lambda a, x: x.min(0)),
    "product": (nl.AggregationLayer("Times", 0), [VECTORS], lambda a, x: x.prod(0)),
    "product of each": (nl.AggregationLayer("Times", 1), [VECTORS], lambda a, x: x.prod(1)),
    "summation": (nl.SummationLayer(), [VECTORS], lambda a, x: x.sum()),
    "softmax along it": (nl.SoftmaxLayer(0), [VECTORS], lambda a, x: softmax(x, 0)),
    "softmax of numbers": (nl.SoftmaxLayer(), [("Varying",)], lambda a, x: softmax(x)),
    "dot of each": (nl.DotLayer(), [VECTORS, (3, 2)], lambda a, x, y: x @ y),
    "dot along it": (nl.DotLayer(), [("Varying",), VECTORS], lambda a, x, y: x @ y),
    "reshape": (nl.ReshapeLayer(("Varying", 2, -1)), [("Varying", 6)], lambda a, x: x.reshape(-1, 2, 3)),
    "transpose": (nl.TransposeLayer((0, 2, 1)), [("Varying", 2, 3)], lambda a, x: x.swapaxes(1, 2)),
    "replicate": (nl.ReplicateLayer(2, 1), [VECTORS], lambda a, x: np.stack([x, x], 1)),
    "padding": (
        nl.PaddingLayer([(2, 1), 1], value=5),
        [VECTORS],
        lambda a, x: np.pad(x, [(2, 1), (1, 1)], constant_values=5),
    ),
    "map": (
        nl.NetMapOperator([2, nl.Tanh]),
        [VECTORS],
        lambda a, x: np.tanh(x @ a["net/0/weights"].T + a["net/0/biases"]),
    ),
    "map of a fixed length": (nl.NetMapOperator(nl.FlattenLayer()), [(4, 2, 3)], lambda a, x: x.reshape(4, 6)),
    "map of two": (nl.NetMapOperator(nl.DotLayer()), [VECTORS, VECTORS], lambda a, x, y: (x * y).sum(1)),
    "maps of a logarithm": (
        nl.NetMapOperator(nl.NetMapOperator(nl.ElementwiseLayer(lambda x: np.log(abs(x))))),
        [("Varying", 2, 3)],
        lambda a, x: np.log(abs(x)),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_sequence_layer(name):
    check_layer(*CASES[name])


@pytest.mark.parametrize("length", [5, "Varying"])
@pytest.mark.parametrize(
    ("layer", "index"), [(nl.SequenceMostLayer(), np.s_[:-1]), (nl.SequenceRestLayer(), np.s_[1:])]
)
def test_most_and_rest(layer, index, length):
    check_layer(layer, [(length, 3)], lambda a, x: x[index], lengths=(4, 9, 2))


@pytest.mark.parametrize(
    "index", [0, 2, -2, np.s_[1:-1], np.s_[1:3], np.s_[-3:], np.s_[-3:-1], np.s_[::-1], np.s_[:, 1], [-1, 0]], ids=str
)
def test_part_of_a_sequence(index):
    check_layer(nl.PartLayer(index), [VECTORS], lambda a, x: x[index], lengths=(4, 9, 3))


def test_sequences_of_one_length_may_be_padded_differently():
    net = nl.NetGraph(
        {"rest": nl.SequenceRestLayer(), "sum": nl.TotalLayer()},
        [(nl.NetPort("a"), "rest"), (["rest", nl.NetPort("b")], "sum")],
    )
    shorter = [np.full((length, 3), 2.0) for length in (3, 8, 1)]
    check_layer(net, [VECTORS, VECTORS], lambda a, x, y: x[1:] + y, lengths=(4, 9, 2), inputs={1: shorter})


@pytest.mark.parametrize("layer", [nl.TotalLayer(), nl.CatenateLayer(1), nl.MeanSquaredLossLayer()], ids=repr)
def test_sequences_of_different_lengths_are_refused(layer):
    net = nl.NetGraph(
        {"both": layer}, [([nl.NetPort("a"), nl.NetPort("b")], "both")], input={"a": VECTORS, "b": VECTORS}
    )
    with pytest.raises(
        nl.DataError, match=r'example 1, layer "both" .* 3 elements from the input "a" and 2 from the input "b"'
    ):
        net({"a": [np.ones((5, 3)), np.ones((3, 3))], "b": [np.ones((5, 3)), np.ones((2, 3))]})


@pytest.mark.parametrize(
    ("layers", "least"),
    [([nl.SequenceMostLayer()], 2), ([nl.PartLayer(3)], 4), ([nl.PoolingLayer(3, interleaving=True)], 3)],
)
def test_a_sequence_that_is_too_short_is_refused(layers, least):
    net = nl.NetChain(layers, input=VECTORS)
    assert len(net([np.ones((9, 3)), np.ones((least, 3))])) == 2
    with pytest.raises(nl.DataError, match=f"example 1, .* at least {least} elements, but gets {least - 1}"):
        net([np.ones((9, 3)), np.ones((least - 1, 3))])


@pytest.mark.parametrize(
    ("layer", "prefix"),
    [(nl.BatchNormalizationLayer(interleaving=True), ""), (nl.NetMapOperator(nl.BatchNormalizationLayer()), "net/")],
)
def test_batch_statistics_leave_out_padding(layer, prefix):
    def normalized(arrays, x, mean, variance):
        return (x - mean) / np.sqrt(variance + 0.001) * arrays[prefix + "scaling"] + arrays[prefix + "biases"]

    check_layer(
        layer,
        [VECTORS],
        lambda a, x: normalized(a, x, a[prefix + "moving_mean"], a[prefix + "moving_variance"]),
        training_reference=lambda a, xs: [normalized(a, x, np.vstack(xs).mean(0), np.vstack(xs).var(0)) for x in xs],
    )


def test_moving_statistics_leave_out_padding_and_can_be_frozen():
    random = np.random.default_rng(0)
    sequences = [random.normal(5, 2, (length, 3)) for length in (2, 33, 7, 4)]
    data, elements = (sequences, np.arange(4.0)), np.vstack(sequences)
    net = nl.NetChain([nl.BatchNormalizationLayer(interleaving=True, momentum=0), nl.SequenceLastLayer(), 1])
    trained = nl.NetTrain(net, data, max_training_rounds=1, progress=False)
    np.testing.assert_allclose(trained.arrays["0/moving_mean"], elements.mean(0), rtol=1e-4)
    np.testing.assert_allclose(trained.arrays["0/moving_variance"], elements.var(0), rtol=1e-4)
    some = (sequences[:2], data[1][:2])
    frozen = nl.NetTrain(trained, some, max_training_rounds=1, learning_rate_multipliers={0: 0}, progress=False)
    assert frozen.training.round_losses[0] == pytest.approx(np.mean((trained(some[0]) - some[1]) ** 2), rel=1e-4)


def test_the_last_of_a_fixed_length_keeps_its_gradient_when_later_layers_use_scratch_memory():
    def reference(arrays, x):
        return softmax(x[-1] @ x[-1].T) @ x[-1]

    attention = nl.NetGraph({"it": nl.AttentionLayer("Dot")}, [([INPUT] * 3, "it")])
    check_layer(nl.NetChain([nl.SequenceLastLayer(), attention]), [(3, 3, 3)], reference)


def test_a_declared_output_sizes_a_layer_inside_nested_maps():
    net = nl.NetChain([nl.NetMapOperator(nl.NetMapOperator(nl.LinearLayer()))], input=(2, 3, 4), output=(2, 3, 5))
    assert nl.NetInitialize(net).arrays["0/net/net/weights"].shape == (5, 4)
