"""The nets that the benchmarks train, each described once and built for netlink, PyTorch and Gluon.

Every workload is a classifier, trained with Adam on cross entropy. Frameworks are imported only by their builders.
"""

from typing import NamedTuple

import numpy as np


class Workload(NamedTuple):
    layers: list  # of (kind, *sizes); the last gives the classes' scores
    shape: tuple
    batch_size: int
    steps: int  # about a second's worth on two cores

    @property
    def classes(self):
        return self.layers[-1][1]

    def data(self, steps=None):
        """Examples for a round of `steps` batches, with labels that can be learned."""
        random = np.random.default_rng(0)
        x = random.standard_normal(((steps or self.steps) * self.batch_size, *self.shape), np.float32)
        return x, x.reshape(len(x), -1)[:, -self.classes :].argmax(1)


RAMP = ("ramp",)


def _dense(*sizes):
    return [layer for size in sizes for layer in (("linear", size), RAMP)][:-1]


def normalized(channels, kernel=3, stride=1):
    return [("bare convolution", channels, kernel, stride, kernel // 2), ("norm",)]


def _block(channels, stride):
    body = [*normalized(channels, 3, stride), RAMP, *normalized(channels)]
    return [("residual", body, normalized(channels, 1, stride) if stride > 1 else []), RAMP]


def _pooled(channels, kernel, padding=0):
    return [("convolution", channels, kernel, 1, padding), RAMP, ("pool",)]


_STAGES = [(16, 1), (16, 1), (16, 1), (32, 2), (32, 1), (32, 1), (64, 2), (64, 1), (64, 1)]
_RESNET_20 = [*normalized(16), RAMP, *(layer for stage in _STAGES for layer in _block(*stage)), ("mean",), *_dense(10)]

WORKLOADS = {
    "tiny": Workload(_dense(2, 10), (150,), 32, 3000),
    "mlp": Workload(_dense(256, 128, 10), (784,), 64, 900),
    "lenet": Workload([*_pooled(20, 5), *_pooled(50, 5), *_dense(500, 10)], (1, 28, 28), 64, 120),
    "resnet": Workload(_RESNET_20, (3, 32, 32), 64, 20),
    "lstm": Workload([("lstm", 128), *_dense(10)], (50, 32), 64, 120),
}

# Nets that netlink was not tuned on.
OTHER_WORKLOADS = {
    "table": Workload([("linear", 64), RAMP, ("dropout", 0.2), *_dense(64, 3)], (20,), 128, 2000),
    "wide": Workload(_dense(1024, 1024, 100), (512,), 256, 60),
    "deep": Workload([*[("linear", 96), ("norm",), RAMP] * 8, *_dense(5)], (40,), 64, 600),
    "cifar": Workload(
        [*_pooled(32, 3, 1), *_pooled(64, 3, 1), *_pooled(64, 3, 1), *_dense(64, 10)], (3, 32, 32), 32, 80
    ),
    "gru": Workload([("gru", 64), *_dense(4)], (100, 8), 32, 120),
}


def netlink_net(workload):
    import netlink as nl

    def residual(body, shortcut):
        paths = {"body": chain(body), **({"shortcut": chain(shortcut)} if shortcut else {})}
        edges = [(nl.NetPort("Input"), name, "sum") for name in paths]
        return nl.NetGraph(
            {**paths, "sum": nl.TotalLayer()}, edges if shortcut else [*edges, (nl.NetPort("Input"), "sum")]
        )

    makers = {
        "linear": nl.LinearLayer,
        "ramp": lambda: nl.Ramp,
        "dropout": nl.DropoutLayer,
        "norm": nl.BatchNormalizationLayer,
        "convolution": lambda c, k, s, p: nl.ConvolutionLayer(c, k, stride=s, padding=p),
        "bare convolution": lambda c, k, s, p: nl.ConvolutionLayer(c, k, stride=s, padding=p, biases=False),
        "pool": lambda: nl.PoolingLayer(2, stride=2),
        "mean": lambda: nl.AggregationLayer("Mean"),
        "lstm": lambda size: [nl.LongShortTermMemoryLayer(size), nl.SequenceLastLayer()],
        "gru": lambda size: [nl.GatedRecurrentLayer(size), nl.SequenceLastLayer()],
        "residual": residual,
    }

    def chain(layers):
        return [makers[kind](*sizes) for kind, *sizes in layers]

    return nl.NetChain([*chain(workload.layers), nl.SoftmaxLayer()], input=workload.shape)


def torch_module(workload):
    """A module that gives the scores before the softmax."""
    import torch
    from torch import nn

    class Residual(nn.Module):
        def __init__(self, body, shortcut):
            super().__init__()
            self.body, self.shortcut = body, shortcut

        def forward(self, x):
            return self.body(x) + self.shortcut(x)

    class Last(nn.Module):
        def __init__(self, recurrent):
            super().__init__()
            self.recurrent = recurrent

        def forward(self, x):
            return self.recurrent(x)[0][:, -1]

    makers = {
        "linear": lambda x, n: nn.Linear(x[0].numel(), n) if x.ndim == 2 else chain([("flatten",), ("linear", n)], x),
        "flatten": lambda x: nn.Flatten(),
        "ramp": lambda x: nn.ReLU(),
        "dropout": lambda x, p: nn.Dropout(p),
        "norm": lambda x: (nn.BatchNorm1d if x.ndim == 2 else nn.BatchNorm2d)(x.shape[1], eps=1e-3),
        "convolution": lambda x, *sizes: nn.Conv2d(x.shape[1], *sizes),
        "bare convolution": lambda x, *sizes: nn.Conv2d(x.shape[1], *sizes, bias=False),
        "pool": lambda x: nn.MaxPool2d(2),
        "mean": lambda x: nn.AdaptiveAvgPool2d(1),
        "lstm": lambda x, n: Last(nn.LSTM(x.shape[2], n, batch_first=True)),
        "gru": lambda x, n: Last(nn.GRU(x.shape[2], n, batch_first=True)),
        "residual": lambda x, body, shortcut: Residual(chain(body, x), chain(shortcut, x)),
    }

    def chain(layers, x):
        modules = nn.Sequential()
        for kind, *sizes in layers:
            modules.append(makers[kind](x, *sizes))
            x = modules[-1](x)
        return modules

    return chain(workload.layers, torch.zeros(2, *workload.shape))


def gluon_block(workload):
    """A block that gives the scores before the softmax."""
    from mxnet.gluon import nn, rnn

    class Residual(nn.HybridBlock):
        def __init__(self, body, shortcut):
            super().__init__()
            self.body, self.shortcut = chain(body), chain(shortcut)

        def hybrid_forward(self, _, x):
            return self.body(x) + self.shortcut(x)

    def last(recurrent):
        steps = nn.HybridSequential()
        steps.add(recurrent, nn.HybridLambda(lambda ops, x: ops.slice_axis(x, axis=1, begin=-1, end=None)))
        return steps

    makers = {
        "linear": nn.Dense,
        "ramp": lambda: nn.Activation("relu"),
        "dropout": nn.Dropout,
        "norm": lambda: nn.BatchNorm(epsilon=1e-3),
        "convolution": nn.Conv2D,
        "bare convolution": lambda *sizes: nn.Conv2D(*sizes, use_bias=False),
        "pool": lambda: nn.MaxPool2D(2),
        "mean": nn.GlobalAvgPool2D,
        "lstm": lambda size: last(rnn.LSTM(size, layout="NTC", input_size=workload.shape[1])),
        "gru": lambda size: last(rnn.GRU(size, layout="NTC", input_size=workload.shape[1])),
        "residual": Residual,
    }

    def chain(layers):
        blocks = nn.HybridSequential()
        blocks.add(*(makers[kind](*sizes) for kind, *sizes in layers))
        return blocks

    return chain(workload.layers)
