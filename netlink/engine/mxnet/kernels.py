"""Other ways to compute the operators whose CPU kernels are wrong for some shapes or options."""

from __future__ import annotations

from math import prod

from netlink.errors import OptionError
from netlink.graph import Graph, GraphBuilder, Node, Value, rewrite
from netlink.graph.rewrites import computed_in


def around_onednn_kernels(graph: Graph, *, training: bool) -> Graph:
    """For a graph in 32 bits."""

    def rule(builder: GraphBuilder, node: Node, _: int) -> Value | None:
        if node.op == "Deconvolution" and (training or _has_target(node)):
            # oneDNN's ignores the target shape, and its backward pass fails or crashes for many shapes.
            return _in_float64(builder, node) if _suits_own_kernel(node) else _as_convolution(builder, node)
        if training and (node.op, node.get("pool_type"), node.get("pooling_convention")) == ("Pooling", "avg", "full"):
            # Where the last window overhangs, oneDNN may take the backward pass alone, and divides by the whole window.
            return _in_float64(builder, node)
        return _local_response_norm(builder, node) if training and node.op == "LRN" else None

    graph = rewrite(graph, rule)
    return rewrite(graph, _depth_padded_first) if training else graph


def around_own_kernels(graph: Graph) -> Graph:
    """For a graph in 64 bits, of which oneDNN takes nothing."""

    def rule(builder: GraphBuilder, node: Node, _: int) -> Value | None:
        return _as_convolution(builder, node) if node.op == "Deconvolution" and not _suits_own_kernel(node) else None

    return rewrite(graph, rule)


def _has_target(node: Node) -> bool:
    return any(node.get("target_shape") or ())


def _suits_own_kernel(node: Node) -> bool:
    """MXNet's own deconvolution takes no volumes, and is wrong with both a stride and a dilation."""
    return len(node.get("kernel")) < 3 and 1 in (prod(node.get("dilate") or ()), prod(node.get("stride") or ()))


def _in_float64(builder: GraphBuilder, node: Node) -> Value:
    """oneDNN has no 64-bit kernels, so MXNet takes its own."""
    return computed_in(builder, node, "float64")


def _depth_padded_first(builder: GraphBuilder, node: Node, _: int) -> Value | None:
    """With padding along the depth of a volume, the gradient of the weights is wrong for some strides and sizes."""
    if node.op != "Convolution" or len(pad := list(node.get("pad") or ())) < 3 or not pad[0]:
        return None
    x = builder.op("Pad", node.inputs[0], mode="constant", pad_width=(0, 0, 0, 0, pad[0], pad[0], 0, 0, 0, 0))
    return builder.add(node._replace(attrs={**node.attrs, "pad": str((0, *pad[1:]))}, inputs=(x, *node.inputs[1:])))


def _local_response_norm(builder: GraphBuilder, node: Node) -> Value:
    """oneDNN's has a wrong gradient in its blocked layouts."""
    op, (x,), size = builder.op, node.inputs, node.get("nsize")
    squares = op("expand_dims", op("Reshape", op("square", x), shape=(0, 0, -1)), axis=1)
    totals = op("Pooling", squares, pool_type="sum", kernel=(size, 1), pad=(size // 2, 0))
    scaled = op("_mul_scalar", op("reshape_like", totals, x), scalar=node.get("alpha", 1e-4) / size)
    base = op("_plus_scalar", scaled, scalar=node.get("knorm", 2))
    return op("elemwise_mul", x, op("_power_scalar", base, scalar=-node.get("beta", 0.75)))


def _as_convolution(builder: GraphBuilder, node: Node) -> Value:
    """A deconvolution is a convolution, with mirrored kernels, of the input with zeros put between its numbers."""
    if _has_target(node):
        raise OptionError(
            f"MXNet cannot run the Deconvolution {node.name!r} on the CPU: it has a target_shape together with a "
            'dilation or three axes. Use engine="torch".'
        )
    op, (x, weights, *biases) = builder.op, node.inputs
    kernel, groups, channels = node.get("kernel"), node.get("num_group", 1), node.get("num_filter")
    strides, dilations = (node.get(key) or (1,) * len(kernel) for key in ("stride", "dilate"))
    pads, extras = (node.get(key) or (0,) * len(kernel) for key in ("pad", "adj"))
    for axis, stride in enumerate(strides, 2):
        x = op("repeat", x, repeats=stride, axis=axis)
        phases = op("_mod_scalar", op("_contrib_arange_like", x, axis=axis), scalar=stride)
        is_first = op("Reshape", op("logical_not", phases), shape=(-1, *(1,) * (len(kernel) + 1 - axis)))
        x = op("broadcast_mul", x, is_first)
    grouped = op("Reshape", weights, shape=(groups, -1, channels // groups, prod(kernel)))
    mirrored = op("reverse", op("SwapAxis", grouped, dim1=1, dim2=2), axis=3)
    arrays = op("Reshape", mirrored, shape=(channels, -1, *kernel)), *biases
    reaches = [dilation * (size - 1) for size, dilation in zip(kernel, dilations, strict=True)]
    geometry = {"kernel": kernel, "dilate": dilations, "pad": reaches}
    y = op("Convolution", x, *arrays, num_filter=channels, num_group=groups, no_bias=not biases, **geometry)
    for axis, (stride, pad, extra) in enumerate(zip(strides, pads, extras, strict=True), 2):
        y = op("slice_axis", y, axis=axis, begin=pad, end=extra + 1 - stride - pad or "None")
    return y
