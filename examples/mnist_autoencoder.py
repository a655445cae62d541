"""Squeeze each digit into 16 numbers, and draw it again from those.

Usage: python mnist_autoencoder.py FOLDER, where FOLDER holds MNIST's four .gz files.
"""

import sys

import numpy as np
from mnist_files import read_mnist

import netlink as nl

training, test = (read_mnist(sys.argv[1], part)[0][:, None] / np.float32(255) for part in ("train", "t10k"))


def halve(channels):
    return [nl.ConvolutionLayer(channels, 4, stride=2, padding=1), nl.Ramp]


def double(channels):
    return nl.DeconvolutionLayer(channels, 4, stride=2, padding=1)


net = nl.NetChain(
    {
        "encoder": [halve(16), halve(32), 16],
        "decoder": [nl.LinearLayer((32, 7, 7)), nl.Ramp, double(16), nl.Ramp, double(1), nl.LogisticSigmoid],
    }
)
trained = nl.NetTrain(net, (training, training), max_training_rounds=2)

print(f"mean square error: {np.mean((trained(test) - test) ** 2):.4f}")
print(f"with the mean image instead: {np.mean((training.mean(0) - test) ** 2):.4f}")
print("the first digit's code:", trained["encoder"](test[0]).round(1))
