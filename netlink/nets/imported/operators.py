"""The operators that an imported graph may hold. They only compute: none runs code, reads a file or holds a graph.

MXNet trusts a file's counts of inputs and outputs, and crashes on wrong ones, so they are checked here.
"""

from __future__ import annotations

from collections.abc import Sequence

from netlink.errors import FormatError
from netlink.graph import Node
from netlink.records import brief

MOST_OUTPUTS = 100_000

_PAIRWISE = (
    "mul div mod power maximum minimum hypot equal not_equal greater greater_equal lesser lesser_equal "
    "logical_and logical_or logical_xor"
)


def names(text: str, pattern: str = "{}") -> frozenset[str]:
    return frozenset(map(pattern.format, text.split()))


UNARY = names(
    "Activation BlockGrad Dropout _copy _contrib_div_sqrt_dim _contrib_gradientmultiplier _contrib_quadratic "
    "_contrib_round_ste _contrib_sign_ste abs arccos arccosh arcsin arcsinh arctan arctanh cbrt ceil clip cos cosh "
    "degrees erf erfinv exp expm1 fix floor gamma gammaln hard_sigmoid log log10 log1p log2 logical_not negative "
    "ones_like radians rcbrt reciprocal relu rint round rsqrt sigmoid sign sin sinh smooth_l1 softsign sqrt square "
    "tan tanh trunc zeros_like _random_normal_like _random_uniform_like"
) | names(f"{_PAIRWISE} plus minus rminus rdiv rmod rpower", "_{}_scalar")
"""Each number of the result comes from the number at the same place."""

BINARY = (
    names("add sub mul div", "elemwise_{}")
    | names(f"{_PAIRWISE} add sub", "broadcast_{}")
    | names(_PAIRWISE, "_{}") - {"_mul", "_div"}
)
REDUCTIONS = names("sum mean max min prod nansum nanprod norm argmax argmin")
SOURCES = names("_zeros _ones _full _arange _linspace _eye _random_normal _random_uniform")

_INPUT_COUNTS = {
    (0,): SOURCES,
    (1,): UNARY
    | REDUCTIONS
    | names(
        "Flatten GridGenerator L2Normalization LRN Pad Pooling Reshape SliceChannel SoftmaxActivation SwapAxis "
        "_contrib_AdaptiveAvgPooling2D _contrib_MultiBoxPrior _contrib_arange_like _contrib_box_nms _image_normalize "
        "_image_to_tensor _split_v2 argmax_channel argsort broadcast_axis broadcast_to cumsum depth_to_space diag "
        "expand_dims im2col col2im log_softmax moments one_hot repeat reverse slice slice_axis softmin sort "
        "space_to_depth squeeze tile topk transpose _contrib_interleaved_matmul_selfatt_qk"
    ),
    (2,): BINARY
    | names(
        "BilinearSampler Correlation Embedding ROIPooling SpatialTransformer _contrib_PSROIPooling _contrib_ROIAlign "
        "_contrib_box_decode _contrib_box_iou _contrib_interleaved_matmul_selfatt_valatt batch_dot batch_take "
        "broadcast_like dot gather_nd pick reshape_like slice_like take"
    ),
    (3,): names("GroupNorm InstanceNorm LayerNorm _contrib_MultiBoxDetection _contrib_MultiProposal where")
    | {"_contrib_Proposal"},
    (5,): names("BatchNorm"),
    (1, 2): names("_contrib_BilinearResize2D"),
    (2, 3): names("_contrib_DeformablePSROIPooling"),
}
_COUNTED = names("Concat Crop add_n stack _rnn_param_concat UpSampling")
_WITH_LENGTHS = names("softmax SequenceLast SequenceMask SequenceReverse")
_BIASED = {"FullyConnected": 2, "Convolution": 2, "Deconvolution": 2, "_contrib_DeformableConvolution": 3}
_RUN_CODE = names("Custom _Native _NDArray _CustomFunction TorchModule TorchCriterion CaffeOp CaffeLoss")


def check_operator(node: Node) -> None:
    counts = _input_counts(node)
    if len(node.inputs) not in counts:
        raise FormatError(f"Node {brief(node.name)} ({node.op}) has {len(node.inputs)} inputs, but needs {counts[0]}.")
    if not 0 < output_count(node) <= MOST_OUTPUTS:
        raise FormatError(f"Node {brief(node.name)} ({node.op}) must have from 1 to {MOST_OUTPUTS:,} outputs.")
    if node.op == "RNN" and node.get("use_sequence_length"):
        raise FormatError(f"Node {brief(node.name)} is an RNN with sequence lengths, which MXNet ignores on the CPU.")


def output_count(node: Node) -> int:
    if node.op == "SliceChannel":
        return count if isinstance(count := node.get("num_outputs"), int) else 0
    if node.op == "_split_v2":
        indices = node.get("indices")
        return len(indices) if isinstance(indices, tuple) and not node.get("sections") else node.get("sections", 0)
    if node.op == "RNN" and node.get("state_outputs"):
        return 3 if node.get("mode") == "lstm" else 2
    has_two = node.op == "moments" or node.get("ret_typ") == "both" or node.get("output_score")
    return 2 if has_two else 1


def _input_counts(node: Node) -> Sequence[int]:
    op = node.op
    if op in _BIASED:
        return [_BIASED[op] + (not node.get("no_bias", op == "Deconvolution"))]
    if op in _WITH_LENGTHS:
        return [1 + bool(node.get("use_length" if op == "softmax" else "use_sequence_length"))]
    if op == "UpSampling" and node.get("sample_type") == "bilinear":
        return [2]
    if op in _COUNTED:
        return [count if isinstance(count := node.get("num_args"), int) and count > 0 else 1]
    if op == "LeakyReLU":
        return [1 + (node.get("act_type") == "prelu")]
    if op == "RNN":
        return [3 + (node.get("mode") == "lstm") + bool(node.get("use_sequence_length"))]
    for counts, ops in _INPUT_COUNTS.items():
        if op in ops:
            return counts
    if op in _RUN_CODE:
        why = "which would run code from outside the file"
    elif "quantize" in op or op.startswith("_sg_"):
        why = "which comes from quantizing or fusing a model for one machine. Load the model as it was before that"
    else:
        why = "which netlink does not import"
    raise FormatError(f"Node {brief(node.name)} has the operator {brief(op)}, {why}.")
