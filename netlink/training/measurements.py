"""How well a net does on some data."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from netlink.coders.classes import ClassDecoder, sorted_classes
from netlink.data.dataset import Dataset
from netlink.data.numbers import rank_of
from netlink.data.shapes import fixed_size
from netlink.devices import Placement, place
from netlink.errors import OptionError, suggest
from netlink.graph import Value
from netlink.nets import evaluation
from netlink.nets.evaluation import Compiled
from netlink.nets.net import Net
from netlink.nets.tracing import Tensor
from netlink.records import brief, whole
from netlink.training.comparisons import Comparison, comparisons
from netlink.training.completion import completed, encoded, read
from netlink.training.generated import GENERATED_BATCH_SIZE, Generator, check_no_length, checked_length, is_generated
from netlink.training.measurement_names import OF_CLASSES, averaging_name, is_several, measurement_names, parsed
from netlink.training.objective import AUTOMATIC, Objective, Term, loss_terms, squashing

_NUMBERS_PER_PART = 4 << 20  # of the outputs that are held at once
_OPTIONS = (
    *("class_averaging", "port", "target", "features", "round_length", "loss_function"),
    *("batch_size", "target_device", "engine", "fallback"),
)


def NetMeasurements(
    net: Net,
    data: Any,
    measurement: Any = "Accuracy",
    *,
    class_averaging: str | None = None,
    port: str | None = None,
    target: Any = None,
    features: Any = None,
    round_length: int | None = None,
    loss_function: Any = None,
    batch_size: int | None = None,
    target_device: Any = "CPU",
    engine: str | None = None,
    fallback: bool | None = None,
    **unknown: object,
) -> Any:
    """Measure a net on data, as NetTrain takes it. A list of measurements gives a list, from one pass over the data.

    Precision, recall, F1 and AUC are dicts by class, unless `class_averaging` is "Macro", "Micro" or "Weighted". What
    applies to several outputs is a dict by port, unless `port` names one. docs/measurements.md lists the measurements.

    >>> import netlink as nl
    >>> net = nl.SoftmaxLayer(output=nl.NetDecoder.classes(["a", "b"]))
    >>> nl.NetMeasurements(net, [([2, 1], "a"), ([1, 2], "a"), ([0, 3], "b"), ([1, 3], "b")], ["Accuracy", "Recall"])
    [0.75, {'a': 0.5, 'b': 1.0}]
    """
    for name in unknown:
        raise OptionError(f"NetMeasurements has no option {name!r}. {suggest(name, _OPTIONS)}")
    if not isinstance(net, Net):
        raise OptionError(f"NetMeasurements takes a net first, but it was given {brief(net)}.")
    names = measurement_names(measurement)
    averaging = averaging_name("PerClass" if class_averaging is None else class_averaging)
    terms = loss_terms(net, loss_function)
    if port is not None and port not in terms:
        raise OptionError(f"The net has no output {port!r} that a loss applies to. {suggest(port, terms)}")
    batch_size = None if batch_size is None else whole("batch_size", batch_size)

    def examples(given: Any) -> dict[str, Any]:
        return read(net, _with_targets(terms, given, port), given, target=target, features=features)

    if is_generated(data):
        length = checked_length(data, round_length, target, features)
        raw = Generator(data, examples).gather(length, batch_size or GENERATED_BATCH_SIZE)
    else:
        check_no_length(round_length)
        raw = examples(data)
    terms = {name: term for name, term in terms.items() if port in (None, name) and (name in raw or term.loss is None)}
    inputs = {name: evaluation.input_column(net, name, raw[name]) for name in net.input_ports}
    net = completed(net, inputs, {}, terms)
    wants_classes = any(parsed(name).kind in OF_CLASSES for name in names)
    for name in terms.keys() & raw.keys():
        if net.decoder(name) is None and (decoder := _class_decoder(net, name, raw[name], terms, wants_classes)):
            net = net.changed(output={**net.output, name: decoder})
    objective = Objective(net, terms)
    placement = place(target_device, engine, fallback)
    values = measure(objective, encoded(objective, raw, inputs), names, placement, averaging, batch_size)
    return [values[name] for name in names] if is_several(measurement) else values[names[0]]


def check_measurements(objective: Objective, dataset: Dataset, names: Sequence[Any], criterion: Any = None) -> None:
    """Refuse what cannot be measured for this net, and a `criterion` that would not be one number. Needs no engine."""
    if not names:
        return
    found = comparisons(objective, dataset, objective.compile(dataset, "Real32").trace)
    for name in names:
        ports = _ports_for(name, found)
        if name == criterion and len(ports) > 1:
            raise OptionError(
                f"{name!r} applies to the outputs {', '.join(ports)}, so it is not one number to improve. "
                f"Make the criterion {{'Measurement': {name!r}, 'Port': {ports[0]!r}}}."
            )


def measure(
    objective: Objective,
    dataset: Dataset,
    names: Sequence[Any],
    placement: Placement,
    averaging: str = "Macro",
    batch_size: int | None = None,
) -> dict[Any, Any]:
    """Each measurement's value, by name."""
    net = objective.net
    plain = net.evaluation.compile({port: dataset.columns[port].shape for port in net.input_ports})
    program, trace = objective.compile(dataset, plain.program.precision)
    evaluation.check_dataset(trace, dataset)
    found = comparisons(objective, dataset, trace)
    ports = {name: _ports_for(name, found) for name in names}
    wanted = {port: [parsed(name) for name in names if port in ports[name]] for port in found}
    used = [found[port] for port in found if wanted[port]]
    tensors = {key: tensor for each in used for key, tensor in each.start(wanted[each.port]).items()}
    if "Loss" in names:
        value = program.graph.outputs["Loss"]
        position = [node.name for node in trace.builder.nodes].index(program.graph.nodes[value.node].name)
        tensors["Loss"] = Tensor(Value(position, value.output), ())
    # A trace of its own keeps each part from checking the whole of the data again.
    unchecked = replace(trace, outputs={(): tensors}, index_limits={}, requirements=[])
    compiled = Compiled(replace(program, graph=trace.graph(tensors)), unchecked)
    loss = 0.0
    for part in _parts(dataset, sum(fixed_size(tensor.sizes) for tensor in tensors.values())) if names else ():
        outputs = evaluation.run(compiled, part, placement, batch_size)
        loss += float(outputs["Loss"].sum(dtype=np.float64)) if "Loss" in names else 0
        for comparison in used:
            comparison.add(outputs, part)

    def value_of(name: Any) -> Any:
        by_port = {port: found[port].value(parsed(name), averaging) for port in ports[name]}
        return by_port if len(by_port) > 1 else by_port[ports[name][0]]

    return {name: loss / len(dataset) if name == "Loss" else value_of(name) for name in names}


def _ports_for(name: Any, found: Mapping[str, Comparison]) -> list[str]:
    """The outputs that a measurement applies to."""
    measurement = parsed(name)
    if measurement.kind == "Loss":
        return []
    if not found:
        raise OptionError(
            f'The net computes its own loss from no target, so only "Loss" can be measured, not {name!r}.'
        )
    if measurement.port is not None and measurement.port not in found:
        raise OptionError(
            f"The net has no output {measurement.port!r} with a target. {suggest(measurement.port, found)}"
        )
    objections = {port: each.objection(measurement) for port, each in found.items() if measurement.port in (None, port)}
    if all(objections.values()):
        raise OptionError(
            "\n".join(
                f"{name!r} cannot be measured for the output {port!r}: {why}." for port, why in objections.items()
            )
        )
    return [port for port, why in objections.items() if why is None]


def _with_targets(terms: Mapping[str, Term], data: Any, port: str | None) -> Mapping[str, Term]:
    """The terms that the data has targets for: with several outputs, it may have just some."""
    if len(terms) == 1:
        return terms
    named = data[1] if isinstance(data, tuple) and len(data) == 2 else data
    if port is not None and named is not data and not isinstance(named, (Mapping, tuple)):
        return {port: terms[port]}
    if isinstance(named, Mapping) and named.keys() & terms.keys():
        return {name: term for name, term in terms.items() if name in named or name == port or term.loss is None}
    return terms


def _class_decoder(
    net: Net, port: str, targets: Any, terms: Mapping[str, Term], wants_classes: bool
) -> ClassDecoder | None:
    """The classes that NetTrain would give a net that has none. Scores with no softmax after them count too."""
    shape = net.output_shapes[port] or ()
    has_scores = fixed_size(shape[-1:]) > 1
    if wants_classes and has_scores and not squashing(net.traced, port) and rank_of(targets) == len(shape):
        labels = sorted_classes(targets, "the targets")
        return ClassDecoder(labels if len(labels) == shape[-1] else range(shape[-1]))
    if terms[port].loss != AUTOMATIC and not squashing(net.traced, port):
        return None
    decoder = completed(net, {}, {port: targets}, terms).decoder(port)
    return decoder if isinstance(decoder, ClassDecoder) else None


def _parts(dataset: Dataset, numbers: int) -> Iterator[Dataset]:
    """Cut the data so that a part's outputs stay small. Sequences go longest first, so that little is padding."""
    lengths = dataset.lengths
    order = np.arange(len(dataset)) if lengths is None else np.argsort(-lengths, kind="stable")
    start = 0
    while start < len(order):
        steps = 1 if lengths is None else int(lengths[order[start]])
        count = 1 << (max(8, _NUMBERS_PER_PART // (numbers * steps)).bit_length() - 1)
        yield Dataset(dataset.columns, dataset.rows[order[start : start + count]])
        start += count
