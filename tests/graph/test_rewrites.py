import numpy as np
import pytest

from netlink import engine as engines
from netlink.graph import GraphBuilder
from netlink.graph.rewrites import fold_batch_norms, pool_before_ramp

RANDOM = np.random.default_rng(0)
STATISTICS = {name: RANDOM.uniform(0.5, 2, 3) for name in ("gamma", "beta", "mean", "variance")}


def operators(graph):
    return [node.op for node in graph.nodes if node.op != "null"]


@pytest.mark.parametrize("fix_gamma", [None, False])
@pytest.mark.parametrize("biases", [{}, {"b": RANDOM.normal(size=3)}])
def test_a_folded_normalization_gives_the_same_result(fix_gamma, biases):
    arrays = {"w": RANDOM.normal(size=(3, 2, 1, 1)), **biases}
    builder = GraphBuilder()
    inputs = map(builder.variable, ("x", *arrays))
    y = builder.op("Convolution", *inputs, kernel=(1, 1), num_filter=3, no_bias=not biases)
    y = builder.op("BatchNorm", y, *map(builder.variable, STATISTICS), fix_gamma=fix_gamma, eps=0.1)
    folded = fold_batch_norms(builder.build({"y": y}), {**arrays, **STATISTICS})
    assert operators(folded) == ["Convolution"]
    x = RANDOM.normal(size=(4, 2, 1, 1))
    gamma, beta, mean, variance = STATISTICS.values()
    linear = x[..., 0, 0] @ arrays["w"][..., 0, 0].T + biases.get("b", 0)
    expected = (linear - mean) / np.sqrt(variance + 0.1) * (1 if fix_gamma is None else gamma) + beta
    (result,) = engines.evaluate(engines.Target(), engines.Program(folded, {}), {"x": x})
    np.testing.assert_allclose(result[..., 0, 0], expected, atol=1e-5)


def test_a_ramp_moves_behind_maximum_pooling_only():
    def rewritten(pool_type, also_ramp=False):
        builder = GraphBuilder()
        ramp = builder.op("Activation", builder.variable("x"), act_type="relu")
        outputs = {"y": builder.op("Pooling", ramp, kernel=(2, 2), pool_type=pool_type)}
        return operators(pool_before_ramp(builder.build({**outputs, "ramp": ramp} if also_ramp else outputs)))

    assert rewritten("max") == ["Pooling", "Activation"]
    assert rewritten("avg") == rewritten("max", also_ramp=True) == ["Activation", "Pooling"]
