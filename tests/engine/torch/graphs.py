"""Seeded random training jobs."""

import numpy as np

from netlink.engine import Program, Rows, TrainingJob, UpdateRule
from netlink.graph import GraphBuilder

RULES = [
    UpdateRule("adam", momentum=0.9, decay=0.99, epsilon=1e-3),
    UpdateRule("sgd", momentum=0.8),
    UpdateRule("rmsprop", decay=0.9, epsilon=1e-4),
    UpdateRule("signsgd", momentum=0.7),
]
CHANNELS, SIDE, CLASSES, EXAMPLES = 4, 5, 3, 40


class Sketch:
    """Builds a classifier from blocks that each keep the shape (batch, CHANNELS, SIDE, SIDE)."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.builder = GraphBuilder()
        self.op = self.builder.op
        self.arrays = {}

    def array(self, *shape, low=-0.4, high=0.4):
        name = f"array{len(self.arrays)}"
        self.arrays[name] = self.random.uniform(low, high, shape)
        return self.builder.variable(name)

    def choice(self, *options):
        return options[self.random.integers(len(options))]

    def convolution(self, x):
        op, groups = self.choice("Convolution", "Deconvolution"), self.choice(1, 2)
        arrays = self.array(CHANNELS, CHANNELS // groups, 3, 3), self.array(CHANNELS)
        return self.op(op, x, *arrays, kernel=(3, 3), pad=(1, 1), num_filter=CHANNELS, num_group=groups, no_bias=False)

    def batch_norm(self, x):
        fixed, frozen = self.choice((False, False), (False, False), (True, False), (False, True))
        # MXNet overwrites a fixed scale with ones on some paths and not on others.
        scale = self.builder.constant(np.ones(CHANNELS)) if fixed else self.array(CHANNELS, low=0.5, high=1.5)
        arrays = [self.array(CHANNELS, low=0.5, high=1.5) for _ in range(3)]
        return self.op("BatchNorm", x, scale, *arrays, fix_gamma=fixed, use_global_stats=frozen, momentum=0.8)

    def layer_norm(self, x):
        return self.op("LayerNorm", x, self.array(CHANNELS, low=0.5, high=1.5), self.array(CHANNELS), axis=1, eps=0.1)

    def activation(self, x):
        return self.op("Activation", x, act_type=self.choice("relu", "tanh", "sigmoid", "softrelu"))

    def pooling(self, x):
        return self.op("Pooling", x, kernel=(3, 3), pad=(1, 1), pool_type=self.choice("max", "avg"))

    def dropout(self, x):
        return self.op("Dropout", x, p=0.25, axes=self.choice(None, (2, 3)))

    def noise(self, x):
        return self.op("elemwise_add", x, self.op("_random_uniform_like", x))

    def recurrence(self, x):
        mode, gates = self.choice(("lstm", 4), ("gru", 3), ("rnn_tanh", 1))
        steps = self.op("transpose", self.op("Reshape", x, shape=(0, 0, -1)), axes=(2, 0, 1))
        state = self.op("zeros_like", self.op("slice_axis", steps, axis=0, begin=0, end=1))
        inputs = [steps, self.array(gates * CHANNELS * (2 * CHANNELS + 2)), *[state] * (1 + (mode == "lstm"))]
        y = self.op("RNN", *inputs, mode=mode, state_size=CHANNELS, num_layers=1)
        return self.op("Reshape", self.op("transpose", y, axes=(1, 2, 0)), shape=(0, 0, SIDE, SIDE))

    def attention(self, x):
        rows = self.op("Reshape", x, shape=(0, 0, -1))
        weights = self.op("softmax", self.op("batch_dot", rows, rows, transpose_b=True), temperature=20)
        return self.op("reshape_like", self.op("batch_dot", weights, rows), x)

    def branch(self, x):
        return self.op(self.choice("elemwise_add", "elemwise_mul"), x, self.activation(self.convolution(x)))

    def loss(self, blocks):
        x = self.convolution(self.op("_mul_scalar", self.builder.variable("pixels"), scalar=1 / 255))
        for block in blocks:
            x = getattr(self, block)(x)
        weights = self.array(CLASSES, CHANNELS * SIDE * SIDE, low=-0.1, high=0.1)
        scores = self.op("FullyConnected", x, weights, self.array(CLASSES), num_hidden=CLASSES)
        return self.op("negative", self.op("pick", self.op("log_softmax", scores), self.builder.variable("labels")))


STEADY = ["convolution", "batch_norm", "layer_norm", "activation", "pooling", "recurrence", "attention", "branch"]


def random_job(seed, precision="Real32", blocks=None):
    """The seed settles the graph, and cycles through the rules with and without their options."""
    sketch = Sketch(seed)
    blocks = blocks or [sketch.choice(*STEADY, "dropout", "noise") for _ in range(5)]
    graph = sketch.builder.build({"loss": sketch.loss(blocks)})
    arrays = {name: a.astype(np.float64 if precision == "Real64" else np.float32) for name, a in sketch.arrays.items()}
    multipliers = {name: sketch.choice(1.0, 1.0, 0.5, 2.0, 0) for name in arrays if name not in graph.statistics}
    rule = RULES[seed % 4]
    # Without an L2 term, SignSGD would take the sign of rounding errors where a gradient is 0.
    options = {"l2": 0.01} if seed % 8 < 4 else {"l2": 0.05, "gradient_clipping": 0.02, "weight_clipping": 1.2}
    rule = UpdateRule(**{**vars(rule), **(options if seed >= 3 else {})})
    return TrainingJob(Program(graph, arrays, precision), rule, {n: m for n, m in multipliers.items() if m}, seed)


def examples():
    random = np.random.default_rng(0)
    pixels = random.integers(0, 256, (EXAMPLES, CHANNELS, SIDE, SIDE), np.uint8)
    return {"pixels": pixels, "labels": random.integers(0, CLASSES, EXAMPLES)}


def batches(sizes):
    """Rows for batches of these sizes, and a falling rate for each."""
    order = np.random.default_rng(1).permutation(sum(sizes)) % EXAMPLES
    return Rows(order, np.cumsum([0, *sizes]).tolist()), np.linspace(0.01, 0.002, len(sizes))


def assert_same_state(actual, expected, tolerance):
    assert actual.arrays.keys() == expected.arrays.keys()
    assert actual.moments.keys() == expected.moments.keys()
    for name, array in expected.arrays.items():
        assert actual.arrays[name].dtype == array.dtype
        np.testing.assert_allclose(actual.arrays[name], array, atol=tolerance, rtol=tolerance, err_msg=name)
    for name, moments in expected.moments.items():
        np.testing.assert_allclose(actual.moments[name], moments, atol=tolerance, rtol=tolerance, err_msg=name)
