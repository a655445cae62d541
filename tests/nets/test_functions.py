"""A traced function must give what the same function gives on NumPy arrays."""

import math
from pathlib import Path

import numpy as np
import pytest

import netlink as nl
from tests.nets.check import check_layer, sigmoid

erf = np.vectorize(math.erf)
MATRIX = np.linspace(-1, 1, 6).reshape(3, 2)

NAMED = {
    "ELU": lambda x: np.where(x > 0, x, np.expm1(x)),
    "SELU": lambda x: 1.0507009873554805 * np.where(x > 0, x, 1.6732632423543772 * np.expm1(x)),
    "GELU": lambda x: x * (1 + erf(x / 2**0.5)) / 2,
    "LeakyReLU": lambda x: np.where(x > 0, x, x / 100),
    "Swish": lambda x: x * sigmoid(x),
    "HardSwish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "Mish": lambda x: x * np.tanh(np.log1p(np.exp(x))),
    "SoftPlus": lambda x: np.log1p(np.exp(x)),
    "SoftSign": lambda x: x / (1 + abs(x)),
    "HardTanh": lambda x: np.clip(x, -1, 1),
    "HardSigmoid": lambda x: np.clip(x / 2 + 0.5, 0, 1),
    "Erf": erf,
}


def in_place(x):
    y = x * 2
    alias = y
    y += 1
    return alias


ELEMENTWISE = {
    "identity": lambda x: x,
    "ufunc": np.sin,
    "operators": lambda x: (2 - x) * (x + 1) / 3 - 1 / (x**2 + 1) + 2**x - (-x) ** 3 + (+x),
    "unsafe at zero": lambda x: np.log(abs(x)) + np.sqrt(abs(x)) + 1 / x + abs(x) ** 0.3 + np.cbrt(x),
    "overflowing": lambda x: np.exp(x) + np.expm1(x) + np.sinh(x) * np.cosh(x) + np.exp2(x),
    "logarithms": lambda x: np.log2(x * x) + np.log10(x * x) + np.log1p(x * x) + np.logaddexp(x, 0.5),
    "angles": lambda x: np.arcsin(x / 5) * np.arccos(x / 5) + np.arctan(x) + np.tan(x / 4) + np.cos(np.deg2rad(x)),
    "areas": lambda x: np.arcsinh(x) + np.arccosh(2 + x * x) + np.arctanh(x / 5) + np.hypot(x, 2),
    "steps": lambda x: np.floor(x) + np.ceil(2 * x) + np.trunc(3 * x) + np.sign(x) + x % 0.7 + x // 0.7 + x.round(1),
    "where": lambda x: np.where(x > 0, x, 0.1 * x) + np.where((x < 1) & ~(x <= -1) | (x >= 1.5), 2, x),
    "truths": lambda x: (
        ((x > 0) + (x > 1)) * x + (x > 0.5) * 2 + (x == x) + np.heaviside(x, 0.5) + (x > 0).astype(float)
    ),
    "clip": lambda x: np.clip(x, -0.5, 1) + x.clip(None, 0.2) + np.maximum(0, x) * np.minimum(x, 1),
    "in place": in_place,
}

OF_ARRAYS = {
    "sums": lambda x: x.sum() + np.mean(x, axis=0) * np.max(x) - x.min(0),
    "softmax": lambda x: np.exp(x) / np.sum(np.exp(x), axis=-1, keepdims=True),
    "centred": lambda x: (x - x.mean(0)) / np.sqrt(np.var(x, axis=0) + 1) + x.std(),
    "norm": lambda x: x / np.linalg.norm(x, axis=1, keepdims=True),
    "constants": lambda x: (x * [1, 2, 3]) @ MATRIX + np.where([True, False], x[0, :2], 7),
    "parts": lambda x: np.stack([x[:, 0], x[:, -1] * x[-1, 1]], axis=1),
    "joined": lambda x: np.concatenate([x, np.ones((1, 3)), x[:1]]),
    "outer": lambda x: x[:, :, None] * x[:, None, :],
    "reshaped": lambda x: x.reshape(-1, 3, 1) + x[:1].T.ravel(),
}


@pytest.mark.parametrize("name", NAMED)
def test_named_function(name, engine):
    check_layer(nl.ElementwiseLayer(name), [("Varying", 8)], lambda a, x: NAMED[name](x))


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_elementwise_function(name, engine):
    check_layer(nl.ElementwiseLayer(ELEMENTWISE[name]), [("Varying", 3)], lambda a, x: ELEMENTWISE[name](x))


@pytest.mark.parametrize("length", [3, "Varying"])
@pytest.mark.parametrize("name", OF_ARRAYS)
def test_function_of_arrays(name, length, engine):
    check_layer(nl.FunctionLayer(OF_ARRAYS[name]), [(length, 3)], lambda a, x: OF_ARRAYS[name](x))


@pytest.mark.parametrize("shapes", [[(2, 3), (2, 3)], [(2, 1), (3,)], [(), (3,)], [("Varying", 3), ()]], ids=str)
def test_threading(shapes, engine):
    def function(x, y):
        return np.where(x > y, x / y, np.maximum(x, -y)) + abs(x) ** y

    check_layer(nl.ThreadingLayer(function), shapes, lambda a, x, y: function(x, y))


def test_threading_by_name_takes_any_number_of_inputs(engine):
    check_layer(nl.ThreadingLayer("Times"), [(3,)] * 3, lambda a, x, y, z: x * y * z)


def test_halves_round_as_in_numpy(engine):
    halves = np.arange(-3, 3) + 0.5
    np.testing.assert_array_equal(nl.ElementwiseLayer(np.rint)(halves), np.rint(halves))


def test_functions_are_values():
    assert nl.ElementwiseLayer(lambda x: x + 1) == nl.ElementwiseLayer(lambda x: x + 1)
    assert nl.ElementwiseLayer(lambda x: x + 1) != nl.ElementwiseLayer(lambda x: x + 2)
    assert nl.FunctionLayer(lambda left, right, power=2: (left - right) ** power).input_ports == ("left", "right")


def assigning(x):
    x[0] = 1
    return x


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x if x > 0 else 0, "branches on the data.*np.where"),
        (lambda x: max(x, 0), "np.maximum"),
        (lambda x: math.exp(x), "np.exp"),
        (lambda x: x / len(x), "before any shape is known"),
        (lambda x: x / x.shape[0], "before any shape is known"),
        (lambda x: sum(x), "loops over the data"),
        (lambda x: np.sort(x), "uses np.sort"),
        (lambda x: np.gcd(x, 2), "uses gcd"),
        (lambda x: np.add.reduce(x), "plain call"),
        (lambda x: np.std(x, ddof=1), "ddof"),
        (lambda x: np.array([x, x]), "np.stack"),
        (lambda x: x[x > 0], "indexes by the data"),
        (lambda x: x + "1", "not a real number"),
        (lambda x: (x, x), "must return one array"),
        (lambda x: 3, "must return one array"),
        (lambda *xs: xs[0], "must name its arguments"),
        (assigning, "assigns"),
    ],
)
def test_what_cannot_be_traced_is_named(function, message):
    with pytest.raises(nl.OptionError, match=message):
        nl.FunctionLayer(function)


def test_the_wrong_layer_for_a_function_names_the_right_one():
    with pytest.raises(nl.OptionError, match="FunctionLayer"):
        nl.ElementwiseLayer(lambda x: x - x.mean())
    with pytest.raises(nl.OptionError, match="ThreadingLayer"):
        nl.ElementwiseLayer(np.add)
    with pytest.raises(nl.ShapeError, match="broadcast"):
        nl.FunctionLayer(lambda x: x + np.ones(2), input=3)


def stored(x):
    rows = np.concatenate([x[::-1, None], x.reshape(1, -1).T], axis=1) @ MATRIX[:2]
    return np.where(rows > 0, np.exp(rows), 2 - rows).mean(axis=0, keepdims=True)


def test_a_function_from_the_first_release_still_opens(engine):
    x = np.array([1.0, -2, 0.5])
    np.testing.assert_allclose(nl.load(Path(__file__).with_name("function.netlink"))(x), stored(x), rtol=1e-5)
