import numpy as np
import pytest

import netlink as nl
from tests.nets.check import check_layer, softmax

pytestmark = pytest.mark.usefixtures("engine")


def attend(key, value, query, scale=1, causal=False):
    scores = query @ key.T * scale
    return softmax(np.where(np.tri(len(key)), scores, -np.inf) if causal else scores) @ value


@pytest.mark.parametrize("queries", [(), (2,), ("Varying",)], ids=str)
@pytest.mark.parametrize("length", [4, "Varying"])
def test_bilinear_attention(length, queries):
    shapes = [(length, 3), (length, 2), (*queries, 5)]
    check_layer(nl.AttentionLayer(), shapes, lambda a, k, v, q: attend(k, v, q @ a["weights"].T))


def test_queries_need_not_be_as_many_as_keys():
    queries = [np.linspace(-1, 1, 3 * length).reshape(length, 3) for length in (2, 1, 13)]
    check_layer(nl.AttentionLayer("Dot"), [("Varying", 3)] * 3, lambda a, *given: attend(*given), inputs={2: queries})


@pytest.mark.parametrize("length", [4, "Varying"])
def test_causal_multi_head_attention(length):
    def by_head(arrays, *given):
        return np.stack([attend(*(x[:, head] for x in given), 0.5, causal=True) for head in range(2)], 1)

    layer = nl.AttentionLayer("Dot", multi_head=True, mask="Causal", score_rescaling="DimensionSqrt")
    check_layer(layer, [(length, 2, 4), (length, 2, 3), (length, 2, 4)], by_head)


@pytest.mark.parametrize("mask", [None, "Causal"])
def test_self_attention(mask):
    def reference(arrays, x):
        def projected(x, role):
            return x @ arrays[f"{role}_weights"].T + arrays.get(f"{role}_biases", 0)

        heads = zip(*(np.split(projected(x, role), 2, 1) for role in ("key", "value", "query")), strict=True)
        return projected(np.hstack([attend(*head, 3**-0.5, bool(mask)) for head in heads]), "output")

    check_layer(nl.SelfAttentionLayer(2, mask=mask), [("Varying", 6)], reference)


def test_sinusoidal_positions():
    def reference(arrays, x):
        steps = np.arange(len(x))
        return x + np.stack([np.sin(steps), np.cos(steps), np.sin(steps / 100), np.cos(steps / 100)], 1)

    check_layer(nl.PositionEmbeddingLayer(), [("Varying", 4)], reference)


def test_trained_positions():
    check_layer(nl.PositionEmbeddingLayer(9), [("Varying", 4)], lambda a, x: x + a["weights"][: len(x)])
    with pytest.raises(nl.DataError, match="at most 9 elements, its max_length, but gets 10"):
        nl.NetInitialize(nl.PositionEmbeddingLayer(9), input=("Varying", 4))(np.ones((10, 4)))
