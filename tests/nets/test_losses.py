import numpy as np
import pytest

import netlink as nl
from tests.nets.check import check_layer, sigmoid, softmax

pytestmark = pytest.mark.usefixtures("engine")

WEIGHTS = np.array([1, 2, 0.5, 3])
STEPS = [[0, 3, 3, 1], [2] * 9, [1]]


def after(layer, loss):
    return nl.NetGraph({"before": layer, "loss": loss}, [(nl.NetPort("Input"), "before", "loss")])


def binary(p, t, weights=(1, 1)):
    return -np.mean(weights[1] * t * np.log(p) + weights[0] * (1 - t) * np.log(1 - p))


CASES = {
    "mean squared": (nl.MeanSquaredLossLayer(), lambda a, x, t: np.mean((x - t) ** 2)),
    "mean absolute": (nl.MeanAbsoluteLossLayer(), lambda a, x, t: np.mean(abs(x - t))),
    "probabilities": (
        after(nl.SoftmaxLayer(), nl.CrossEntropyLossLayer()),
        lambda a, x, t: -(t * np.log(softmax(x))).sum(-1).mean(),
    ),
    "weighted probabilities": (
        after(nl.SoftmaxLayer(), nl.CrossEntropyLossLayer(class_weights=WEIGHTS)),
        lambda a, x, t: -(WEIGHTS * t * np.log(softmax(x))).sum(-1).mean(),
    ),
    "binary": (after(nl.LogisticSigmoid, nl.CrossEntropyLossLayer()), lambda a, x, t: binary(sigmoid(x), t)),
    "weighted binary": (
        after(nl.LogisticSigmoid, nl.CrossEntropyLossLayer(class_weights={1: 3})),
        lambda a, x, t: binary(sigmoid(x), t, (1, 3)),
    ),
    "binary with no sigmoid": (
        after(nl.ElementwiseLayer(lambda x: 0.5 + np.sin(x) / 3), nl.CrossEntropyLossLayer("Binary")),
        lambda a, x, t: binary(0.5 + np.sin(x) / 3, t),
    ),
}


@pytest.mark.parametrize("shape", [(4,), (2, 4), ("Varying", 4)], ids=str)
@pytest.mark.parametrize("name", CASES)
def test_loss(name, shape):
    layer, reference = CASES[name]
    check_layer(layer, [shape, shape], reference)


def test_cross_entropy_of_an_index():
    net = after(nl.SoftmaxLayer(), nl.CrossEntropyLossLayer("Index"))
    check_layer(net, [(4,), ()], lambda a, x, t: -np.log(softmax(x)[t]), inputs={1: [0, 3, 1]})


@pytest.mark.parametrize("layer", [nl.SoftmaxLayer(), nl.NetMapOperator(nl.SoftmaxLayer())], ids=["plain", "mapped"])
def test_weighted_cross_entropy_of_a_sequence_of_indices(layer):
    def reference(arrays, x, target):
        return -np.mean(WEIGHTS[target] * np.log(softmax(x)[range(len(x)), target]))

    net = after(layer, nl.CrossEntropyLossLayer(class_weights=WEIGHTS))
    check_layer(net, [("Varying", 4), ("Varying",)], reference, inputs={1: STEPS})
    sure = net.changed(input={"Input": ("Varying", 4), "Target": ("Varying",)})
    assert sure({"Input": [[1000.0, 0, 0, 0]], "Target": [1]}) == pytest.approx(2000)


def test_cross_entropy_is_exact_however_sure_the_net_is():
    categorical = after(nl.SoftmaxLayer(), nl.CrossEntropyLossLayer("Index"))
    assert categorical({"Input": [1000.0, 0.0], "Target": 1}) == pytest.approx(1000)
    two_way = after(nl.LogisticSigmoid, nl.CrossEntropyLossLayer("Binary"))
    assert two_way({"Input": [1000.0, -500.0], "Target": [0, 1]}) == pytest.approx(750)


def test_contrastive_loss():
    check_layer(nl.ContrastiveLossLayer(2), [(), ()], lambda a, x, t: max(2 - x, 0) if t else x, inputs={1: [1, 0, 1]})
    assert nl.ContrastiveLossLayer()({"Input": 0.2, "Target": True}) == pytest.approx(0.3)
    with pytest.raises(nl.DataError, match="-1"):
        nl.ContrastiveLossLayer()({"Input": 0.2, "Target": -1})


def ctc(arrays, x, target):
    """The probability of each reading, step by step, by what has been read and the latest symbol."""
    blank, target = x.shape[1] - 1, tuple(target)
    chances = {((), blank): 1.0}
    for step in softmax(x):
        earlier, chances = chances, {}
        for (read, latest), chance in earlier.items():
            for symbol, probability in enumerate(step):
                longer = read if symbol in (blank, latest) else (*read, symbol)
                if longer == target[: len(longer)]:
                    chances[longer, symbol] = chances.get((longer, symbol), 0) + chance * probability
    return -np.log(sum(chance for (read, _), chance in chances.items() if read == target))


@pytest.mark.parametrize("steps", [7, "Varying"])
@pytest.mark.parametrize(("length", "targets"), [("Varying", [[1, 1, 0], [0, 2, 2, 1, 0], [2]]), (1, [[0], [2], [1]])])
def test_ctc_loss(steps, length, targets):
    net = after(nl.SoftmaxLayer(), nl.CTCLossLayer())
    check_layer(net, [(steps, 4), (length,)], ctc, inputs={1: targets}, real64=False)


def test_ctc_refuses_what_cannot_be_read():
    loss = nl.CTCLossLayer(input={"Input": ("Varying", 3), "Target": ("Varying",)})
    assert loss({"Input": np.full((3, 3), 1 / 3), "Target": [1, 1]}) == pytest.approx(3 * np.log(3))
    with pytest.raises(
        nl.DataError, match="needs 3 steps to read the target, with a blank between repeats, but gets 2"
    ):
        loss({"Input": np.full((2, 3), 1 / 3), "Target": [1, 1]})
    with pytest.raises(nl.DataError, match="0 to 1"):
        loss({"Input": np.full((2, 3), 1 / 3), "Target": [2]})
