"""What a net leaves open, filled in from its data: input shapes, the last layer's size, and decoders."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from netlink.coders.classes import ClassDecoder, sorted_classes
from netlink.coders.coder import Decoder
from netlink.coders.images import are_pictures, encoder_for
from netlink.coders.scalars import ScalarDecoder
from netlink.coders.standardized import StandardizedEncoder
from netlink.coders.tables import TableEncoder
from netlink.coders.vectors import VectorEncoder, labels_of
from netlink.data.columns import Column
from netlink.data.dataset import Dataset
from netlink.data.folders import class_folders, is_path
from netlink.data.forms import by_port, selected
from netlink.data.numbers import numeric_column, positional, rank_of
from netlink.data.shapes import Shape, describe, fits
from netlink.data.table import Table, is_frame
from netlink.errors import DataError, OptionError, ShapeError
from netlink.graph import Array
from netlink.nets.containers import sized
from netlink.nets.evaluation import input_column, port_name
from netlink.nets.net import Net
from netlink.records import brief
from netlink.training.objective import AUTOMATIC, Objective, Term, ctc_decoder, squashing, target_name
from netlink.training.tabular import features_by_port, is_table, remembered_target, table_ports


def read(
    net: Net, terms: Mapping[str, Term], data: Any, what: str = "data", *, target: Any = None, features: Any = None
) -> dict[str, Any]:
    """Return the raw examples for each port that takes some. A net trained on a table remembers its `target`."""
    inputs, targets = net.input_ports, [port for port, term in terms.items() if term.loss is not None]
    is_folder = is_path(data) and os.path.isdir(os.path.expanduser(data))
    if is_path(data) and not os.path.exists(os.path.expanduser(data)):
        raise DataError(f"The {what} is {brief(str(data))}, but there is no such file or folder.")
    if not is_folder and is_table(data, inputs) and target is None:
        target = remembered_target(net)
    if target is not None and not is_folder and not isinstance(data, tuple):
        return table_ports(net, targets, data, what, target, features)
    if target is not None or (features is not None and (is_folder or not is_table(data, inputs))):
        form = "a folder, whose class folders are the targets" if is_folder else f"a {type(data).__name__}"
        raise OptionError(f"target and features name the columns of a table, but the {what} is {form}.")
    if is_folder:
        paths, names = class_folders(Path(data).expanduser())
        known = {str(label): label for label in net.classes or ()}  # the folder "7" holds the class 7
        data = (paths, [known.get(name, name) for name in names]) if targets else paths
    elif hasattr(data, "iloc") and is_frame(data) and set(data.columns) >= set(inputs) and features is None:
        data = dict(data.items())
    elif features is not None or is_path(data) or (is_frame(data) and len(inputs) + len(targets) > 1):
        raise OptionError(f'The {what} is a table, so say which column to learn, as in target="price".')
    return by_port(data, inputs, targets, what)


def with_encoders(net: Net, raw: Mapping[str, Any], kept: Array | None, features: Any) -> Net:
    """Give tables and pictures an encoder if they have none, and fit every encoder to the `kept` rows."""
    encoders = {}
    for port in net.input_ports:
        encoder, values, shape = net.encoder(port), raw[port], net.input_shapes[port]
        if encoder is None and isinstance(values, Table):
            encoder = TableEncoder(features_by_port(net, features)[port] or None)
        elif encoder is None and shape is None and is_frame(values) and labels_of(values):
            encoder = TableEncoder()
        elif encoder is None and is_frame(values) and shape == (len(labels_of(values)),) != (1,):
            encoder = VectorEncoder(labels_of(values))
        elif isinstance(encoder, StandardizedEncoder) and not encoder.names and labels_of(values):
            encoder = encoder.changed(names=labels_of(values))
        elif encoder is None and are_pictures(values):
            encoder = encoder_for(values, shape, port_name(port))
        if isinstance(encoder, TableEncoder) and isinstance(values, Table):
            names = encoder.features if encoder.is_fitted else features_by_port(net, features)[port] or None
            encoder = encoder.changed(features=names, target=values.target, dropped_rows=values.dropped)
        if encoder is not None and not encoder.is_fitted:
            encoder = encoder.fitted(values if kept is None else selected(values, kept))
        if isinstance(encoder, TableEncoder) and shape is not None and not fits(shape, encoder.shape):
            raise ShapeError(f"The net takes {describe(shape)}, but the data is {encoder}\nLeave out its input=.")
        if encoder is not None and encoder is not net.encoder(port):
            encoders[port] = encoder
    return net.changed(input={**net.input, **encoders}) if encoders else net


def completed(net: Net, inputs: Mapping[str, Column], targets: Mapping[str, Any], terms: Mapping[str, Term]) -> Net:
    """Return the net with every shape known, and with the decoders that its targets call for."""
    shapes = {port: column.shape for port, column in inputs.items() if not net.encoder(port)}
    net = net.changed(input={**net.input, **shapes})
    for port, values in targets.items():
        declared = net.output.get(port) if net.decoder(port) else _output_for(net, port, values, terms[port])
        if declared is None:
            continue
        if (path := net.traced.awaiting_size(net.traced.outputs[()][port])) is not None:
            size = declared if isinstance(declared, tuple) else declared.size
            if isinstance(declared, ClassDecoder) and size == 2 and squashing(net.traced, port) == "sigmoid":
                size = 1
            # Inside a NetMapOperator, a layer makes one element of the sequence.
            net = sized(net, path, net.traced.element_shape(path, size) if isinstance(size, tuple) else size)
        if not isinstance(declared, tuple):
            net = net.changed(output={**net.output, port: declared})
    if net.traced.pending:
        raise ShapeError(net.traced.pending[0])
    return net


def encoded(objective: Objective, raw: Mapping[str, Any], inputs: Mapping[str, Column] | None = None) -> Dataset:
    """Check and encode data, by port, for a completed net. `inputs` are columns that are already made."""
    net = objective.net
    columns = dict(inputs or {port: input_column(net, port, raw[port]) for port in net.input_ports})
    for port, term in objective.terms.items():
        if term.loss is not None:
            decoder, what = net.decoder(port), _targets(port)
            column = (
                decoder.column(raw[port], what, net.output_shapes[port]) if decoder else numeric_column(raw[port], what)
            )
            has_indices = isinstance(decoder, ClassDecoder) and column.dtype == np.int32
            classes = decoder.size if decoder and has_indices else None
            columns[target_name(port)] = objective.fitted_target(port, column, classes=classes)
    return Dataset(columns)


def _output_for(net: Net, port: str, targets: Any, term: Term) -> Decoder | Shape | None:
    """The decoder that the targets call for, else their shape if the net waits for one."""
    shape, ending, what = net.output_shapes[port], squashing(net.traced, port), _targets(port)
    if decoder := ctc_decoder(term, targets, shape):
        return decoder
    sample = np.asarray(positional(next(iter(np.asarray(targets) if is_frame(targets) else targets))))
    is_numeric = sample.dtype.kind in "biuf"
    is_single = rank_of(targets) == 1 or sample.shape == (1,)
    if ending == "softmax":
        if shape is None:
            is_distribution = sample.ndim > 0 and not is_single and np.isclose(is_numeric and sample.sum(-1), 1).all()
        else:
            is_distribution = sample.ndim == len(shape) and sample.shape[-1:] == shape[-1:] != (1,)
        if not (is_numeric and is_distribution):
            return _class_decoder(sorted_classes(targets, what), shape, what)
    elif not is_numeric and sample.dtype.kind != "O":
        if ending is None and term.loss == AUTOMATIC:
            raise DataError(
                f"The net needs numbers for {what}, but example 0 is {brief(sample.tolist())}. "
                "To learn classes, end the net with a SoftmaxLayer."
            )
        labels = sorted_classes(targets, what)
        return ClassDecoder(labels) if len(labels) == 2 and shape in ((), (1,)) else _class_decoder(labels, shape, what)
    elif ending == "sigmoid" and sample.dtype.kind == "b" and not sample.ndim and shape in (None, (), (1,)):
        return ClassDecoder([False, True])
    elif not sample.ndim and shape in (None, (), (1,)):
        return ScalarDecoder()
    elif ending == "sigmoid" and not sample.ndim and shape is not None and len(shape) == 1:
        return _class_decoder(sorted_classes(targets, what), shape, what)
    return numeric_column(targets, what).shape if shape is None else None


def _class_decoder(labels: list[Any], shape: Shape | None, what: str) -> ClassDecoder:
    size = len(labels) if shape is None else shape[-1] if shape else 1
    if size == 1:
        cause = "has one number, so a softmax of it is always 1" if shape is not None else "would have one class"
        raise DataError(f"The net's output {cause}; {what} have the classes {brief(tuple(labels))}.")
    if len(labels) == size:
        return ClassDecoder(labels)
    # Indices of which some happen not to occur.
    if all(type(label) in (int, float) and 0 <= label < size for label in labels):
        return ClassDecoder(range(size))
    raise ShapeError(
        f"The net gives {size} probabilities, but {what} have {len(labels)} classes: {brief(tuple(labels))}.\n"
        "Write LinearLayer() to take the size from the targets, or list every class in output=NetDecoder.classes(…)."
    )


def _targets(port: str) -> str:
    return "the targets" if port == "Output" else f"the targets for {port!r}"
