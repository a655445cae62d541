import numpy as np
import pytest

import netlink as nl
from tests.nets.check import check_layer

pytestmark = pytest.mark.usefixtures("engine")


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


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
