"""The layers, by family. Every name here is public."""

from netlink.nets.layers.arithmetic import AggregationLayer, TotalLayer
from netlink.nets.layers.elementwise import DropoutLayer, ElementwiseLayer, LogisticSigmoid, Ramp, Tanh
from netlink.nets.layers.linear import LinearLayer
from netlink.nets.layers.losses import CrossEntropyLossLayer, MeanSquaredLossLayer
from netlink.nets.layers.normalization import BatchNormalizationLayer, SoftmaxLayer
from netlink.nets.layers.structure import CatenateLayer, FlattenLayer, ReshapeLayer
from netlink.nets.layers.windows import ConvolutionLayer, PoolingLayer

__all__ = [
    "AggregationLayer",
    "BatchNormalizationLayer",
    "CatenateLayer",
    "ConvolutionLayer",
    "CrossEntropyLossLayer",
    "DropoutLayer",
    "ElementwiseLayer",
    "FlattenLayer",
    "LinearLayer",
    "LogisticSigmoid",
    "MeanSquaredLossLayer",
    "PoolingLayer",
    "Ramp",
    "ReshapeLayer",
    "SoftmaxLayer",
    "Tanh",
    "TotalLayer",
]
