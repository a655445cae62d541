"""How well a net does on some data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from netlink.coders.classes import ClassDecoder
from netlink.data.dataset import Dataset
from netlink.devices import Placement, place
from netlink.errors import OptionError
from netlink.nets import evaluation
from netlink.nets.net import Net
from netlink.records import one_of
from netlink.training.completion import encoded, read
from netlink.training.objective import Objective, loss_terms, target_name

_DIRECTIONS = {"Loss": -1, "Accuracy": 1}


def NetMeasurements(
    net: Net,
    data: Any,
    measurement: Any = "Accuracy",
    *,
    loss_function: Any = None,
    target_device: Any = "CPU",
    engine: str | None = None,
    fallback: bool | None = None,
) -> Any:
    """Measure a net on data in any form that NetTrain takes. A list of measurements gives a list."""
    names = [measurement_name(name) for name in (measurement if isinstance(measurement, list) else [measurement])]
    objective = Objective(net, loss_terms(net, loss_function))
    dataset = encoded(objective, read(net, objective.terms, data))
    values = measure(objective, dataset, names, place(target_device, engine, fallback))
    return [values[name] for name in names] if isinstance(measurement, list) else values[names[0]]


def measurement_name(given: Any) -> Any:
    """Check a measurement, and return its one spelling."""
    return one_of("A measurement", given, _DIRECTIONS)


def direction(name: Any) -> int:
    """1 if more is better, -1 if less is, and 0 if it is not one number."""
    return _DIRECTIONS[name]


def measure(objective: Objective, dataset: Dataset, names: Sequence[Any], placement: Placement) -> dict[Any, Any]:
    net, values = objective.net, {}
    compiled = net.evaluation.compile({port: dataset.columns[port].shape for port in net.input_ports})
    if "Loss" in names:
        losses = evaluation.run(objective.compile(dataset, compiled.program.precision), dataset, placement)["Loss"]
        values["Loss"] = float(losses.mean(dtype=np.float64))
    if "Accuracy" in names:
        port = next(iter(objective.terms))
        decoder = net.decoder(port)
        if not isinstance(decoder, ClassDecoder):
            raise OptionError("Accuracy needs a net with a class decoder.")
        decided = decoder.probabilities(evaluation.run(compiled, dataset, placement)[port]).argmax(-1)
        targets = dataset.columns[target_name(port)].take(dataset.rows)
        is_index = targets.size == decided.size
        values["Accuracy"] = float(
            np.mean(decided == (targets.reshape(decided.shape) if is_index else targets.argmax(-1)))
        )
    return values
