"""The self-test: a worker trains and evaluates small nets, and every number is compared with NumPy's."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from netlink.devices.exercises import BATCH, EXERCISES, STATISTICS, Arrays, Exercise
from netlink.engine import Feed, Program, Rows, TrainingJob, UpdateRule, Worker
from netlink.graph import Array, Graph

VERSION = 1  # raise it when the test changes, so that remembered passes lapse

_TOLERANCE = 3e-4  # of the largest number in an array; sound 32-bit engines stay under a tenth of it
_STEPS = 4  # the bridge takes two plainly, and replays a captured graph for the others
_RATE = 0.1
# With so large an epsilon, a step follows the size of its gradient and not only the sign.
_RULE = UpdateRule("adam", momentum=0.9, decay=0.99, epsilon=0.1)
_NUDGE = 1e-30


class _Case(NamedTuple):
    job: TrainingJob
    examples: Feed
    rows: Rows
    expected: Arrays


def exercises_for(graph: Graph) -> list[str]:
    """Those that cover a net. The others would load libraries that it never uses, which takes seconds."""
    used = {node.op for node in graph.nodes}
    return [name for name, exercise in EXERCISES.items() if not exercise.operators or exercise.operators & used]


def first_mistake(worker: Worker, names: Iterable[str], devices: tuple[int, ...] = (0,)) -> str | None:
    """Run these exercises, and describe the first result that is wrong."""
    for name in names:
        case = _case(name)
        results = _attempt(worker, case, devices)
        for what, expected in case.expected.items():
            error = _error(results.get(what), expected)
            if not error <= _TOLERANCE:
                how = f"off by {error:.2%}" if np.isfinite(error) else "not a number"
                return f"in the test of {name} operators, {what} is {how}"
    return None


def _error(result: Array | None, expected: Array) -> float:
    if result is None or result.shape != expected.shape:
        return np.nan
    return float(np.abs(result - expected).max() / np.abs(expected).max())


def _attempt(worker: Worker, case: _Case, devices: tuple[int, ...]) -> Arrays:
    trainer = worker.create("trainer", replace(case.job, devices=devices))
    worker.call(trainer, "hold", case.examples)
    losses = worker.call(trainer, "run", case.rows, 0, np.full(_STEPS, _RATE))
    state = worker.call(trainer, "state")
    worker.release(trainer)
    (evaluated,) = worker.evaluate(case.job.program, case.examples)
    return _named(case.job.program.arrays, losses, state.arrays, {k: m[0] for k, m in state.moments.items()}, evaluated)


def _named(start: Arrays, losses: Array, arrays: Arrays, mean_gradients: Arrays, evaluated: Array) -> Arrays:
    return {
        "the result of evaluation": evaluated,
        **{f"the gradient of {name}": gradient for name, gradient in mean_gradients.items()},
        **{f"the update of {name}": array - start[name] for name, array in arrays.items()},
        "the training loss": losses,
    }


@cache
def _case(name: str) -> _Case:
    exercise, random = EXERCISES[name], np.random.RandomState(7)  # its numbers are the same in every NumPy

    def drawn(*shape: int) -> Array:
        return random.uniform(-1, 1, shape).astype(np.float32)

    count = _STEPS * BATCH
    examples = {name: drawn(count, *shape) for name, shape in exercise.inputs.items()}
    start = {name: drawn(*shape) + 2 * (name in ("variance", "scaling")) for name, shape in exercise.arrays.items()}
    trained = [name for name in start if name not in STATISTICS]
    rows = Rows(random.permutation(count), range(0, count + 1, BATCH))
    job = TrainingJob(Program(exercise.graph(), start), _RULE, dict.fromkeys(trained, 1.0), seed=0)

    arrays: dict[str, Array] = {name: array.astype(np.float64) for name, array in start.items()}
    evaluated, _ = exercise.losses({**arrays, **examples}, training=False)
    first, second = ({name: np.zeros(start[name].shape) for name in trained} for _ in range(2))
    losses = []
    for step, batch in enumerate(rows, 1):
        variables = {**arrays, **{name: column[batch] for name, column in examples.items()}}
        each, statistics = exercise.losses(variables, training=True)
        losses.append(each.mean())
        arrays.update(statistics)
        for name, gradient in _gradients(exercise, variables, trained).items():
            first[name] = _RULE.momentum * first[name] + (1 - _RULE.momentum) * gradient
            second[name] = _RULE.decay * second[name] + (1 - _RULE.decay) * gradient**2
            spread = np.sqrt(second[name] / (1 - _RULE.decay**step)) + _RULE.epsilon
            arrays[name] = arrays[name] - _RATE * first[name] / (1 - _RULE.momentum**step) / spread
    return _Case(job, examples, rows, _named(start, np.array(losses), arrays, first, evaluated))


def _gradients(exercise: Exercise, variables: Arrays, trained: list[str]) -> Arrays:
    """By the complex step: f(x + ih) has the imaginary part h f'(x), with no difference to round."""
    ends = np.cumsum([variables[name].size for name in trained])
    nudges = np.split(1j * _NUDGE * np.eye(ends[-1]), ends[:-1], axis=1)
    nudged = {
        name: variables[name] + nudge.reshape(-1, *variables[name].shape)
        for name, nudge in zip(trained, nudges, strict=True)
    }
    slopes = exercise.losses({**variables, **nudged}, training=True)[0].mean(-1).imag / _NUDGE
    return {n: part.reshape(variables[n].shape) for n, part in zip(trained, np.split(slopes, ends[:-1]), strict=True)}
