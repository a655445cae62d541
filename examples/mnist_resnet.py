"""A small residual net on shifted digits.

Usage: python mnist_resnet.py FOLDER, where FOLDER holds MNIST's four .gz files.
"""

import sys

from mnist_files import read_mnist

import netlink as nl

training, test = (read_mnist(sys.argv[1], part) for part in ("train", "t10k"))


def convolution(channels, stride=1):
    return [nl.ConvolutionLayer(channels, 3, stride=stride, padding=1, biases=False), nl.BatchNormalizationLayer()]


def residual(channels):
    return nl.NetGraph(
        {"branch": [convolution(channels), nl.Ramp, convolution(channels)], "sum": nl.TotalLayer(), "ramp": nl.Ramp},
        [(nl.NetPort("Input"), ["branch", "sum"]), ("branch", "sum", "ramp")],
    )


net = nl.NetChain(
    [
        nl.ImageAugmentationLayer((26, 26)),
        [convolution(16, stride=2), nl.Ramp, residual(16)],
        [convolution(32, stride=2), nl.Ramp, residual(32)],
        nl.AggregationLayer("Mean"),
        10,
        nl.SoftmaxLayer(),
    ],
    input=nl.NetEncoder.image((28, 28), color_space="Grayscale"),
)
trained = nl.NetTrain(
    net, training, max_training_rounds=2, learning_rate=0.01, learning_rate_schedule=lambda done: 1 - done
)

print(f"test accuracy: {nl.NetMeasurements(trained, test, 'Accuracy'):.4f}")
