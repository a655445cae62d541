"""The training methods."""

from __future__ import annotations

from dataclasses import KW_ONLY
from typing import Any, ClassVar

from netlink.engine import UpdateRule
from netlink.records import Record, one_of, real


class Method(Record):
    """`l2` adds that multiple of each array to its gradient. The clippings bound each number of a gradient or array."""

    _: KW_ONLY
    l2: float = 0.0
    gradient_clipping: float | None = None
    weight_clipping: float | None = None

    # The automatic learning rate, for a net with wide layers and for one with only narrow ones.
    rates: ClassVar[tuple[float, float]]

    def __post_init__(self) -> None:
        for name, value in self.options().items():
            if name in ("beta", "beta1", "beta2", "momentum"):
                self.settle(**{name: real(name, value, 0, 1)})
            elif value is not None or not name.endswith("clipping"):
                self.settle(**{name: real(name, value, 0, positive=name != "l2")})

    def rule(self) -> UpdateRule:
        raise NotImplementedError

    def _rule(self, kind: Any, momentum: float = 0, decay: float = 0, epsilon: float = 0) -> UpdateRule:
        return UpdateRule(kind, momentum, decay, epsilon, self.l2, self.gradient_clipping, self.weight_clipping)


class Adam(Method):
    """Steps of about the learning rate, along the running mean of the gradient over its running size."""

    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8

    rates = (1e-3, 1e-2)

    def rule(self) -> UpdateRule:
        return self._rule("adam", self.beta1, self.beta2, self.epsilon)


class SGD(Method):
    """Gradient descent with momentum."""

    momentum: float = 0.93

    rates = (5e-3, 1e-2)

    def rule(self) -> UpdateRule:
        return self._rule("sgd", self.momentum)


class RMSProp(Method):
    """The gradient over its running size."""

    beta: float = 0.95
    epsilon: float = 1e-8

    rates = (5e-4, 5e-3)

    def rule(self) -> UpdateRule:
        return self._rule("rmsprop", decay=self.beta, epsilon=self.epsilon)


class SignSGD(Method):
    """Steps of exactly the learning rate, by the sign of the running mean of the gradient."""

    momentum: float = 0.93

    rates = (2e-4, 2e-3)

    def rule(self) -> UpdateRule:
        return self._rule("signsgd", self.momentum)


_BY_NAME = {"ADAM": Adam, "SGD": SGD, "RMSProp": RMSProp, "SignSGD": SignSGD}


def as_method(given: Any) -> Method:
    if isinstance(given, type) and given in _BY_NAME.values():
        given = given()
    return given if isinstance(given, Method) else _BY_NAME[one_of("method", given, _BY_NAME)]()
