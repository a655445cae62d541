"""The layers, by family. Every name here is public."""

from netlink.nets.layers.arithmetic import AggregationLayer, DotLayer, SummationLayer, TotalLayer
from netlink.nets.layers.attention import AttentionLayer, PositionEmbeddingLayer, SelfAttentionLayer
from netlink.nets.layers.convolution import ConvolutionLayer, DeconvolutionLayer, PoolingLayer
from netlink.nets.layers.elementwise import (
    DropoutLayer,
    ElementwiseLayer,
    LogisticSigmoid,
    ParametricRampLayer,
    Ramp,
    Tanh,
)
from netlink.nets.layers.embedding import EmbeddingLayer, UnitVectorLayer
from netlink.nets.layers.functions import FunctionLayer, ThreadingLayer
from netlink.nets.layers.images import ImageAugmentationLayer, ResizeLayer
from netlink.nets.layers.linear import LinearLayer, NetArrayLayer
from netlink.nets.layers.losses import (
    ContrastiveLossLayer,
    CrossEntropyLossLayer,
    CTCLossLayer,
    MeanAbsoluteLossLayer,
    MeanSquaredLossLayer,
)
from netlink.nets.layers.normalization import (
    BatchNormalizationLayer,
    LocalResponseNormalizationLayer,
    NormalizationLayer,
    SoftmaxLayer,
)
from netlink.nets.layers.operators import NetBidirectionalOperator, NetMapOperator
from netlink.nets.layers.recurrent import BasicRecurrentLayer, GatedRecurrentLayer, LongShortTermMemoryLayer
from netlink.nets.layers.sequences import SequenceLastLayer, SequenceMostLayer, SequenceRestLayer, SequenceReverseLayer
from netlink.nets.layers.structure import (
    CatenateLayer,
    FlattenLayer,
    PaddingLayer,
    PartLayer,
    ReplicateLayer,
    ReshapeLayer,
    TransposeLayer,
)

__all__ = [
    "AggregationLayer",
    "AttentionLayer",
    "BasicRecurrentLayer",
    "BatchNormalizationLayer",
    "CTCLossLayer",
    "CatenateLayer",
    "ContrastiveLossLayer",
    "ConvolutionLayer",
    "CrossEntropyLossLayer",
    "DeconvolutionLayer",
    "DotLayer",
    "DropoutLayer",
    "ElementwiseLayer",
    "EmbeddingLayer",
    "FlattenLayer",
    "FunctionLayer",
    "GatedRecurrentLayer",
    "ImageAugmentationLayer",
    "LinearLayer",
    "LocalResponseNormalizationLayer",
    "LogisticSigmoid",
    "LongShortTermMemoryLayer",
    "MeanAbsoluteLossLayer",
    "MeanSquaredLossLayer",
    "NetArrayLayer",
    "NetBidirectionalOperator",
    "NetMapOperator",
    "NormalizationLayer",
    "PaddingLayer",
    "ParametricRampLayer",
    "PartLayer",
    "PoolingLayer",
    "PositionEmbeddingLayer",
    "Ramp",
    "ReplicateLayer",
    "ReshapeLayer",
    "ResizeLayer",
    "SelfAttentionLayer",
    "SequenceLastLayer",
    "SequenceMostLayer",
    "SequenceRestLayer",
    "SequenceReverseLayer",
    "SoftmaxLayer",
    "SummationLayer",
    "Tanh",
    "ThreadingLayer",
    "TotalLayer",
    "TransposeLayer",
    "UnitVectorLayer",
]
