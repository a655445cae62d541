"""A folder from which the same call to NetTrain resumes exactly."""

from __future__ import annotations

import dataclasses
import os
from pathlib import Path
from typing import Any

import numpy as np

from netlink.coders.standardized import StandardizedEncoder
from netlink.coders.vectors import VectorEncoder
from netlink.engine import TrainerState
from netlink.errors import OptionError
from netlink.formats.container import digest, read_container, write_container
from netlink.nets.net import Net
from netlink.records import brief
from netlink.training.history import History, Snapshot
from netlink.training.plan import Plan

KIND = "checkpoint"
VERSION = 1
FILE_NAME = "checkpoint.safetensors"

_LONG_LISTS = ("batch_losses", "round_losses", "validation_losses")


class Checkpoints:
    def __init__(self, folder: Any) -> None:
        if not isinstance(folder, (str, os.PathLike)):
            raise OptionError(f"checkpoint must be the path of a folder, but it is {brief(folder)}.")
        self._path = Path(folder).expanduser() / FILE_NAME
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise OptionError(f"The checkpoint folder {folder} cannot be made: {error.strerror}.") from error
        if not os.access(self._path.parent, os.W_OK):
            raise OptionError(f"The checkpoint folder {folder} is not writable.")
        self._stored = read_container(self._path, KIND, VERSION) if self._path.exists() else None
        self._identity: dict[str, Any] = {}

    @property
    def seed(self) -> int | None:
        return self._stored["identity"]["random_seed"] if self._stored else None

    def resume(self, plan: Plan, identity: dict[str, Any]) -> Snapshot | None:
        """Return the stored snapshot, if there is one. Refuses that of another run."""
        self._identity = identity
        stored, self._stored = self._stored, None
        if stored is None:
            return None
        if changed := [name for name, value in stored["identity"].items() if self._identity[name] != value]:
            raise self._refusal(f"differs in {', '.join(changed)}")
        snapshot = unpacked(stored)
        rounds = snapshot.history.rounds
        if rounds > (plan.options.max_training_rounds or rounds):
            raise self._refusal(f"has done {rounds} rounds, more than max_training_rounds")
        return snapshot

    def save(self, snapshot: Snapshot) -> None:
        write_container(self._path, KIND, VERSION, {"identity": self._identity, **packed(snapshot)})

    def _refusal(self, what: str) -> OptionError:
        return OptionError(
            f"The checkpoint in {self._path.parent} is from a run that {what}. "
            "Repeat that run's call to resume it, or give this one another folder."
        )


def packed(snapshot: Snapshot) -> dict[str, Any]:
    history, state = snapshot
    fields = {field.name: getattr(history, field.name) for field in dataclasses.fields(history)}
    fields.update({name: np.array(fields[name], np.float64) for name in _LONG_LISTS})
    return {"history": fields, "arrays": state.arrays, "moments": state.moments}


def unpacked(stored: dict[str, Any]) -> Snapshot:
    history = History(**{**stored["history"], **{name: stored["history"][name].tolist() for name in _LONG_LISTS}})
    history.measurements = {name: list(values) for name, values in history.measurements.items()}
    return Snapshot(history, TrainerState(stored["arrays"], stored["moments"]))


def identity_of(plan: Plan) -> dict[str, Any]:
    """All that decides the result. Limits, the device and the engine may change between runs."""
    options, prepared = plan.options, plan.prepared
    held_out = prepared.validation is not None and prepared.validation.columns is prepared.training.columns
    return {
        "random_seed": plan.seed,
        "round_length": options.round_length,
        "data": None if prepared.generate else prepared.training.digest(),
        "validation_set": prepared.validation
        and (len(prepared.validation) if held_out else prepared.validation.digest()),
        "net": digest(_without_column_names(plan.net)),
        "loss_function": digest({port: tuple(term) for port, term in prepared.objective.terms.items()}),
        "method": digest(options.method),
        "batch_size": options.batch_size,
        "learning_rate_multipliers": plan.multipliers,
        "learning_rate": plan.learning_rate,
        "learning_rate_schedule": digest(plan.rates(np.arange(64) / 64).astype(np.float32)),
        "working_precision": options.working_precision,
        "stopping_criterion": "function"
        if callable(options.stopping_criterion)
        else digest(options.stopping_criterion),
        "measurements": tuple(options.measurements),
    }


def _without_column_names(net: Net) -> Net:
    """The same numbers make the same run, whether they come in a frame or in an array."""
    plain: dict[str, Any] = {}
    for port in net.input_ports:
        if isinstance(encoder := net.encoder(port), VectorEncoder):
            plain[port] = encoder.shape
        elif isinstance(encoder, StandardizedEncoder) and encoder.names:
            plain[port] = encoder.changed(names=())
    return net.changed(input={**net.input, **plain}) if plain else net
