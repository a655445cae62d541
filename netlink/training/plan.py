"""All that is decided before the first step, whatever the device."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from netlink.data.batches import Batches, GeneratedBatches, ShuffledBatches, batch_bounds
from netlink.data.dataset import Dataset
from netlink.engine import TrainerState, TrainingJob
from netlink.errors import OptionError
from netlink.graph import Array
from netlink.graph.rewrites import freeze_statistics, uses_batch_statistics
from netlink.nets.evaluation import check_dataset
from netlink.records import real
from netlink.training.generated import GENERATED_BATCH_SIZE
from netlink.training.measurements import check_measurements
from netlink.training.multipliers import array_multipliers
from netlink.training.options import Options
from netlink.training.preparation import Prepared

_NUMBERS_PER_BATCH = 1 << 28  # of all activations together; with their gradients, about 2 GB
_WIDE_FAN_IN = 300  # from here on, a layer takes a method's lowest automatic rate


class Plan:
    def __init__(self, prepared: Prepared, options: Options, seed: int) -> None:
        self.prepared = prepared
        self.options = options
        self.seed = seed
        self.net = prepared.objective.net
        program, self._trace = prepared.objective.compile(prepared.training, options.working_precision, training=True)
        for dataset in (prepared.training, prepared.validation):
            if dataset is not None:
                check_dataset(self._trace, dataset)
        criterion = getattr(options.stopping_criterion, "criterion", None)
        check_measurements(
            prepared.objective, prepared.validation or prepared.training, options.measurements, criterion
        )
        multipliers = array_multipliers(self.net, options.learning_rate_multipliers)
        multipliers = {name: value * prepared.multipliers.get(name, 1) for name, value in multipliers.items()}
        live = {name: multipliers[name] for name in program.graph.variables if multipliers.get(name)}
        self.multipliers = {name: value for name, value in live.items() if name not in program.graph.statistics}
        if not self.multipliers:
            why = "learning_rate_multipliers freezes them all" if multipliers else "it has none"
            raise OptionError(f"The loss depends on no array of the net that can be trained: {why}.")
        graph = freeze_statistics(program.graph, program.graph.statistics - live.keys())
        self.program = replace(program, graph=graph)
        self.learning_rate = self._automatic_rate() if options.learning_rate is None else options.learning_rate
        self.examples = options.round_length or len(prepared.training)
        self.batch_size = min(options.batch_size or self._automatic_batch_size(), self.examples)
        if self.batch_size == 1 and (lonely := sorted(self._trace.need_batch_mates & live.keys())):
            raise OptionError(
                f"The batch normalization that keeps {lonely[0]!r} would standardize one number at a time, which "
                "always gives 0. Use a batch_size of at least 2, or a NormalizationLayer."
            )

    def batches(self, batch_size: int) -> Batches:
        prepared = self.prepared
        if prepared.generate is None:
            # Batch statistics of a few examples are noise, and would be the last to enter the moving ones.
            bounds = batch_bounds(self.examples, batch_size, even_tail=uses_batch_statistics(self.program.graph))
            return ShuffledBatches(prepared.training, bounds, self.seed)
        return GeneratedBatches(self.generate, batch_bounds(self.examples, batch_size), prepared.training.example_bytes)

    def job(self, state: TrainerState, devices: int = 1) -> TrainingJob:
        program = replace(self.program, arrays={**self.program.arrays, **state.arrays})
        rule = self.options.method.rule()
        return TrainingJob(program, rule, self.multipliers, self.seed, state.moments, tuple(range(devices)))

    def rates(self, progress: Array) -> Array:
        """The learning rates at these fractions of the run."""
        schedule = self.options.learning_rate_schedule
        if schedule is None:
            return np.full(len(progress), self.learning_rate)
        factors = [real(f"learning_rate_schedule({each:g})", schedule(each), 0) for each in progress.tolist()]
        return self.learning_rate * np.array(factors)

    def generate(self, count: int) -> Dataset:
        assert self.prepared.generate is not None
        dataset = self.prepared.generate(count)
        check_dataset(self._trace, dataset)
        return dataset

    def _automatic_rate(self) -> float:
        """A step moves a layer's output in proportion to its number of inputs, so narrow nets can take longer ones."""
        lowest, highest = self.options.method.rates
        widest = max(self._trace.arrays[name].fan_in or 1 for name in self.multipliers)
        return min(max(lowest * _WIDE_FAN_IN / widest, lowest), highest)

    def _automatic_batch_size(self) -> int:
        if self.prepared.generate is not None:
            return GENERATED_BATCH_SIZE
        lengths = self.prepared.training.lengths
        numbers = self._trace.numbers * (1 if lengths is None else int(lengths.max()))
        affordable = 1 << max(1, (_NUMBERS_PER_BATCH // max(1, numbers)).bit_length() - 1)
        return min(16 if self.examples < 512 else 32 if self.examples < 4096 else 64, affordable)
