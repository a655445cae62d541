import itertools

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

import netlink as nl
from netlink import engine as engines
from netlink.devices import place
from netlink.engine import Program
from tests.nets.check import check_layer

pytestmark = pytest.mark.usefixtures("engine")


def windows(x, kernel, stride=1, padding=0, dilation=1, fill=0.0):
    """channels x positions… x the numbers of a window"""
    rank = len(kernel)
    padded = np.pad(x, [(0, 0), *np.broadcast_to(padding, (rank, 2))], constant_values=fill)
    spans = [(size - 1) * dilation + 1 for size in kernel]
    view = sliding_window_view(padded, spans, axis=tuple(range(1, rank + 1)))
    view = view[(slice(None), *[slice(None, None, stride)] * rank, *[slice(None, None, dilation)] * rank)]
    return view.reshape(*view.shape[: rank + 1], -1)


def with_biases(arrays, y):
    return (y.T + arrays.get("biases", 0)).T


def convolve(arrays, x, groups=1, **options):
    weights = arrays["weights"]
    parts = zip(np.split(windows(x, weights.shape[2:], **options), groups), np.split(weights, groups), strict=True)
    return with_biases(
        arrays, np.concatenate([np.einsum("c...k,ock->o...", v, w.reshape(*w.shape[:2], -1)) for v, w in parts])
    )


def deconvolve(arrays, x, stride=1, padding=(0, 0), dilation=1, groups=1):
    weights, sizes = arrays["weights"], x.shape[1:]
    full = [(n - 1) * stride + (k - 1) * dilation + 1 for n, k in zip(sizes, weights.shape[2:], strict=True)]
    y = np.zeros((weights.shape[1] * groups, *full))
    for offset in np.ndindex(weights.shape[2:]):
        parts = zip(np.split(x, groups), np.split(weights[(..., *offset)], groups), strict=True)
        places = (
            slice(o * dilation, o * dilation + (n - 1) * stride + 1, stride) for o, n in zip(offset, sizes, strict=True)
        )
        y[(..., *places)] += np.concatenate([np.einsum("c...,co->o...", v, w) for v, w in parts])
    return with_biases(arrays, y[(..., *(slice(padding[0], size - padding[1]) for size in full))])


@pytest.mark.parametrize(
    ("shape", "kernel", "options", "expected"),
    [
        ((2, 6, 5), (3, 2), {}, {}),
        ((17, 7, 6), 3, {"stride": 2, "padding": 1}, {}),
        ((2, 9), 3, {"dilation": 2, "padding": "Same"}, {"padding": 2}),
        ((2, 5, 6), 4, {"padding": "Same", "stride": 2}, {"padding": (1, 2)}),
        ((2, 7), 3, {"padding": [(2, 0)]}, {}),
        ((6, 5, 5), 3, {"groups": 2}, {}),
        ((4, 5, 5), 3, {"groups": 4, "dilation": 2, "padding": 1}, {}),
        ((2, 4, 5, 4), 2, {"padding": "Same"}, {"padding": (0, 1)}),
        ((2, 5, 5, 5), 2, {"dilation": 2, "groups": 2}, {}),
    ],
    ids=str,
)
def test_convolution(shape, kernel, options, expected):
    check_layer(nl.ConvolutionLayer(4, kernel, **options), [shape], lambda a, x: convolve(a, x, **options | expected))


@pytest.mark.parametrize(
    ("shape", "kernel", "options", "expected"),
    [
        ((2, 5), 3, {"stride": 2}, {}),
        ((3, 3, 4), 4, {"stride": 2, "padding": "Same"}, {"padding": (1, 1)}),
        ((16, 3, 4), 3, {"stride": 2, "padding": "Same"}, {"padding": (0, 1)}),
        ((6, 3, 3), (2, 3), {"groups": 2, "dilation": 2}, {}),
        ((2, 2, 3, 2), 2, {"stride": 2, "dilation": 3}, {}),
        ((32, 3, 2), 1, {"stride": 3, "groups": 4}, {}),
    ],
    ids=str,
)
def test_deconvolution(shape, kernel, options, expected):
    layer = nl.DeconvolutionLayer(4, kernel, **options)
    check_layer(layer, [shape], lambda a, x: deconvolve(a, x, **options | expected))


def test_deconvolution_to_one_channel():
    check_layer(nl.DeconvolutionLayer(1, 4, stride=2), [(16, 3, 3)], lambda a, x: deconvolve(a, x, 2))


@pytest.mark.parametrize(
    ("function", "reduce", "fill"), [("Max", np.max, -np.inf), ("Mean", np.mean, 0), ("Total", np.sum, 0)]
)
@pytest.mark.parametrize(
    ("shape", "kernel", "stride", "padding", "ends"),
    [((2, 7), 3, 2, 1, 1), ((2, 5, 4), 2, 1, 0, 0), ((2, 5, 4), 2, 2, "Same", (0, 1)), ((2, 4, 5, 4), 3, 2, 1, 1)],
    ids=str,
)
def test_pooling(shape, kernel, stride, padding, ends, function, reduce, fill):
    layer = nl.PoolingLayer(kernel, stride, padding=padding, function=function)
    check_layer(
        layer, [shape], lambda a, x: reduce(windows(x, (kernel,) * (len(shape) - 1), stride, ends, fill=fill), -1)
    )


def test_ramp_then_pooling():
    net = nl.NetChain([nl.Ramp, nl.PoolingLayer(2, stride=2)])
    check_layer(net, [(2, 4, 4)], lambda a, x: windows(np.maximum(x, 0), (2, 2), 2).max(-1))


def test_interleaved_image():
    layer = nl.ConvolutionLayer(4, (2, 3), interleaving=True, biases=False)
    check_layer(layer, [(5, 6, 2)], lambda a, x: convolve(a, x.transpose(2, 0, 1)).transpose(1, 2, 0))


@pytest.mark.parametrize(
    ("stride", "padding", "ends"), [(1, 0, 0), (3, "Same", (1, 2)), (1, [(3, 0)], (3, 0)), (2, 2, 2)], ids=str
)
def test_convolution_of_a_sequence(stride, padding, ends):
    layer = nl.ConvolutionLayer(2, 4, stride=stride, padding=padding, interleaving=True)
    check_layer(
        layer, [("Varying", 3)], lambda a, x: convolve(a, x.T, stride=stride, padding=ends).T, lengths=(4, 9, 6)
    )


@pytest.mark.parametrize(("function", "reduce", "fill"), [("Max", np.max, -np.inf), ("Mean", np.mean, 0)])
@pytest.mark.parametrize(("kernel", "ends"), [(2, (0, 1)), (3, 1)])
def test_pooling_of_a_sequence(kernel, ends, function, reduce, fill):
    layer = nl.PoolingLayer(kernel, 2, padding="Same", function=function, interleaving=True)
    check_layer(layer, [("Varying", 3)], lambda a, x: reduce(windows(x.T, (kernel,), 2, ends, fill=fill), -1).T)


@pytest.mark.parametrize(
    ("resampling", "method"), [("Linear", Image.Resampling.BILINEAR), ("Nearest", Image.Resampling.NEAREST)]
)
def test_resize_agrees_with_pillow(resampling, method):
    def matrix(old, new):
        return np.array(Image.fromarray(np.eye(old, dtype=np.float32)).resize((old, new), method))

    check_layer(
        nl.ResizeLayer((7, 8), resampling=resampling), [(2, 3, 4)], lambda a, x: matrix(3, 7) @ x @ matrix(4, 8).T
    )


def test_resize_by_a_scale():
    check_layer(nl.ResizeLayer(scale=0.5), [(2, 6)], lambda a, x: x.reshape(2, 3, 2).mean(2))
    doubled = nl.ResizeLayer(scale=2, resampling="Nearest")
    check_layer(doubled, [(2, 2, 3, 4)], lambda a, x: x.repeat(2, 1).repeat(2, 2).repeat(2, 3))


def test_augmentation_crops_the_middle_in_evaluation():
    layer = nl.ImageAugmentationLayer((3, 2), reflection_probabilities=(0.5, 0.5))
    check_layer(layer, [(2, 5, 6)], lambda a, x: x[:, 1:4, 2:4])
    flipping = nl.ImageAugmentationLayer(reflection_probabilities=(1, 0))
    check_layer(flipping, [(2, 3, 4)], lambda a, x: x, training_reference=lambda a, x: x[:, :, ::-1])


def test_augmentation_draws_a_crop_and_a_reflection_for_each_example():
    image = np.arange(40, dtype=np.float32).reshape(2, 4, 5)
    trace = nl.ImageAugmentationLayer((3, 3), reflection_probabilities=(0, 0.25), input=image.shape).trace(
        training=True
    )
    program = Program(trace.graph(trace.outputs[()]), {})
    crops, _ = engines.ask(place().target, "gradients", program, {"Input": np.stack([image] * 2400)}, ["Input"])
    counts = [
        (crops == image[:, top : top + 3, left : left + 3][..., ::step]).all((1, 2, 3)).sum()
        for step, top, left in itertools.product((1, -1), range(2), range(3))
    ]
    assert sum(counts) == 2400
    np.testing.assert_allclose(counts, [300] * 6 + [100] * 6, rtol=0.35)


def test_a_reshape_between_batch_normalization_and_convolution():
    def reference(arrays, x):
        x = (x - arrays["0/moving_mean"]) / np.sqrt(arrays["0/moving_variance"] + 0.001)
        image = (x * arrays["0/scaling"] + arrays["0/biases"]).reshape(16, 3, 4)
        return convolve({"weights": arrays["2/weights"]}, image)

    layers = [nl.BatchNormalizationLayer(), nl.ReshapeLayer((16, 3, 4)), nl.ConvolutionLayer(16, 3, biases=False)]
    check_layer(nl.NetChain(layers), [(192,)], reference)


def test_a_convolution_of_each_frame_of_a_film():
    def reference(arrays, frames):
        return np.array([convolve({"weights": arrays["0/net/weights"]}, frame) for frame in frames[::-1]])

    net = nl.NetChain([nl.NetMapOperator(nl.ConvolutionLayer(16, 2, biases=False)), nl.SequenceReverseLayer()])
    check_layer(net, [("Varying", 16, 3, 3)], reference)
