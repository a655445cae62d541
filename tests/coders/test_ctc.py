from collections import Counter
from itertools import groupby, product

import numpy as np
import pytest

import netlink as nl


@pytest.mark.parametrize("seed", range(5))
def test_the_search_finds_what_adding_up_every_alignment_does(seed):
    steps = np.random.default_rng(seed).dirichlet(np.ones(3), 5)
    totals = Counter()
    for path in product(range(3), repeat=5):
        totals["".join("ab"[index] for index, _ in groupby(path) if index < 2)] += steps[range(5), path].prod()
    found = nl.NetDecoder.ctc("ab", beam_size=100)(steps, ("TopProbabilities", 6))
    assert found == [(text, pytest.approx(total)) for text, total in totals.most_common(6)]


def test_the_likeliest_text_need_not_be_the_likeliest_path():
    assert nl.NetDecoder.ctc(["x"])([[0.4, 0.6], [0.4, 0.6]]) == ["x"]
    assert nl.NetDecoder.ctc("x")([[0.1, 0.9]]) == ""


def test_a_net_learns_to_transcribe(engine):
    frames = {"a": [1, 0, 0], "b": [0, 1, 0], "-": [0, 0, 1]}
    spoken = {"aa-b": "ab", "b-b": "bb", "-aaa-": "a", "bba": "ba", "a-a-bb": "aab"}
    inputs = [np.array([frames[each] for each in sound], float) for sound in spoken]
    net = nl.NetChain(
        [nl.NetMapOperator(nl.LinearLayer()), nl.SoftmaxLayer()], input=("Varying", 3), output=nl.NetDecoder.ctc("ab")
    )
    options = {"loss_function": nl.CTCLossLayer(), "max_training_rounds": 60, "learning_rate": 0.2, "progress": False}
    trained = nl.NetTrain(net, (inputs, list(spoken.values())), **options)
    assert trained(inputs) == list(spoken.values())
    with pytest.raises(nl.OptionError, match="not aligned"):
        nl.NetMeasurements(trained, (inputs, list(spoken.values())), loss_function=nl.CTCLossLayer())
