"""The layers, by family. Every name here is public."""

from netlink.nets.layers.arithmetic import AggregationLayer, TotalLayer
from netlink.nets.layers.elementwise import DropoutLayer, ElementwiseLayer, LogisticSigmoid, Ramp, Tanh
from netlink.nets.layers.embedding import EmbeddingLayer, UnitVectorLayer
from netlink.nets.layers.linear import LinearLayer
from netlink.nets.layers.losses import CrossEntropyLossLayer, MeanSquaredLossLayer
from netlink.nets.layers.normalization import BatchNormalizationLayer, SoftmaxLayer
from netlink.nets.layers.recurrent import BasicRecurrentLayer, GatedRecurrentLayer, LongShortTermMemoryLayer
from netlink.nets.layers.sequences import SequenceLastLayer, SequenceReverseLayer
from netlink.nets.layers.structure import CatenateLayer, FlattenLayer, ReshapeLayer
from netlink.nets.layers.windows import ConvolutionLayer, PoolingLayer

__all__ = [
    "AggregationLayer",
    "BasicRecurrentLayer",
    "BatchNormalizationLayer",
    "CatenateLayer",
    "ConvolutionLayer",
    "CrossEntropyLossLayer",
    "DropoutLayer",
    "ElementwiseLayer",
    "EmbeddingLayer",
    "FlattenLayer",
    "GatedRecurrentLayer",
    "LinearLayer",
    "LogisticSigmoid",
    "LongShortTermMemoryLayer",
    "MeanSquaredLossLayer",
    "PoolingLayer",
    "Ramp",
    "ReshapeLayer",
    "SequenceLastLayer",
    "SequenceReverseLayer",
    "SoftmaxLayer",
    "Tanh",
    "TotalLayer",
    "UnitVectorLayer",
]
