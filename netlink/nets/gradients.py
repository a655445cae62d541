"""The gradient of a net's output at an input, a layer or an array."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from netlink.data.dataset import lengths_name
from netlink.data.numbers import as_array
from netlink.data.shapes import Shape, describe, is_varying
from netlink.errors import DataError, OptionError, ShapeError, suggest
from netlink.graph import Array
from netlink.graph.rewrites import as_in_evaluation
from netlink.nets.batching import batches
from netlink.nets.calls import settings
from netlink.nets.containers import Wired
from netlink.nets.evaluation import check_dataset
from netlink.nets.net import Net
from netlink.nets.paths import Key, key_of, steps_of
from netlink.nets.tracing import Path, Scope, Tensor
from netlink.records import brief

_PROBE, _WEIGHTS = ":probe", ":weights"


class _Probed(Net):
    """A part with zeros added to its output. Their gradient is the part's own, whatever else reads the same values."""

    part: Net

    @property
    def input_ports(self) -> tuple[str, ...]:
        return self.part.input_ports

    @property
    def output_ports(self) -> tuple[str, ...]:
        return self.part.output_ports

    @property
    def takes_many(self) -> bool:
        return getattr(self.part, "takes_many", False)

    def apply(self, scope: Scope, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        ((port, tensor),) = scope.run(self.part, inputs).items()
        return {port: tensor._replace(value=scope.op("elemwise_add", tensor.value, scope.graph.variable(_PROBE)))}


def gradient(net: Net, inputs: Any, at: Key, output: str | None, weights: Any, options: Mapping[str, Any]) -> Any:
    placement, precision, batch_size = settings(**options)
    output = _chosen("output", output, net.output_ports)
    dataset, is_batch = net.evaluation.encode(inputs)
    program, trace = net.evaluation.compile_for(dataset, precision)
    check_dataset(trace, dataset)
    at = _chosen("at", None, net.input_ports) if at is None else at
    variable, result = _variable(net, at), trace.outputs[()][output]
    if variable in trace.index_limits or variable in program.graph.statistics:
        raise OptionError(f"{variable!r} holds indices or moving statistics, which have no gradient.")
    rows = _weights_by_example(weights, result.sizes, len(dataset), is_batch)
    probed, path = _probed(net, steps_of(at)) if variable == _PROBE else (net, None)
    place = trace.inputs[()].get(variable, result) if path is None else next(iter(trace.outputs[path].values()))

    # Going forward first gives the padded shapes and the lengths that the weights and the probe must have.
    forward = replace(program, graph=trace.graph({"result": result, "place": place}))
    trace = probed.trace({port: column.shape for port, column in dataset.columns.items()})
    product = Scope(trace).op("elemwise_mul", trace.outputs[()][output].value, trace.builder.variable(_WEIGHTS))
    backward = replace(program, graph=as_in_evaluation(trace.builder.build({"product": product})))
    if variable not in backward.graph.variables:
        raise OptionError(f"The output {output!r} does not depend on {at!r}.")

    found: list[Any] = [None] * len(dataset)
    total: Any = 0.0
    for batch in batches(dataset, trace, placement.target, batch_size):
        feed, positions = dataset.feed(batch.positions, program.dtype), np.r_[batch.positions]
        seen = dict(zip(forward.graph.outputs, placement.evaluate(forward, feed), strict=True))
        feed[_PROBE], feed[_WEIGHTS] = np.zeros_like(seen["place"]), np.zeros_like(seen["result"])
        for row, position in enumerate(positions):
            _fill(_unpadded(feed[_WEIGHTS], seen, "result", row), rows[position])
        feed = {name: feed[name] for name in backward.inputs}
        slopes = placement.gradient(backward, feed, variable)
        if variable in program.arrays:
            total += slopes
            continue
        if (encoder := net.encoder(variable)) and encoder.scaling is not None:
            slopes /= encoder.scaling[0]  # the variable is the example from before the engine scales it
        for row, position in enumerate(positions):
            found[position] = _unpadded(slopes, seen, "place", row)
    if variable in program.arrays:
        return total
    return found[0] if not is_batch else found if is_varying(place.sizes) else np.stack(found)


def _chosen(option: str, given: str | None, ports: tuple[str, ...]) -> str:
    if given is None and len(ports) != 1:
        raise OptionError(f"The net has the ports {', '.join(ports)}. Choose one with `{option}=`.")
    if given is not None and given not in ports:
        raise OptionError(f"The net has no {option} port {brief(given)}. {suggest(given, ports)}")
    return given or ports[0]


def _variable(net: Net, at: Key) -> str:
    name = "/".join(map(str, steps_of(at)))
    return name if isinstance(at, (str, tuple)) and (name in net.input_ports or name in net.arrays) else _PROBE


def _probed(net: Net, steps: tuple[Any, ...]) -> tuple[Net, Path]:
    """The net with a probe on a part, and the path of that part."""
    if not isinstance(net, Wired):
        raise OptionError(
            f"A gradient is at an input port, an array, or a layer of a chain or a graph, and {key_of(steps)!r} is "
            f"none of those in a {type(net).__name__}. {suggest(key_of(steps), [*net.input_ports, *net.arrays])}"
        )
    name = net.name_of(steps[0])
    part = net.children[name]
    if steps[1:]:
        part, path = _probed(part, steps[1:])
        return net.with_part((name,), part), (name, *path)
    if len(part.output_ports) > 1:
        raise OptionError(f'Layer "{name}" has several outputs. Choose the layer inside it that makes one of them.')
    return net.with_part((name,), _Probed(part)), (name,)


def _weights_by_example(weights: Any, shape: Shape, count: int, is_batch: bool) -> Any:
    if weights is None:
        return [1.0] * count
    array = as_array(weights, "the weights")
    if array is not None and array.ndim <= len(shape):
        return [array] * count
    if not is_batch or len(weights) != count:
        raise ShapeError(f"The weights must be {describe(shape)} like the output, or one of those for each example.")
    return weights if array is None else array


def _unpadded(batch: Array, seen: Mapping[str, Array], name: str, row: int) -> Array:
    lengths = seen.get(lengths_name(name))
    return batch[row, ...] if lengths is None else batch[row, : int(lengths[row])]


def _fill(target: Array, weights: Any) -> None:
    try:
        target[...] = weights
    except ValueError:
        raise ShapeError(
            f"The weights do not fit the output.\n  needs: {describe(target.shape)}\n"
            f"  got:   {describe(np.shape(weights))}"
        ) from None
    if not np.isfinite(target).all():
        raise DataError("The weights hold NaN or an infinite value.")
