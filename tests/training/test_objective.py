"""Each kind of loss and target, through NetTrain."""

import numpy as np
import pytest

import netlink as nl

pytestmark = pytest.mark.usefixtures("engine")

RANDOM = np.random.default_rng(0)
POINTS = RANDOM.normal(size=(64, 2))
SEQUENCES = [RANDOM.normal(size=(length, 2)) for length in RANDOM.integers(2, 12, 64)]


def train(net, data, rounds=60, **options):
    options = {"learning_rate": 0.05, "batch_size": 32, **options}
    return nl.NetTrain(net, data, max_training_rounds=rounds, progress=False, **options)


def pinball(output, target):
    return np.maximum(0.9 * (target - output), 0.1 * (output - target))


@pytest.mark.parametrize(
    ("loss", "best"),
    [
        (nl.MeanAbsoluteLossLayer(), 0.25),
        (pinball, 0.81),
        (lambda y_true, y_pred: pinball(y_pred, y_true), 0.81),
        (nl.NetChain([nl.ThreadingLayer("Subtract"), nl.ElementwiseLayer(np.square)]), 1 / 3),
    ],
    ids=["median", "function", "target first", "net"],
)
def test_a_constant_settles_where_its_loss_is_lowest(loss, best):
    data = (np.zeros((101, 1)), np.linspace(0, 1, 101) ** 2)
    trained = train(nl.LinearLayer(1), data, 300, loss_function=loss, batch_size=101, learning_rate=0.01)
    assert trained([0.0]) == pytest.approx(best, abs=0.03)


@pytest.mark.parametrize("weights", [{"rare": 9}, [1, 9]], ids=str)
@pytest.mark.parametrize("ending", [[2, nl.SoftmaxLayer()], [1, nl.LogisticSigmoid]], ids=["softmax", "sigmoid"])
def test_class_weights(ending, weights):
    data = (np.zeros((20, 1)), ["common"] * 15 + ["rare"] * 5)
    trained = train(nl.NetChain(ending), data, 150, loss_function=nl.CrossEntropyLossLayer(class_weights=weights))
    np.testing.assert_allclose(trained([0.0], "Probabilities"), [0.25, 0.75], atol=0.01)


def test_class_weights_must_fit_the_classes():
    net, data = nl.NetChain([2, nl.SoftmaxLayer()]), (POINTS[:2], ["cat", "dog"])
    with pytest.raises(nl.OptionError, match="Did you mean 'dog'"):
        train(net, data, loss_function=nl.CrossEntropyLossLayer(class_weights={"dogs": 2}))
    with pytest.raises(nl.OptionError, match="2 classes, but 3 class_weights"):
        train(net, data, loss_function=nl.CrossEntropyLossLayer(class_weights=[1, 2, 3]))


def test_contrastive_loss_parts_the_pairs():
    embedding = nl.LinearLayer(1, share="embedding")
    net = nl.NetGraph(
        {"left": embedding, "right": embedding, "distance": nl.FunctionLayer(lambda a, b: np.linalg.norm(a - b))},
        [(nl.NetPort("a"), "left"), (nl.NetPort("b"), "right"), (["left", "right"], "distance")],
    )
    apart = np.arange(64) % 2 == 0
    others = np.stack([POINTS[:, 0] + apart, RANDOM.normal(size=64)], 1)
    others[1] = POINTS[1]  # a distance of 0, where a plain square root has no slope
    data = {"a": POINTS, "b": others, "Output": apart}
    trained = train(net, data, loss_function=nl.ContrastiveLossLayer(), learning_rate=0.02)
    np.testing.assert_array_equal(trained({"a": POINTS, "b": others}) > 0.25, apart)


@pytest.mark.parametrize("lengths", ["Varying", "equal", "fixed"])
@pytest.mark.parametrize(
    "matrix", [np.array([2.0, -1]), np.array([[1.0, 0, 2], [0, -1, 1]])], ids=["numbers", "vectors"]
)
def test_a_mapped_layer_takes_its_size_from_the_targets(matrix, lengths):
    inputs = SEQUENCES if lengths == "Varying" else [sequence[:2] for sequence in SEQUENCES]
    net = nl.NetChain([nl.NetMapOperator(nl.LinearLayer())], input=("Varying", 2) if lengths == "equal" else None)
    trained = train(net, (inputs, [x @ matrix for x in inputs]), 120)
    np.testing.assert_allclose(trained(inputs[0]), inputs[0] @ matrix, atol=0.02)


@pytest.mark.parametrize(
    "layers",
    [
        [nl.NetMapOperator(nl.LinearLayer()), nl.SoftmaxLayer()],
        [nl.NetMapOperator([nl.LinearLayer(), nl.SoftmaxLayer()])],
        [nl.NetMapOperator([nl.LinearLayer(), nl.LogisticSigmoid])],
    ],
    ids=["softmax after", "softmax inside", "sigmoid"],
)
@pytest.mark.parametrize("lengths", ["Varying", "fixed"])
def test_a_class_for_each_step(layers, lengths):
    inputs = SEQUENCES if lengths == "Varying" else [sequence[:2] for sequence in SEQUENCES]
    tags = [["up" if x > 0 else "down" for x in sequence[:, 0]] for sequence in inputs]
    trained = train(nl.NetChain(layers), (inputs, tags))
    assert list(trained(np.array([[1.0, 0], [-1, 0]]))) == ["up", "down"]


def test_targets_of_another_length_are_refused():
    targets = [sequence[: 2 if row == 5 else None] for row, sequence in enumerate(SEQUENCES)]
    with pytest.raises(nl.DataError, match=r"example 5, the MeanSquaredLossLayer .* and 2 from the target"):
        train(nl.NetMapOperator(2), (SEQUENCES, targets))


@pytest.mark.parametrize("told", ["loss", "decoder", "indices"])
def test_ctc_learns_to_read(told):
    random = np.random.default_rng(1)
    words = ["".join(random.choice(list("abc"), random.integers(1, 4))) for _ in range(64)]
    signals = [np.eye(4)[[step for letter in word for step in ["abc".index(letter)] * 2 + [3]]] for word in words]
    targets = [["abc".index(letter) for letter in word] for word in words] if told == "indices" else words
    net = nl.NetChain(
        [nl.GatedRecurrentLayer(8), nl.NetMapOperator(nl.LinearLayer()), nl.SoftmaxLayer()],
        output=nl.NetDecoder.ctc("abc") if told == "decoder" else None,
    )
    trained = train(net, (signals, targets), loss_function=None if told == "decoder" else nl.CTCLossLayer())
    assert trained(signals) == targets
