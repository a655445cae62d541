"""A small, whole training job on data that ships with netlink."""

from __future__ import annotations

from netlink.coders import NetDecoder, NetEncoder
from netlink.data.dataset import split_rows
from netlink.data.digits import load_digits
from netlink.nets import NetChain
from netlink.nets.layers import ConvolutionLayer, PoolingLayer, Ramp, SoftmaxLayer
from netlink.training.measurements import NetMeasurements
from netlink.training.train import NetTrain


def run_demo(target_device: str = "CPU") -> tuple[NetChain, float, int]:
    """Return the trained net, its accuracy on a fifth of the digits that is held out, and how many those are."""
    images, labels = load_digits()
    kept, held = split_rows(len(labels), 0.2, labels, seed=0)
    net = NetChain(
        [ConvolutionLayer(32, 3, padding=1), Ramp, PoolingLayer(2, stride=2), 64, Ramp, 10, SoftmaxLayer()],
        input=NetEncoder.image((8, 8), color_space="Grayscale"),
        output=NetDecoder.classes(range(10)),
    )
    trained = NetTrain(
        net,
        (images[kept], labels[kept]),
        max_training_rounds=10,
        learning_rate=0.01,
        learning_rate_schedule=lambda progress: 1 - progress,
        target_device=target_device,
    )
    accuracy = NetMeasurements(trained, (images[held], labels[held]), "Accuracy", engine=trained.training.engine)
    return trained, accuracy, len(held)
