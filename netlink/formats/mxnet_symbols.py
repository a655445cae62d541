"""MXNet's symbol files, from 0.8 on, read into nodes in the spelling of 1.9."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

from netlink.errors import FormatError
from netlink.graph import Node, Value
from netlink.graph.graph import VARIABLE
from netlink.records import brief

LARGEST_FILE = 64 << 20
MOST_NODES = 200_000
LONGEST_TEXT = 4096  # of a name or an attribute
DEEPEST_NESTING = 16  # of brackets in an attribute

_ALIASES = {
    alias: op
    for op, aliases in {
        "elemwise_add": "_Plus _plus _add _grad_add",
        "elemwise_sub": "_Minus _minus _sub",
        "elemwise_mul": "_Mul _mul",
        "elemwise_div": "_Div _div",
        "add_n": "ElementWiseSum",
        "broadcast_add": "broadcast_plus",
        "broadcast_sub": "broadcast_minus",
        "broadcast_axis": "broadcast_axes",
        "BatchNorm": "BatchNorm_v1 CuDNNBatchNorm _contrib_SyncBatchNorm",
        "BlockGrad": "stop_gradient",
        "Cast": "cast amp_cast",
        "Concat": "concat",
        "Convolution": "Convolution_v1",
        "Embedding": "_contrib_SparseEmbedding",
        "Flatten": "flatten",
        "Pad": "pad",
        "Pooling": "Pooling_v1",
        "Reshape": "reshape",
        "SliceChannel": "split",
        "SoftmaxOutput": "Softmax",
        "SwapAxis": "swapaxes",
        "max": "max_axis",
        "min": "min_axis",
        "sum": "sum_axis",
        "pick": "choose_element_0index",
        "reverse": "flip",
        "slice": "crop",
        "_contrib_box_nms": "_contrib_box_non_maximum_suppression",
        "_copy": "identity _CrossDeviceCopy IdentityAttachKLSparseReg MakeLoss make_loss",
        "_power": "_Power",
        "_maximum": "_Maximum",
        "_minimum": "_Minimum",
    }.items()
    for alias in aliases.split()
}
# Hints for MXNet's own trainer, allocator and GPU kernels, and types: netlink computes in one precision throughout.
_IGNORED = re.compile(
    r"__.*__|(.*_)?(ctx_group|lr_mult|wd_mult|force_mirroring|mirror_stage)"
    r"|workspace|cudnn_tune|cudnn_off|mkldnn_off|sparse_grad|ndev|key|ctx"
)
_TUPLES = {"shape", "__shape__", "target_shape", "axes", "kernel", "stride", "pad", "dilate", "reps", "begin", "end"}


class SymbolFile(NamedTuple):
    nodes: list[Node]  # in an order in which they can run; names may repeat
    heads: list[Value]


def read_symbol(path: Path) -> SymbolFile:
    try:
        if path.stat().st_size > LARGEST_FILE:
            raise FormatError(f"{path} is larger than the limit of {LARGEST_FILE >> 20} MiB for a symbol file.")
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise FormatError(f"{path} cannot be read: {error.strerror}.") from error
    except RecursionError:
        raise FormatError(f"{path} is not an MXNet symbol file: its brackets are nested too deeply.") from None
    except ValueError as error:
        raise FormatError(f"{path} is truncated, damaged or not JSON ({error}).") from error
    if not isinstance(content, dict) or not all(isinstance(content.get(key), list) for key in ("nodes", "heads")):
        raise FormatError(f'{path} is not an MXNet symbol file: it lacks the lists "nodes" and "heads".')
    if len(content["nodes"]) > MOST_NODES:
        raise FormatError(f"{path} has {len(content['nodes']):,} nodes, and the limit is {MOST_NODES:,}.")
    try:
        version = _version(content)
        nodes = [_current(_node(entry, position), version) for position, entry in enumerate(content["nodes"])]
        return SymbolFile(nodes, [_value(head, len(nodes)) for head in content["heads"]])
    except FormatError as error:
        raise FormatError(f"{path} is damaged: {error}") from None


def _version(content: dict[str, Any]) -> int:
    match content.get("attrs"):
        case {"mxnet_version": ["int", int(version)]}:
            return version
    return 800


def _node(entry: Any, position: int) -> Node:
    if not isinstance(entry, dict) or not isinstance(entry.get("inputs"), list):
        raise FormatError(f"node {position} is {brief(entry)}.")
    op, name = (_text(entry.get(key), position) for key in ("op", "name"))
    # In 0.8, "param" holds the operator's options, and "attr" whatever the user attached.
    given = entry.get("attrs") or entry.get("param" if "param" in entry else "attr") or {}
    if not isinstance(given, dict) or (op == VARIABLE and entry["inputs"]):
        raise FormatError(f"node {position} is {brief(entry)}.")
    if op == VARIABLE:
        kept = [key for key in given if key == "__shape__"]
    else:
        kept = [key for key in given if not _IGNORED.fullmatch(key)]
    attrs = {_text(key, position): _text(given[key], position) for key in kept}
    node = Node(op, name or "node", attrs, tuple(_value(each, position) for each in entry["inputs"]))
    for key, text in attrs.items():
        if text.count("(") + text.count("[") > DEEPEST_NESTING:
            raise FormatError(f"node {position} has the attribute {brief(text)}, which is nested too deeply.")
        try:
            value = node.get(key)
        except (TypeError, RecursionError, MemoryError):  # how Python's parser refuses a long or odd expression
            raise FormatError(f"node {position} has the attribute {brief(text)}, which is not a value.") from None
        if key in _TUPLES and op != "slice_axis":
            sizes = (value,) if type(value) is int else () if value is None else value
            if not isinstance(sizes, tuple) or not all(size is None or type(size) is int for size in sizes):
                raise FormatError(f"node {position} has {key}={brief(text)}, where it needs whole numbers.")
            attrs[key] = text if value is None else str(sizes)
    return node


def _text(text: Any, position: int) -> str:
    if not isinstance(text, str) or len(text) > LONGEST_TEXT or not text.isprintable():
        raise FormatError(
            f"node {position} has {brief(text)} where it needs up to {LONGEST_TEXT} printable characters."
        )
    return text


def _value(entry: Any, before: int) -> Value:
    match entry:
        case [int(node), int(output), *_] if 0 <= node < before and output >= 0:
            return Value(int(node), int(output))
    raise FormatError(f"{brief(entry)} does not point to one of the {before} nodes that come before it.")


def _current(node: Node, version: int) -> Node:
    """The node as MXNet 1.9 would have written it."""
    op, attrs = _ALIASES.get(node.op, node.op), dict(node.attrs)
    if old := re.fullmatch(r"_(R?)([A-Z][a-z]+)Scalar", op):
        is_reversed = old[1] or (attrs.pop("scalar_on_left", "") == "True" and old[2] in ("Minus", "Div", "Power"))
        op = f"_{'r' if is_reversed else ''}{old[2].lower()}_scalar"
    if op == "_copy":
        attrs = {}
    elif op == "BatchNorm":
        attrs.setdefault("fix_gamma", "True")
    elif op in ("argmax", "argmin") and version < 905 and attrs.get("axis") == "-1":
        del attrs["axis"]  # it meant "all"
    elif op in ("Reshape", "Deconvolution"):
        target = node.get("target_shape") or ()
        if op == "Reshape" and target and not node.get("shape"):
            first = (0,) if node.get("keep_highest") else ()
            attrs["shape"] = str(first + tuple(size or -1 for size in target[len(first) :]))
        if op == "Reshape" or not any(target):
            attrs = {key: text for key, text in attrs.items() if key not in ("target_shape", "keep_highest")}
    if attrs.get("layout") == "None":
        del attrs["layout"]
    if op != "Cast":
        attrs.pop("dtype", None)
    return node._replace(op=op, attrs=attrs)
