"""Random operators, made of the one that every engine keys by seed and step: a uniform number from 0 to 1."""

from __future__ import annotations

from math import tau

from netlink.graph import Node, Value
from netlink.nets.imported.operators import names
from netlink.nets.tracing import Scope

DRAWS = names("uniform normal uniform_like normal_like", "_random_{}")


def zeros_of_its_shape(draw: Node) -> Node:
    if draw.inputs:
        return draw._replace(op="zeros_like", attrs={})
    return draw._replace(op="_zeros", attrs={"shape": draw.attrs.get("shape", "(1,)")})


def drawn(scope: Scope, node: Node) -> Value:
    """What stands for one of the `DRAWS`."""
    op = scope.op
    like = node.inputs[0] if node.inputs else scope.graph.add(zeros_of_its_shape(node))
    if "uniform" in node.op:
        return _uniform(scope, like, node.get("low", 0), node.get("high", 1))
    # Box and Muller's transform. The first number stays above 0, also where a generator rounds up to 1.
    radius = op("sqrt", op("_mul_scalar", op("log", _uniform(scope, like, 1, 1e-6)), scalar=-2))
    standard = op("elemwise_mul", radius, op("cos", _uniform(scope, like, 0, tau)))
    return op("_plus_scalar", op("_mul_scalar", standard, scalar=node.get("scale", 1)), scalar=node.get("loc", 0))


def randomized_ramp(scope: Scope, node: Node) -> Value:
    """A LeakyReLU of type "rrelu", whose slope in evaluation is the mean of those in training."""
    op, (x,), bounds = scope.op, node.inputs, (node.get("lower_bound", 0.125), node.get("upper_bound", 0.334))
    if not scope.trace.training:
        return op("LeakyReLU", x, act_type="leaky", slope=sum(bounds) / 2)
    below = op("elemwise_mul", op("_minimum_scalar", x, scalar=0), _uniform(scope, x, *bounds))
    return op("elemwise_add", op("relu", x), below)


def _uniform(scope: Scope, like: Value, start: float, end: float) -> Value:
    spread = scope.op("_mul_scalar", scope.op("_random_uniform_like", like), scalar=end - start)
    return scope.op("_plus_scalar", spread, scalar=start)
