import numpy as np
import pytest

import netlink as nl
from tests.nets.check import check_layer, sigmoid

pytestmark = pytest.mark.usefixtures("engine")


def basic(given, recalled, state, cell):
    return np.tanh(given + recalled), cell


def gated(given, recalled, state, cell):
    reset, update, _ = np.split(sigmoid(given + recalled), 3)
    memory = np.tanh(np.split(given, 3)[2] + reset * np.split(recalled, 3)[2])
    return (1 - update) * memory + update * state, cell


def lstm(given, recalled, state, cell):
    entry, forget, memory, output = np.split(given + recalled, 4)
    cell = sigmoid(forget) * cell + sigmoid(entry) * np.tanh(memory)
    return sigmoid(output) * np.tanh(cell), cell


def states(step, arrays, sequence, prefix=""):
    weights, state_weights, biases = (arrays[prefix + name] for name in ("input_weights", "state_weights", "biases"))
    state = cell = np.zeros(state_weights.shape[1])
    found = []
    for x in sequence:
        state, cell = step(weights @ x + biases, state_weights @ state, state, cell)
        found.append(state)
    return np.array(found)


KINDS = [(nl.BasicRecurrentLayer, basic), (nl.GatedRecurrentLayer, gated), (nl.LongShortTermMemoryLayer, lstm)]


@pytest.mark.parametrize("length", [5, "Varying"])
@pytest.mark.parametrize(("kind", "step"), KINDS)
def test_recurrent_layer(kind, step, length):
    check_layer(kind(4), [(length, 3)], lambda a, x: states(step, a, x))


@pytest.mark.parametrize("length", [5, "Varying"])
def test_stacked_layers_and_the_last_state(length):
    net = nl.NetChain([nl.LongShortTermMemoryLayer(4), nl.GatedRecurrentLayer(2), nl.SequenceLastLayer()])
    check_layer(net, [(length, 3)], lambda a, x: states(gated, a, states(lstm, a, x, "0/"), "1/")[-1])
    trace = net.trace({"Input": (length, 3)})
    assert [node.op for node in trace.graph(trace.outputs[()]).nodes].count("transpose") == 1


def test_embedding():
    indices = [[0, 4, 4], [2], [1, 3, 0, 0, 2, 2, 4, 1, 1]]
    check_layer(nl.EmbeddingLayer(3, 5), [("Varying",)], lambda a, x: a["weights"][x], inputs={0: indices})


@pytest.mark.parametrize("length", [5, "Varying"])
@pytest.mark.parametrize(("merge", "merged"), [("Catenate", np.hstack), ("Mean", lambda both: sum(both) / 2)])
def test_bidirectional(merge, merged, length):
    def both_ways(arrays, x):
        return merged([states(gated, arrays, x, "forward/"), states(gated, arrays, x[::-1], "backward/")[::-1]])

    check_layer(nl.NetBidirectionalOperator(nl.GatedRecurrentLayer(2), merge=merge), [(length, 3)], both_ways)


def test_both_directions_start_with_arrays_of_their_own():
    arrays = nl.NetInitialize(nl.NetBidirectionalOperator(nl.BasicRecurrentLayer(2), input=("Varying", 3))).arrays
    assert not np.array_equal(arrays["forward/input_weights"], arrays["backward/input_weights"])


@pytest.mark.parametrize(("kind", "step"), KINDS)
def test_a_shared_recurrent_layer_gets_the_gradient_of_each_of_ten_uses(kind, step):
    """From nine uses on, MXNet adds gradients in place, which its RNN refuses."""

    def ten_times(arrays, x):
        for _ in range(10):
            x = states(step, arrays, x, "@cell/")
        return x

    check_layer(nl.NetChain([kind(3, share="cell")] * 10), [("Varying", 3)], ten_times)


def test_a_recurrent_layer_inside_a_map():
    net = nl.NetMapOperator([nl.LongShortTermMemoryLayer(2), nl.SequenceLastLayer()])
    check_layer(net, [("Varying", 4, 3)], lambda a, x: np.array([states(lstm, a, word, "net/0/")[-1] for word in x]))


@pytest.mark.parametrize("kind", [kind for kind, _ in KINDS])
def test_each_step_of_training_sees_the_latest_weights(kind):
    """MXNet caches an RNN's weights. One run of three rounds must match three runs that each bind afresh."""
    random = np.random.default_rng(0)
    data = ([random.normal(size=(length, 3)) for length in (4, 9, 1, 6)], random.normal(size=4))
    options = {
        "method": nl.SGD(momentum=0),
        "learning_rate": 0.1,
        "learning_rate_schedule": lambda _: 1,
        "progress": False,
    }
    net = stepwise = nl.NetChain([kind(16), nl.SequenceLastLayer(), 1])
    for _ in range(3):
        stepwise = nl.NetTrain(stepwise, data, max_training_rounds=1, **options)
    for name, array in nl.NetTrain(net, data, max_training_rounds=3, **options).arrays.items():
        np.testing.assert_allclose(array, stepwise.arrays[name], atol=1e-5)
