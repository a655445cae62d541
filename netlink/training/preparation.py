"""From a net and data as users give them to an initialized net, with checked data to train and validate on."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from netlink.coders.classes import ClassDecoder
from netlink.data.dataset import Dataset, split_rows
from netlink.errors import DataError, OptionError
from netlink.graph import Array
from netlink.nets.evaluation import input_column
from netlink.nets.initialize import NetInitialize
from netlink.nets.net import Net
from netlink.records import real
from netlink.training.completion import completed, encoded, read
from netlink.training.objective import Objective, Term, loss_terms, target_name
from netlink.training.options import Options

HELD_OUT = 0.15
FEWEST_TO_HOLD_OUT_FROM = 20  # with fewer examples, each is needed, and a few held out would tell nothing
GENERATED_BATCH_SIZE = 64


@dataclass
class Prepared:
    objective: Objective  # its net is complete and initialized
    training: Dataset  # from a function of the batch size: its first batch
    validation: Dataset | None
    generate: Callable[[int], Dataset] | None = None


def prepare(net: Net, data: Any, options: Options, seed: int) -> Prepared:
    terms = loss_terms(net, options.loss_function)
    if callable(data):
        return _from_function(net, data, terms, options, seed)
    if options.round_length is not None:
        raise OptionError("round_length is for data that comes from a function; here a round is all the examples.")
    objective, dataset = _fitted(net, read(net, terms, data), terms, seed)
    fraction = _held_out_fraction(options, len(dataset))
    if fraction is None:
        return Prepared(objective, dataset, _validation(objective, options.validation_set))
    kept, held = split_rows(len(dataset), fraction, _strata(objective, dataset), seed)
    return Prepared(objective, Dataset(dataset.columns, kept), Dataset(dataset.columns, held))


def _fitted(net: Net, raw: Mapping[str, Any], terms: Mapping[str, Term], seed: int) -> tuple[Objective, Dataset]:
    inputs = {port: input_column(net, port, raw[port]) for port in net.input_ports}
    net = completed(net, inputs, {port: values for port, values in raw.items() if port not in inputs}, terms)
    objective = Objective(NetInitialize(net, random_seed=seed), terms)
    return objective, encoded(objective, raw, inputs)


def _from_function(
    net: Net, function: Callable[[int], Any], terms: Mapping[str, Term], options: Options, seed: int
) -> Prepared:
    if options.round_length is None:
        raise OptionError("Data from a function needs round_length=, the number of examples in a round.")
    if isinstance(options.validation_set, numbers.Real):
        raise OptionError("No part of a function's data can be held out. Give validation_set some data of its own.")
    size = min(options.batch_size or GENERATED_BATCH_SIZE, options.round_length)
    objective, first = _fitted(net, read(net, terms, function(size), "generated batch"), terms, seed)
    unused = [first]

    def generate(count: int) -> Dataset:
        return unused.pop() if unused else encoded(objective, read(net, terms, function(count), "generated batch"))

    return Prepared(objective, first, _validation(objective, options.validation_set), generate)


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


def _validation(objective: Objective, data: Any) -> Dataset | None:
    if data is None:
        return None
    raw = read(objective.net, objective.terms, data, "validation_set")
    try:
        return encoded(objective, raw)
    except DataError as error:
        raise DataError(f"In the validation_set: {error}") from None


def _strata(objective: Objective, dataset: Dataset) -> Array | None:
    """Each example's class, if it has one."""
    for port in objective.terms:
        column = dataset.columns.get(target_name(port))
        if column is None or column.lengths is not None or len(column.shape) > 1:
            continue
        if isinstance(objective.net.decoder(port), ClassDecoder) or objective.is_cross_entropy:
            targets = np.concatenate([part.reshape(len(part), -1) for _, part in column.parts()])
            return targets.argmax(1) if targets.shape[1] > 1 else targets.ravel().astype(float).round()
    return None
