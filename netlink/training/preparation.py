"""From a net and data as users give them to an initialized net, with checked data to train and validate on."""

from __future__ import annotations

import numbers
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from netlink.coders.classes import ClassDecoder
from netlink.coders.tables import TableEncoder
from netlink.data.dataset import Dataset, split_rows
from netlink.data.forms import selected
from netlink.data.numbers import example_count, leading_shape
from netlink.errors import DataError, OptionError, ShapeError
from netlink.graph import Array
from netlink.nets.evaluation import input_column
from netlink.nets.initialize import NetInitialize
from netlink.nets.layers.losses import CrossEntropyLossLayer
from netlink.nets.net import Net
from netlink.records import real
from netlink.training.completion import completed, encoded, read, with_encoders
from netlink.training.generated import GENERATED_BATCH_SIZE, Generator, check_no_length, checked_length, is_generated
from netlink.training.methods import SGD
from netlink.training.objective import Objective, Term, loss_terms, squashing
from netlink.training.options import Options
from netlink.training.scales import head_start, input_advice
from netlink.training.tabular import is_table, target_scale

HELD_OUT = 0.15
FEWEST_TO_HOLD_OUT_FROM = 20  # with fewer examples, each is needed, and a few held out would tell nothing

_MANY_FILES = 2000  # reading more takes long enough to be worth a line


@dataclass
class Prepared:
    objective: Objective  # its net is complete and initialized
    training: Dataset  # of generated data: its first examples
    validation: Dataset | None
    generate: Callable[[int], Dataset] | None = None
    multipliers: Mapping[str, float] = field(default_factory=dict)  # of the automatic learning rate, by array


def prepare(net: Net, data: Any, options: Options, seed: int) -> Prepared:
    prepared = _read_and_split(net, data, options, seed)
    # SGD's steps already grow with the errors, and generated data may differ from rank to rank.
    if options.learning_rate is not None or isinstance(options.method, SGD) or prepared.generate:
        return prepared
    arrays, multipliers = head_start(net, prepared.objective, prepared.training)
    if not arrays:
        return prepared
    objective = prepared.objective.for_net(prepared.objective.net.with_arrays(arrays))
    return replace(prepared, objective=objective, multipliers=multipliers)


def _read_and_split(net: Net, data: Any, options: Options, seed: int) -> Prepared:
    terms = loss_terms(net, options.loss_function)
    if is_generated(data):
        return _from_generator(net, data, terms, options, seed)
    check_no_length(options.round_length)
    raw = read(net, terms, data, target=options.target, features=options.features)
    count = example_count(raw[net.input_ports[0]])
    kept = held = None
    if fraction := _held_out_fraction(options, count):
        kept, held = split_rows(count, fraction, _strata(net, terms, raw), seed)
    objective, dataset = _fitted(net, raw, kept, terms, options, seed)
    validation = _validation(objective, options) if held is None else Dataset(dataset.columns, held)
    _preload(dataset, options)
    return Prepared(objective, Dataset(dataset.columns, kept), validation)


def _fitted(
    given: Net, raw: Mapping[str, Any], kept: Array | None, terms: Mapping[str, Term], options: Options, seed: int
) -> tuple[Objective, Dataset]:
    """Complete the net and encode all of `raw`. Whatever is fitted sees only the `kept` rows."""
    net = with_encoders(given, raw, kept, options.features)
    inputs = {port: input_column(net, port, raw[port]) for port in net.input_ports}
    targets = {port: values for port, values in raw.items() if port not in inputs}
    net = completed(net, inputs, targets, terms)
    if any(isinstance(coder, TableEncoder) for coder in net.input.values()):
        scales = {
            port: target_scale(net, port, terms[port], values if kept is None else selected(values, kept))
            for port, values in targets.items()
            if given.decoder(port) is None and hasattr(net.decoder(port), "std")
        }
        net = net.changed(output={**net.output, **scales})
    for port in net.input_ports:
        encoder = net.encoder(port)
        if isinstance(encoder, TableEncoder) or (encoder and not given.encoder(port)):
            _tell(options, f"{'the input' if len(inputs) == 1 else port} is {_described(encoder)}")
    if options.progress and not given.arrays and (advice := input_advice(net, inputs)):
        _tell(options, advice)
    objective = Objective(NetInitialize(net, random_seed=seed), terms)
    return objective, encoded(objective, raw, inputs)


def _from_generator(net: Net, source: Any, terms: Mapping[str, Term], options: Options, seed: int) -> Prepared:
    length = checked_length(source, options.round_length, options.target, options.features)
    if isinstance(options.validation_set, numbers.Real):
        raise OptionError("No part of a function's data can be held out. Give validation_set some data of its own.")
    generator = Generator(source, lambda batch: read(net, terms, batch, "generated batch"))
    size = min(options.batch_size or GENERATED_BATCH_SIZE, length)
    # One batch would be too few to learn the classes or a vocabulary from.
    waits = any(not getattr(net.encoder(port), "is_fitted", True) for port in net.input_ports) or any(
        squashing(net.traced, port) and not net.decoder(port) for port in terms
    )
    raw = generator.preview(min(size, length - start) for start in range(0, length if waits else size, size))
    objective, first = _fitted(net, raw, None, terms, options, seed)
    return Prepared(
        objective, first, _validation(objective, options), lambda count: encoded(objective, generator.take(count))
    )


def _held_out_fraction(options: Options, count: int) -> float | None:
    given = options.validation_set
    if given is None:
        return HELD_OUT if not options.has_limit and count >= FEWEST_TO_HOLD_OUT_FROM else None
    if not isinstance(given, numbers.Real):
        return None
    fraction = real("validation_set, as a fraction,", given, 0, 1, positive=True)
    if count < 2:
        raise DataError("The data has one example, so none can be held out for validation_set.")
    return fraction


def _validation(objective: Objective, options: Options) -> Dataset | None:
    net, data = objective.net, options.validation_set
    if data is None:
        return None
    named = {"target": options.target, "features": options.features} if is_table(data, net.input_ports) else {}
    raw = read(net, objective.terms, data, "validation_set", **named)
    try:
        dataset = encoded(objective, raw)
        _preload(dataset, options)
    except (DataError, ShapeError) as error:
        raise type(error)(f"In the validation_set: {error}") from None
    return dataset


def _strata(net: Net, terms: Mapping[str, Term], raw: Mapping[str, Any]) -> Array | None:
    """A number for each example's class, if it has one. Targets that are amiss are named later."""
    for port, term in terms.items():
        decoder, values = net.decoder(port), raw.get(port)
        if term.loss is None or hasattr(decoder, "encoder") or len(leading_shape(values)) > 2:
            continue
        if (
            isinstance(decoder, ClassDecoder)
            or isinstance(term.loss, CrossEntropyLossLayer)
            or squashing(net.traced, port)
        ):
            try:
                targets = np.asarray(values).reshape(example_count(values), -1)
            except ValueError:
                continue
            if targets.dtype.kind in "biuf" and targets.size:
                return targets.argmax(1) if targets.shape[1] > 1 else targets.ravel().astype(float).round()
            if targets.shape[1] == 1:
                places: dict[str, int] = {}
                return np.array([places.setdefault(str(label), len(places)) for label in targets.ravel().tolist()])
    return None


def _preload(dataset: Dataset, options: Options) -> None:
    for column in dataset.columns.values():
        if column.files > _MANY_FILES:
            _tell(options, f"reading {column.files:,} images")
        column.preload()


def _described(encoder: Any) -> str:
    return str(encoder) if isinstance(encoder, TableEncoder) else f"read by {encoder!r}"


def _tell(options: Options, text: str) -> None:
    if options.progress and sys.stderr is not None:
        print(f"NetTrain: {text}", file=sys.stderr, flush=True)
