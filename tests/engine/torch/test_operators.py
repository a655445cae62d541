"""Each operator of the bridge against MXNet itself: shapes, values and gradients."""

import numpy as np
import pytest

from netlink import engine
from netlink.engine import Program, Target
from netlink.engine.torch.operators import OPERATORS
from netlink.errors import EngineError, ShapeError
from netlink.graph import GraphBuilder, Value

MXNET, TORCH = Target(), Target("torch", None)
random = np.random.default_rng(0)


class Fixed:
    """An input that gets no gradient."""

    def __init__(self, values):
        self.values = np.asarray(values, np.float32)


def between(low, high, *shape):
    return random.uniform(low, high, shape or (3, 4)).astype(np.float32)


def few(*shape):
    """Whole numbers, so that there are ties and zeros."""
    return random.integers(-2, 3, shape or (3, 4)).astype(np.float32)


CASES = []


def case(ops, *inputs, gradient=True, outputs=1, precision="Real32", **attrs):
    """An input is an array, or a shape to fill with random numbers. Real64 keeps MXNet off oneDNN, which has faults."""
    for op in ops.split():
        arrays = [random.standard_normal(x, np.float32) if isinstance(x, tuple) else x for x in inputs]
        label = "-".join([op, *(f"{key}={value}" for key, value in attrs.items())]).replace(" ", "")
        CASES.append(pytest.param(op, arrays, attrs, gradient, outputs, precision, id=label))


M, CUBE, IMAGE = (3, 4), (2, 3, 4), (2, 4, 7, 6)
HALVES = np.array([[-2.5, -1.5, -0.5, 0, 0.5, 1.5, 2.5, 0.3, -1.7]], np.float32)

case("abs arcsinh arctan cbrt cos cosh degrees erf exp expm1 negative radians relu sigmoid sin sinh softsign", M)
case("square tanh identity _copy BlockGrad stop_gradient zeros_like ones_like hard_sigmoid", M)
case("arccos arcsin arctanh erfinv tan", between(-0.9, 0.9))
case("arccosh gamma gammaln log log10 log1p log2 rcbrt reciprocal rsqrt sqrt", between(1.1, 3))
case("gamma", np.array([[-0.5, -1.5, -2.5]], np.float32), gradient=False)
case("abs relu sign", few())
case("ceil floor fix rint round trunc logical_not", HALVES, gradient=False)
case("elemwise_add _add _plus _Plus elemwise_sub _sub _minus _Minus elemwise_mul _mul _Mul _hypot _Hypot", M, M)
case("_grad_add", M, M, gradient=False)
case("elemwise_div _div _Div _power _Power _mod _Mod", between(0.5, 3), between(0.5, 2))
case("broadcast_div broadcast_power broadcast_mod", between(0.5, 3), between(0.5, 2, 1, 4))
case("_mod broadcast_mod", few(5, 6), few(5, 6), gradient=False)
case("broadcast_add broadcast_plus broadcast_sub broadcast_minus broadcast_mul broadcast_hypot", (3, 1, 4), (1, 2, 4))
case("_maximum _Maximum _minimum _Minimum broadcast_maximum broadcast_minimum", few(), few())
for name in [
    "Equal",
    "Not_Equal",
    "Greater",
    "Greater_Equal",
    "Lesser",
    "Lesser_Equal",
    "Logical_And",
    "Logical_Or",
    "Logical_Xor",
]:
    case(f"_{name} _{name.lower()} broadcast_{name.lower()}", few(), few(), gradient=False)
    case(f"_{name.lower()}_scalar _{name.replace('_', '')}Scalar", few(), scalar=1, gradient=False)
for name in ["Plus", "Minus", "RMinus", "Mul", "Div", "RDiv", "Mod", "RMod", "Power", "RPower", "Hypot"]:
    case(f"_{name.lower()}_scalar _{name}Scalar", between(0.5, 3), scalar=1.7)
case("_maximum_scalar _MaximumScalar _minimum_scalar _MinimumScalar", few(), scalar=1)
case("add_n ElementWiseSum", M, M, M, num_args=3)
case("clip", few(), a_min=-1, a_max=1)
case("clip", few(), a_min=0, a_max="inf")
case("smooth_l1", M, scalar=1.5)
case("where", Fixed(few()), M, M)
case("where", Fixed([1, 0, 2]), (3, 3, 3), (3, 3, 3))
case("Cast cast amp_cast", M, dtype="float32")
case("Cast", HALVES, dtype="int32", gradient=False)

for kind in ("relu", "sigmoid", "tanh", "softrelu", "softsign"):
    case("Activation", between(-30, 30), act_type=kind)
for kind in ("leaky", "elu", "gelu"):
    case("LeakyReLU", few(), act_type=kind, slope=0.1)
case("LeakyReLU", M, act_type="selu", gradient=False)  # MXNet's own gradient is wrong
case("LeakyReLU", M, act_type="rrelu", gradient=False)
case("LeakyReLU", few(*IMAGE), (4,), act_type="prelu")
case("LeakyReLU", M, (1,), act_type="prelu")
case("softmax log_softmax softmin", CUBE)
case("softmax log_softmax", CUBE, axis=1, temperature=2.5)
case("SoftmaxActivation", M)  # with more axes, MXNet 1.9.1 takes the last one and not the documented whole example
case("SoftmaxActivation", IMAGE, mode="channel")
case("SoftmaxOutput Softmax", M, Fixed([0, 1, 2]), gradient=False)
case("SoftmaxOutput", CUBE, Fixed(np.zeros((2, 4))), multi_output=True, gradient=False)
case("SoftmaxOutput", CUBE, Fixed(np.zeros((2, 3))), preserve_shape=True, gradient=False)
case("LinearRegressionOutput MAERegressionOutput LogisticRegressionOutput", M, M, gradient=False)
case("SVMOutput", M, Fixed([0, 1, 2]), gradient=False)
case("MakeLoss make_loss", M, gradient=False)

case("FullyConnected", CUBE, (5, 12), (5,), num_hidden=5)
case("FullyConnected", CUBE, (5, 4), num_hidden=5, flatten=False, no_bias=True)
case("dot", M, (4, 2))
case("dot", (4,), (4,))
case("dot", CUBE, (4,))
case("dot", CUBE, (4, 2, 3))
case("dot", CUBE, (5, 3, 2), transpose_a=True, transpose_b=True)
case("batch_dot", CUBE, (2, 4, 5))
case("batch_dot", (2, 2, 4, 3), (2, 2, 5, 4), transpose_a=True, transpose_b=True)
case("linalg_gemm2 _linalg_gemm2", CUBE, (2, 5, 4), transpose_b=True, alpha=0.5)
case("_contrib_div_sqrt_dim", CUBE)

for options in ({}, {"axis": 1}, {"axis": (0, -1), "keepdims": True}, {"axis": 0, "exclude": True}):
    case("sum sum_axis nansum mean prod nanprod", CUBE, **options)
    case("max max_axis min min_axis", few(*CUBE), **options)
case("prod nanprod", np.array([[2, 3, -4], [2, 0, 5], [0, 3, 0]], np.float32), axis=1)
case("sum max", (5,), axis=0, exclude=True)
case("norm", CUBE)
case("norm", CUBE, axis=1, ord=1, keepdims=True)
case("argmax argmin", few(*CUBE), axis=1, gradient=False)
case("argmax_channel", M, gradient=False)
case("cumsum _np_cumsum", CUBE, axis=1)
case("sort argsort topk", CUBE, gradient=False)
case("topk", CUBE, axis=1, k=2, ret_typ="value", is_ascend=True)
case("topk", CUBE, k=2, ret_typ="both", outputs=2, gradient=False)

for codes in ((4, 0, 2), (6, 1, -1), (-2, 1, 1), (2, -2), (-3, 4), (0, -3), (-4, 1, 2, -2), (2, -4, -1, 3, -2), (-1,)):
    case("Reshape", CUBE, shape=codes)
case("reshape", (10, 5, 4), shape=(-1, 0), reverse=True)
case("Reshape", CUBE, target_shape=(0, 6))
case("reshape_like", CUBE, Fixed(np.zeros((6, 4))))
case("reshape_like", (6, 4), Fixed(np.zeros((2, 3, 9))), lhs_begin=0, lhs_end=1, rhs_begin=0, rhs_end=-1)
case("Flatten flatten transpose", CUBE)
case("Flatten", (3,))
case("expand_dims", CUBE, axis=-1)
case("squeeze", (1, 3, 1))
case("squeeze", (1, 3, 1), axis=-1)
case("transpose", CUBE, axes=(1, 2, 0))
case("SwapAxis swapaxes", CUBE, dim1=0, dim2=2)
case("depth_to_space space_to_depth", (2, 8, 4, 6), block_size=2)
case("Concat concat", CUBE, (2, 1, 4), num_args=2)
case("_rnn_param_concat", (3,), (5,), num_args=2, dim=0)
case("stack", M, M, num_args=2, axis=-1)
case("tile", M, reps=(2, 1, 2))
case("tile", M, reps=(2,))
case("repeat", M, repeats=2)
case("repeat", CUBE, repeats=3, axis=-2)
case("reverse flip", CUBE, axis=(1, 2))
case("broadcast_to", (2, 1, 4), shape=(0, 3, 4))
case("broadcast_axis broadcast_axes", (1, 3, 1), axis=(0, 2), size=(2, 4))
case("broadcast_like", (1, 3, 1), Fixed(np.zeros(CUBE)))
case("broadcast_like", (1, 5), Fixed(np.zeros(CUBE)), lhs_axes=(0,), rhs_axes=(2,))
for mode in ("constant", "edge", "reflect"):
    case("Pad", IMAGE, mode=mode, pad_width=(0, 0, 0, 0, 1, 2, 3, 0), constant_value=1.5)
    case("pad", (1, 2, 3, 4, 5), mode=mode, pad_width=(0, 0, 0, 0, 1, 2, 0, 1, 2, 2))
case("_contrib_arange_like", CUBE, axis=1, start=2, step=0.5, gradient=False)
case("_contrib_arange_like", CUBE, gradient=False)
case("_arange", start=1, stop=4.2, step=0.5, repeat=2, gradient=False)
case("_arange", start=5, gradient=False)
case("_zeros _ones", shape=(2, 3), gradient=False)
case("_full", shape=(2, 3), value=2.5, gradient=False)

case("slice crop", CUBE, begin=(None, 1), end=(None, -1))
case("slice", IMAGE, begin=(None, None, 5, -2), end=(None, None, 0, None), step=(None, 2, -2, -1))
case("slice_axis", CUBE, axis=-1, begin=-3, end="None")
case("slice_like", IMAGE, Fixed(np.zeros((1, 1, 3, 2))), axes=(2, -1))
case("slice_like", CUBE, Fixed(np.zeros((1, 2, 3))))
case("Crop", IMAGE, num_args=1, h_w=(3, 2), offset=(1, 2))
case("Crop", IMAGE, Fixed(np.zeros((2, 1, 4, 3))), num_args=2, center_crop=True)
case("SliceChannel split", IMAGE, num_outputs=2, outputs=2)
case("SliceChannel", CUBE, num_outputs=4, axis=-1, squeeze_axis=True, outputs=4)
case("Embedding", Fixed([[0, 4, 4], [2, 9, 1]]), (5, 3), input_dim=5, output_dim=3)
case("take", CUBE, Fixed([[0, 2], [2, 7]]), axis=1, gradient=False)
case("take", CUBE, Fixed([[0, 2], [2, 1]]), axis=1)
case("take", M, Fixed([-1, 4, 0]), mode="wrap", gradient=False)
case("pick choose_element_0index", M, Fixed([0, 3, 9]))
case("pick", CUBE, Fixed(np.ones((2, 4))), axis=1, keepdims=True)
case("batch_take", M, Fixed([0, 3, 1]), gradient=False)
case("gather_nd", CUBE, Fixed([[0, 1, 1], [2, 0, 0]]))
case("one_hot", Fixed([[0, 2], [5, -1]]), depth=3, on_value=2, off_value=-1, gradient=False)

STATISTICS = (Fixed(between(-1, 1, 4)), Fixed(between(0.5, 2, 4)))
case("BatchNorm", IMAGE, (4,), (4,), *STATISTICS)
case("BatchNorm", IMAGE, (4,), (4,), *STATISTICS, fix_gamma=False, eps=0.01)
case("BatchNorm", IMAGE, (4,), (4,), *STATISTICS, fix_gamma=False, use_global_stats=True)
case("BatchNorm", CUBE, (4,), (4,), *STATISTICS, fix_gamma=False, axis=-1)
case("BatchNorm", (1, 4), (4,), (4,), *STATISTICS, fix_gamma=False, axis=1)
case("BatchNorm_v1", IMAGE, (4,), (4,), *STATISTICS, gradient=False)
case("_contrib_SyncBatchNorm", IMAGE, (4,), (4,), *STATISTICS, key="a", gradient=False)
case("LayerNorm", CUBE, (4,), (4,))
case("LayerNorm", CUBE, (3,), (3,), axis=1, eps=0.1)
case("InstanceNorm", IMAGE, (4,), (4,))
case("GroupNorm", IMAGE, (2,), (2,), num_groups=2)
case("LRN", IMAGE, nsize=3, alpha=0.5, knorm=1.5)
for mode in ("instance", "channel", "spatial"):
    case("L2Normalization", IMAGE, mode=mode)

for rank in (1, 2, 3):
    x, kernel = (2, 4, 8, 7, 6)[: 2 + rank], (3, 2, 2)[:rank]
    window = {"kernel": kernel, "stride": (2, 3, 1)[:rank], "pad": (1, 0, 1)[:rank]}
    case("Convolution", x, (6, 4, *kernel), (6,), kernel=kernel, num_filter=6)
    case("Convolution", x, (6, 2, *kernel), num_filter=6, num_group=2, dilate=(2,) * rank, no_bias=True, **window)
    case("Deconvolution", x, (4, 6, *kernel), (6,), num_filter=6, no_bias=False, **window)
    case("Deconvolution", x, (4, 3, *kernel), num_filter=6, num_group=2, dilate=(1 + (rank < 3),) * rank, **window)
    for kind in ("max", "avg", "sum"):
        case("Pooling", x, kernel=kernel, pool_type=kind, global_pool=True)
        case("Pooling", x, pool_type=kind, **window)
        case("Pooling", x, pool_type=kind, pooling_convention="full", **window)
    for convention in ("valid", "full"):
        case("Pooling", x, pool_type="avg", pooling_convention=convention, count_include_pad=False, **window)
SPREAD = {"kernel": (2, 3), "stride": (2, 2), "dilate": (2, 2), "pad": (1, 1), "adj": (1, 0)}
for precision in ("Real32", "Real64"):
    case("Deconvolution", IMAGE, (4, 3, 2, 3), num_filter=3, precision=precision, **SPREAD)
for groups in (1, 4):
    case("Deconvolution", IMAGE, (4, 1, 3, 3), (groups,), kernel=(3, 3), num_filter=groups, num_group=groups, no_bias=0)
DEEP = {"kernel": (5, 1, 1), "stride": (3, 3, 1), "pad": (4, 0, 0)}
case("Convolution", (1, 16, 5, 1, 8), (32, 16, 5, 1, 1), (32,), num_filter=32, **DEEP)
case("Convolution_v1", IMAGE, (2, 4, 3, 3), (2,), kernel=(3, 3), num_filter=2)
case("Deconvolution", IMAGE, (4, 2, 3, 3), kernel=(3, 3), stride=(2, 2), adj=(1, 0), num_filter=2)
TARGET = {"target_shape": (14, 11)}
case("Deconvolution", IMAGE, (4, 2, 3, 3), kernel=(3, 3), stride=(2, 2), num_filter=2, **TARGET)
case("Pooling Pooling_v1", IMAGE, kernel=(2, 2), stride=(2, 2), pool_type="max")
case("Pooling", few(*IMAGE), kernel=(2, 2))
case("Pooling", few(*IMAGE), kernel=(1, 1), global_pool=True)
case("Pooling", IMAGE, kernel=(3, 3), pad=(2, 2))
case("Pooling", (1, 2, 7, 2, 4), kernel=(3, 3, 3), pad=(1, 1, 1), pool_type="avg")
case("Pooling", IMAGE, kernel=(3, 3), pad=(2, 2), pool_type="avg", count_include_pad=False)
case("Pooling", IMAGE, kernel=(2, 2), pool_type="lp", p_value=2)
case("Pooling", IMAGE, kernel=(2, 2), stride=(2, 2), pad=(1, 1), pooling_convention="full", gradient=False)
case("Pooling", (1, 2, 1, 2, 1), kernel=(3, 3, 3), pad=(1, 1, 1), pool_type="avg", count_include_pad=False)
case("Pooling", (2, 3, 6, 6), kernel=(3, 3), stride=(2, 2), pool_type="avg", pooling_convention="full")
case("Pooling", IMAGE, kernel=(2, 2), layout="NHWC")
case("_contrib_AdaptiveAvgPooling2D", IMAGE, output_size=(3, 4))
case("_contrib_AdaptiveAvgPooling2D", IMAGE, output_size=2)
case("UpSampling", IMAGE, scale=3, sample_type="nearest", num_args=1)
for mode in ("concat", "sum"):
    case("UpSampling", (1, 2, 2, 3), (1, 2, 4, 6), scale=2, sample_type="nearest", num_args=2, multi_input_mode=mode)
case("UpSampling", IMAGE, (4, 1, 4, 4), scale=2, sample_type="bilinear", num_filter=4, num_args=2)
case("UpSampling", IMAGE, (4, 1, 5, 5), scale=3, sample_type="bilinear", num_filter=4, num_args=2)
case("_contrib_BilinearResize2D", IMAGE, height=10, width=4)
case("_contrib_BilinearResize2D", IMAGE, height=10, width=4, align_corners=False)
case("_contrib_BilinearResize2D", IMAGE, scale_height=1.5, scale_width=0.7)
case("_contrib_BilinearResize2D", IMAGE, Fixed(np.zeros((2, 1, 9, 9))), mode="like")
case("_contrib_BilinearResize2D", IMAGE, scale_height=2, scale_width=2, mode="odd_scale")
case("_contrib_BilinearResize2D", IMAGE, mode="to_even_up")

for mode, gates in {"rnn_relu": 1, "rnn_tanh": 1, "gru": 3, "lstm": 4}.items():
    for layers, ways in ((1, 1), (2, 2)):
        count = ways * gates * 5 * ((3 + 5 + 2) + (layers - 1) * (5 * ways + 5 + 2))
        states = [(layers * ways, 2, 5)] * (2 if mode == "lstm" else 1)
        options = {"mode": mode, "state_size": 5, "num_layers": layers, "bidirectional": ways == 2}
        weights = between(-0.4, 0.4, count)
        case("RNN", (4, 2, 3), weights, *states, state_outputs=True, outputs=1 + len(states), **options)
case("SequenceMask SequenceLast SequenceReverse", (4, 3, 2))
case("SequenceMask SequenceLast SequenceReverse", (4, 3, 2), Fixed([4, 1, 3]), use_sequence_length=True)
case("SequenceLast", (3, 4), Fixed([4, 1, 3]), use_sequence_length=True, axis=1)
case("SequenceMask", (3, 4, 2), Fixed([4, 1, 3]), use_sequence_length=True, axis=1, value=-7)
case("CTCLoss ctc_loss _contrib_CTCLoss _contrib_ctc_loss", (6, 2, 4), Fixed([[1, 1, 3], [2, 0, 0]]))
case("CTCLoss", (6, 2, 4), Fixed([[0, 0, 2], [1, -1, -1]]), blank_label="last")
LENGTHS = {"use_data_lengths": True, "use_label_lengths": True, "blank_label": "last"}
case("CTCLoss", (6, 2, 4), Fixed([[0, 0, 2], [1, 2, 2]]), Fixed([6, 3]), Fixed([3, 2]), **LENGTHS)

CORNERS = np.concatenate([between(0, 0.4, 2, 30, 2), between(0.5, 1, 2, 30, 2)], 2)
BOXES = np.concatenate([np.abs(few(2, 30, 1)), between(-0.2, 1, 2, 30, 1), CORNERS], 2)
SCORES = between(0, 1, 2, 3, 30)
case("_contrib_box_nms _contrib_box_non_maximum_suppression", BOXES, gradient=False)
case("_contrib_box_nms", BOXES, id_index=0, background_id=1, topk=12, valid_thresh=0.1, gradient=False)
case("_contrib_box_nms", BOXES, id_index=0, force_suppress=True, out_format="center", gradient=False)
case("_contrib_box_nms", BOXES[0], in_format="center", overlap_thresh=0.3, gradient=False)
case("_contrib_MultiBoxPrior", IMAGE, sizes=(0.5, 0.2), ratios=(2, 1, 0.5), clip=True, gradient=False)
case("_contrib_MultiBoxPrior", IMAGE, steps=(0.1, 0.2), offsets=(0.3, 0.6), gradient=False)
case("_contrib_MultiBoxDetection", SCORES, (2, 120), CORNERS[:1], threshold=0.5, gradient=False)
case("_contrib_MultiBoxDetection", SCORES, (2, 120), CORNERS[:1], nms_topk=9, force_suppress=True, gradient=False)
case("_image_to_tensor", between(0, 255, 2, 4, 5, 3), gradient=False)
case("_image_normalize", (2, 3, 4, 5), mean=(0.1, 0.2, 0.3), std=(2,))
case("GridGenerator", (2, 6), transform_type="affine", target_shape=(3, 4))
case("GridGenerator", (2, 2, 3, 4), transform_type="warp")
case("BilinearSampler", IMAGE, between(-1.2, 1.2, 2, 2, 3, 5))
case("SpatialTransformer", IMAGE, (2, 6), target_shape=(3, 4), transform_type="affine", sampler_type="bilinear")
case("_split_v2", IMAGE, indices=(0, 2, 3), axis=2, outputs=3)
case("_split_v2", CUBE, indices=(), sections=3, squeeze_axis=True, outputs=3)
case("Dropout", IMAGE, p=0.3)
case("Dropout", IMAGE, p=0.5, axes=(2, 3))

WHOLE_NUMBERS = {"batch_take": 1}  # the input that MXNet wants as int32


def assert_close(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=2e-5 * max(1, np.abs(expected).max()))


@pytest.mark.parametrize(("op", "inputs", "attrs", "gradient", "outputs", "precision"), CASES)
def test_operator_agrees_with_mxnet(op, inputs, attrs, gradient, outputs, precision):
    builder = GraphBuilder()
    arrays = {f"x{k}": getattr(x, "values", x) for k, x in enumerate(inputs)}
    values = [builder.variable(name) for name in arrays]
    # Inside a graph MXNet may work in place, which it never does on a variable or its gradient.
    inner = 3 if "BatchNorm" in op else len(values)  # moving statistics must be variables
    values[:inner] = [builder.op("_mul_scalar", value, scalar=1) for value in values[:inner]]
    if op in WHOLE_NUMBERS:
        values[WHOLE_NUMBERS[op]] = builder.op("Cast", values[WHOLE_NUMBERS[op]], dtype="int32")
    results = {
        f"y{k}": Value(node, k) for node in [builder.op(op, *values, name="it", **attrs).node] for k in range(outputs)
    }
    program = Program(builder.build(results), arrays, precision)
    expected = engine.evaluate(MXNET, program, {})
    for actual, wanted in zip(engine.evaluate(TORCH, program, {}), expected, strict=True):
        assert_close(actual, wanted)
    shapes = engine.ask(TORCH, "shapes", program.graph, {name: array.shape for name, array in arrays.items()})
    assert shapes["it"] == expected[0].shape
    if gradient:
        weights = [builder.constant(np.random.default_rng(1).standard_normal(y.shape)) for y in expected]
        terms = [builder.op("sum", builder.op("elemwise_mul", *p)) for p in zip(results.values(), weights, strict=True)]
        program = Program(builder.build({"loss": builder.op("add_n", *terms, num_args=outputs)}), arrays, precision)
        assert_same_gradients(program, [f"x{k}" for k, x in enumerate(inputs) if not isinstance(x, Fixed)])


def assert_same_gradients(program, variables):
    output, gradients = engine.ask(TORCH, "gradients", program, {}, variables)
    wanted_output, wanted = engine.ask(MXNET, "gradients", program, {}, variables)
    assert_close(output, wanted_output)
    for name in variables:
        assert_close(gradients[name], wanted[name])


def test_every_operator_has_a_case():
    untested = OPERATORS.keys() - {each.values[0] for each in CASES}
    assert untested == {"CuDNNBatchNorm"}  # only MXNet's CUDA build has it


def test_softmax_with_lengths():
    builder = GraphBuilder()
    lengths = builder.op("Cast", builder.variable("lengths"), dtype="int32")
    y = builder.op("softmax", builder.variable("x"), lengths, use_length=True, axis=1)
    arrays = {"x": between(-2, 2, 2, 4, 3), "lengths": np.array([[4, 1, 2], [3, 3, 1]], np.float32)}
    assert_same_gradients(Program(builder.build({"y": builder.op("square", y)}), arrays), ["x"])


def test_same_pooling_pads_the_end():
    """MXNet 1.9.1 documents this convention, and fails on it."""
    builder = GraphBuilder()
    y = builder.op("Pooling", builder.variable("x"), kernel=(3,), stride=(2,), pooling_convention="same")
    (pooled,) = engine.evaluate(TORCH, Program(builder.build({"y": y}), {}), {"x": -np.arange(5).reshape(1, 1, 5)})
    assert pooled.tolist() == [[[0, -2, -4]]]


def test_uniform_numbers_are_mxnets():
    builder = GraphBuilder()
    x = builder.variable("x")
    y = builder.op("elemwise_mul", x, builder.op("_random_uniform_like", x))
    assert_same_gradients(Program(builder.build({"y": y}), {"x": between(1, 2)}), ["x"])


def test_missing_operators_are_named_before_anything_runs():
    builder = GraphBuilder()
    y = builder.op("Correlation", builder.op("_contrib_fft", builder.variable("x")))
    with pytest.raises(EngineError, match="no operator Correlation, _contrib_fft"), engine.lease(TORCH) as worker:
        worker.create("evaluator", Program(builder.build({"y": y}), {}))


@pytest.mark.parametrize(
    ("op", "shapes", "attrs"),
    [
        ("elemwise_add", [(2, 3), (1, 3)], {}),
        ("FullyConnected", [(2, 3), (5, 4)], {"num_hidden": 5, "no_bias": True}),
        ("Convolution", [(3, 5, 5), (2, 3, 3, 3)], {"kernel": (3, 3), "num_filter": 2, "no_bias": True}),
        ("Pooling", [(1, 1, 2, 2)], {"kernel": (3, 3), "stride": (2, 2), "pooling_convention": "full"}),
        ("Reshape", [(2, 3)], {"shape": (4, 2)}),
        ("slice_axis", [(2, 3)], {"axis": 1, "begin": 0, "end": 5}),
        ("slice_like", [(2, 3), (2, 4)], {}),
        ("sum", [(2, 3)], {"axis": 2}),
    ],
)
def test_shapes_that_do_not_fit_are_refused(op, shapes, attrs):
    builder = GraphBuilder()
    feed = {f"x{k}": np.zeros(shape, np.float32) for k, shape in enumerate(shapes)}
    y = builder.op(op, *map(builder.variable, feed), name="culprit", **attrs)
    with pytest.raises(ShapeError, match="culprit"):
        engine.evaluate(TORCH, Program(builder.build({"y": y}), {}), feed)
