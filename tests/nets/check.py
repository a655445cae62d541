"""The one check that every layer goes through."""

import pickle
import tempfile
from pathlib import Path

import numpy as np

import netlink as nl
from netlink import engine as engines
from netlink.devices import place
from netlink.engine import Program
from netlink.graph.rewrites import as_in_evaluation
from netlink.nets.tracing import Scope

LENGTHS = (4, 9, 1)  # of the examples' "Varying" axes; 9 is itself padded


def check_layer(
    layer, shapes, reference, *, inputs=None, training_reference=None, tolerance=1e-4, lengths=LENGTHS, real64=True
):
    """Check shapes, values, gradients, saving and pickling against NumPy.

    `shapes` has the shape of each input, in order. `reference(arrays, *inputs)` computes ONE example in float64, with
    no padding. `inputs` replaces the random examples of some inputs, by position; those get no gradient check.
    `training_reference(arrays, *batches)` computes a whole batch, for a layer that differs in training.
    `real64` is False for an operator that MXNet has in 32 bits alone.
    """
    random = np.random.default_rng(0)
    ports = [f"x{position}" for position in range(len(shapes))]
    net = nl.NetGraph(
        {"it": layer}, [(nl.NetPort(p), "it") for p in ports], input=dict(zip(ports, shapes, strict=True))
    )
    net = net.with_arrays({name: _random_array(random, name, spec.shape) for name, spec in net.traced.arrays.items()})
    examples = {port: _random_examples(random, shape, lengths) for port, shape in zip(ports, shapes, strict=True)}
    examples.update({ports[position]: list(given) for position, given in (inputs or {}).items()})
    arrays = {name: array.astype(float) for name, array in net.arrays.items()}

    def evaluated(arrays, examples):
        return [np.asarray(reference(_own(arrays), *each)) for each in zip(*examples.values(), strict=True)]

    def trained(arrays, examples):
        batches = [
            column if "Varying" in shape else np.array(column)
            for column, shape in zip(examples.values(), shapes, strict=True)
        ]
        return list(training_reference(_own(arrays), *batches))

    expected = evaluated(arrays, examples)
    (declared,) = net.output_shapes.values()
    with tempfile.TemporaryDirectory() as folder:
        net.save(Path(folder, "net.netlink"))
        loaded = nl.load(Path(folder, "net.netlink"))
    assert loaded == net == pickle.loads(pickle.dumps(net))
    for row, (in_batch, wanted) in enumerate(zip(loaded(examples), expected, strict=True)):
        alone = net({port: column[row] for port, column in examples.items()})
        assert in_batch.shape == alone.shape == wanted.shape
        assert wanted.shape == tuple(len(wanted) if size == "Varying" else size for size in declared)
        np.testing.assert_allclose(in_batch, wanted, rtol=tolerance, atol=tolerance)
        np.testing.assert_allclose(alone, wanted, rtol=tolerance, atol=tolerance)
    if real64:
        for precise, wanted in zip(net(examples, working_precision="Real64"), expected, strict=True):
            assert precise.dtype == np.float64
            np.testing.assert_allclose(precise, wanted, rtol=tolerance / 100, atol=tolerance / 100)

    free = [port for position, port in enumerate(ports) if position not in (inputs or {})]
    _check_gradients(net, arrays, examples, free, evaluated, False, tolerance)
    if training_reference:
        _check_gradients(net, arrays, examples, free, trained, True, tolerance)


def _check_gradients(net, arrays, examples, free_ports, compute, training, tolerance):
    """The engine's gradient of a random weighting of the outputs, against central differences of the reference."""
    random = np.random.default_rng(1)
    weights = [random.normal(size=output.shape) for output in compute(arrays, examples)]

    def total(arrays, examples):
        return sum((w * output).sum() for w, output in zip(weights, compute(arrays, examples), strict=True))

    trace = net.trace(training=training)
    (output,) = trace.outputs[()].values()
    product = Scope(trace).op("elemwise_mul", output.value, trace.builder.variable("weighting"))
    graph = trace.builder.build({"product": product})
    graph = graph if training else as_in_evaluation(graph)
    dataset, _ = net.evaluation.encode(examples)
    feed = dataset.feed(np.arange(len(dataset)), np.float32)
    target = place().target
    padding = {
        port: _padded([np.ones(np.shape(example)) for example in examples[port]], feed[port].shape) == 0
        for port in free_ports
    }
    for port, where in padding.items():
        # Zeros break logarithms and quotients, and large numbers show where padding leaks.
        feed[port] = np.where(where, random.choice([0, -30, 200], where.shape), feed[port]).astype(np.float32)
    known = {name: array.shape for name, array in {**feed, **arrays}.items()}
    full = engines.ask(target, "shapes", trace.builder.build({"output": output.value}), known)
    feed["weighting"] = _padded(weights, full[trace.builder.nodes[output.value.node].name])
    names = [name for name in (*free_ports, *arrays) if name in graph.variables and name not in graph.statistics]
    if not names:
        return
    result, gradients = engines.ask(target, "gradients", Program(graph, net.arrays), feed, names)
    np.testing.assert_allclose(result.sum(), total(arrays, examples), rtol=10 * tolerance, atol=10 * tolerance)
    for port in padding.keys() & gradients.keys():
        assert not gradients[port][padding[port]].any(), f"gradient of the padding of {port}"
    step = 1e-6
    for name in names * 2:
        if name in arrays:
            direction = random.normal(size=arrays[name].shape)
            ends = [total({**arrays, name: arrays[name] + s * direction}, examples) for s in (step, -step)]
        else:
            parts = [random.normal(size=np.shape(example)) for example in examples[name]]
            moved = [[x + s * d for x, d in zip(examples[name], parts, strict=True)] for s in (step, -step)]
            ends = [total(arrays, {**examples, name: column}) for column in moved]
            direction = _padded(parts, feed[name].shape)
        slope = (ends[0] - ends[1]) / (2 * step)
        scale = 1 + np.linalg.norm(gradients[name])
        assert abs((gradients[name] * direction).sum() - slope) <= 10 * tolerance * scale, f"gradient of {name}"


def softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def _own(arrays):
    return {name.removeprefix("it/"): array for name, array in arrays.items()}


def _random_array(random, name, shape):
    return random.uniform(0.5, 1.5, shape) if "variance" in name else random.normal(0, 0.5, shape)


def _random_examples(random, shape, lengths):
    sizes = [tuple(length if size == "Varying" else size for size in shape) for length in lengths]
    return [random.normal(size=size).astype(np.float32).astype(float) for size in sizes]


def _padded(examples, shape):
    batch = np.zeros(shape)
    for row, example in enumerate(examples):
        batch[(row, *map(slice, example.shape))] = example
    return batch
