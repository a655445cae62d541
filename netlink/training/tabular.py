"""A table as training data: which columns go to which port, and the units of a numeric target."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from netlink.coders.classes import ClassDecoder
from netlink.coders.scalars import ScalarDecoder
from netlink.coders.tables import TableEncoder, as_table, column_names
from netlink.data.folders import is_path
from netlink.data.table import Table, is_frame, name_key
from netlink.errors import DataError, OptionError, suggest
from netlink.graph import Array
from netlink.nets.layers.losses import CrossEntropyLossLayer, LossLayer
from netlink.nets.net import Net
from netlink.records import brief
from netlink.training.objective import AUTOMATIC, Term, squashing

# An output that comes from one of these may be unable to go below 0, or beyond 1.
_BOUNDED = {"Activation", "LeakyReLU", "relu", "tanh", "softsign", "exp", "abs", "square", "sqrt", "clip", "erf"}


def is_table(data: Any, ports: Sequence[str]) -> bool:
    """Whether `data` has named columns, other than the net's own ports."""
    first = data[0] if isinstance(data, list) and data else data
    return is_path(data) or is_frame(data) or (isinstance(first, Mapping) and not first.keys() >= set(ports))


def remembered_target(net: Net) -> Any:
    return next((coder.target for coder in net.input.values() if isinstance(coder, TableEncoder)), None)


def table_ports(net: Net, ports: Sequence[str], data: Any, what: str, target: Any, features: Any) -> dict[str, Any]:
    """The examples for each input port and for the output `ports`, without the rows that lack a target."""
    targets, inputs = _targets_by_port(target, ports), features_by_port(net, features)
    table = as_table(data, [*targets.values(), *(name for names in inputs.values() for name in names)], f"the {what}")
    targets = {port: table.find(name) for port, name in targets.items()}
    for name in (name for names in inputs.values() for name in names if table.find(name) in targets.values()):
        raise OptionError(f"The column {name!r} is the target, so it cannot be one of the features.")
    lacking = np.any([table.cells(name).gaps[table.rows] for name in targets.values()], axis=0)
    if lacking.all():
        raise DataError(f"No row of {table.what} has a value for {' and '.join(map(repr, targets.values()))}.")
    table = replace(
        table[~lacking], target=targets if len(targets) > 1 else targets[ports[0]], dropped=int(lacking.sum())
    )
    raw = {port: _input(net, port, table, names, list(targets.values())) for port, names in inputs.items()}
    return {**raw, **{port: _target(net, port, table, name) for port, name in targets.items()}}


def features_by_port(net: Net, features: Any) -> dict[str, tuple[str, ...]]:
    """The columns for each input port. None are named where the table is to decide."""
    ports = net.input_ports
    if not isinstance(features, Mapping):
        if len(ports) > 1 and features is not None:
            raise OptionError(f"The net has the inputs {', '.join(ports)}, so features must be a dict by port.")
        features = {ports[0]: features}
    for port in features.keys() - set(ports):
        raise OptionError(f"features names {port!r}, which is not an input of the net. {suggest(port, ports)}")
    chosen = {}
    for port in ports:
        encoder = net.encoder(port)
        own = encoder.names if isinstance(encoder, TableEncoder) else ()
        chosen[port] = own if features.get(port) is None else column_names("features", features[port])
        if own and set(map(name_key, own)) != set(map(name_key, chosen[port])):
            raise OptionError(f"The net already reads the columns {brief(own)}, so features cannot be others.")
        if len(ports) > 1 and not chosen[port]:
            raise OptionError(f"The net has several inputs, so features must give the columns for {port!r}.")
    return chosen


def target_scale(net: Net, port: str, term: Term, targets: Any) -> ScalarDecoder:
    """The decoder that standardises a table's numeric target, as far as the net's end and its loss allow."""
    is_distance = isinstance(term.loss, LossLayer) and not isinstance(term.loss, CrossEntropyLossLayer)
    if squashing(net.traced, port) or not (is_distance or term.loss == AUTOMATIC):
        return ScalarDecoder()
    numbers = np.asarray(targets, np.float64)
    if not np.isfinite(numbers).all():  # which the column's own check will name
        return ScalarDecoder()
    if net.traced.builder.nodes[net.traced.outputs[()][port].value.node].op in _BOUNDED:
        return ScalarDecoder(0, float(np.abs(numbers).max()) or 1)
    return ScalarDecoder(float(numbers.mean()), float(numbers.std()) if np.ptp(numbers) else 1)


def _targets_by_port(target: Any, ports: Sequence[str]) -> dict[str, str]:
    if not ports:
        raise OptionError("The net computes its own loss, so it has no target. Give a dict of port to column.")
    if isinstance(target, Mapping):
        if target.keys() != set(ports):
            raise OptionError(f"target must have a column for each of {', '.join(ports)}, but it is {brief(target)}.")
        target = [target[port] for port in ports]
    names = column_names("target", target)
    if len(names) != len(ports):
        raise OptionError(
            f"target must name one column for each output of the net ({', '.join(ports)}), but it is {brief(target)}. "
            "To learn several columns, give a NetGraph an output for each."
        )
    return dict(zip(ports, names, strict=True))


def _input(net: Net, port: str, table: Table, names: Sequence[str], targets: Sequence[str]) -> Any:
    encoder = net.encoder(port)
    if encoder is None or isinstance(encoder, TableEncoder):
        return table
    names = names or [name for name in table.source if name not in targets]
    if len(names) != 1:
        raise OptionError(
            f"The net's {type(encoder).__name__} takes one column. Choose with features= from {brief(tuple(names))}."
        )
    return table.plain(names[0])


def _target(net: Net, port: str, table: Table, name: str) -> Array:
    decoder = net.decoder(port)
    if isinstance(decoder, ClassDecoder) and not hasattr(decoder, "encoder"):
        return table.labels(name, decoder.labels)
    if decoder is not None and not isinstance(decoder, ScalarDecoder):
        return table.plain(name)
    if squashing(net.traced, port) != "softmax" and table.holds_numbers(name):
        return table.numbers(name)[table.rows]
    return table.labels(name)
