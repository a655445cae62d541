"""Nets as scikit-learn estimators. This module imports scikit-learn, so it is itself imported on first use."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np

from netlink.coders.classes import ClassDecoder
from netlink.coders.standardized import StandardizedDecoder, StandardizedEncoder
from netlink.data.shapes import is_varying
from netlink.data.table import is_frame
from netlink.errors import DataError, OptionError
from netlink.graph import Array
from netlink.nets.chain import NetChain
from netlink.nets.containers import as_net
from netlink.nets.initialize import DEFAULT_SEED
from netlink.nets.layers import LinearLayer, Ramp, SoftmaxLayer
from netlink.nets.net import Net
from netlink.records import whole
from netlink.training.objective import loss_terms, squashing
from netlink.training.tabular import target_scale
from netlink.training.train import NetTrain

try:
    from scipy.sparse import issparse  # type: ignore[import-untyped]
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import (
        check_array,
        check_consistent_length,
        check_is_fitted,
        check_random_state,
        column_or_1d,
        validate_data,
    )
except ImportError as error:
    raise ImportError(
        'NetClassifier and NetRegressor need scikit-learn 1.6 or later: pip install "scikit-learn>=1.6".'
    ) from error

_FEW_EXAMPLES = 2000  # on fewer, NetTrain would wait hundreds of rounds, as an unknown net may need; ours does not
_MOST_DENSE_BYTES = 4 << 30
_NUMBERS_PER_PART = 16 << 20  # of a sparse matrix, made dense at once for predicting


class UnfitDataError(DataError, ValueError):
    """scikit-learn expects a ValueError for data that an estimator cannot take."""


class NetEstimator(BaseEstimator):  # type: ignore[misc]
    """`net` is a net or a list of layers. Left out, it has `hidden_layer_sizes` and standardises its input.

    The other parameters are NetTrain's. `random_state`, which scikit-learn's ensembles set, overrides `random_seed`.
    After `fit`, `net_` is the trained net.
    """

    def __init__(
        self,
        net: Any = None,
        *,
        hidden_layer_sizes: Any = (100,),
        max_training_rounds: int | None = None,
        time_goal: Any = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        method: Any = "ADAM",
        learning_rate_schedule: Any = None,
        learning_rate_multipliers: Any = None,
        loss_function: Any = None,
        validation_set: Any = None,
        stopping_criterion: Any = None,
        measurements: Any = None,
        progress_function: Any = None,
        progress: bool = False,
        working_precision: str = "Real32",
        random_seed: int | None = DEFAULT_SEED,
        random_state: Any = None,
        target_device: Any = "CPU",
        fallback: bool | None = None,
        engine: str | None = None,
    ) -> None:
        self.__dict__.update({name: value for name, value in locals().items() if name != "self"})

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "net_")

    def _start(self, X: Any, y: Any) -> tuple[Net, Any]:
        """The net to train, and the checked inputs."""
        self.__dict__.pop("net_", None)
        if y is None:
            raise UnfitDataError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        net = as_net(self._default_layers() if self.net is None else self.net, "net")
        if len(net.input_ports) != 1 or len(net.output_ports) != 1:
            raise OptionError("An estimator's net must have one input and one output. Use NetTrain for any other.")
        has_words = is_frame(X) and any(getattr(dtype, "kind", "O") not in "biuf" for dtype in X.dtypes)
        port = net.input_ports[0]
        self._takes_numbers = not (has_words or net.encoder(port) or is_varying(net.input_shapes[port] or ()))
        X = self._checked(X, reset=True)
        check_consistent_length(X, y if hasattr(y, "__len__") else np.asarray(y))
        if issparse(X):
            if 4 * X.shape[0] * X.shape[1] > _MOST_DENSE_BYTES:
                raise UnfitDataError(
                    f"A sparse matrix is made dense for training, and this one of shape {X.shape} would take over "
                    f"{_MOST_DENSE_BYTES >> 30} GB. Keep fewer features, or give texts to NetEncoder.tokens()."
                )
            return net, X.astype(np.float32).toarray()
        if self.net is None and self._takes_numbers and X.ndim == 2:
            net = net.changed(input=StandardizedEncoder())
        return net, X

    def _default_layers(self) -> list[Any]:
        sizes = [whole("Each of hidden_layer_sizes", size) for size in np.ravel(self.hidden_layer_sizes).tolist()]
        return [*(layer for size in sizes for layer in (size, Ramp)), LinearLayer()]

    def _checked(self, X: Any, *, reset: bool) -> Any:
        if self._takes_numbers:
            return validate_data(self, X, reset=reset, accept_sparse="csr", allow_nd=self.net is not None)
        return validate_data(self, X, reset=reset, skip_check_array=True) if is_frame(X) else X

    def _train(self, net: Net, X: Any, y: Array) -> None:
        options = self.get_params(deep=False)
        if self.random_state is not None:
            options["random_seed"] = int(check_random_state(self.random_state).randint(2**31 - 1))
        is_left_to_us = self.net is self.max_training_rounds is self.time_goal is self.stopping_criterion is None
        if is_left_to_us and len(y) < _FEW_EXAMPLES:
            options["stopping_criterion"] = {"patience": 15, "absolute_change": 1e-3}
        known = inspect.signature(NetTrain).parameters.keys() - {"net"}
        self.net_ = NetTrain(net, (X, y), **{name: options[name] for name in options.keys() & known})

    def _evaluated(self, X: Any, property: str | None) -> Array:
        check_is_fitted(self)
        X = self._checked(X, reset=False)
        parts: Any = [X]
        if issparse(X):
            count = max(1, _NUMBERS_PER_PART // X.shape[1])
            parts = (X[start : start + count].toarray() for start in range(0, X.shape[0], count))
        options = {name: getattr(self, name) for name in ("target_device", "engine", "fallback")}
        return np.concatenate([np.asarray(self.net_(part, property, **options), np.float64) for part in parts])


class NetClassifier(ClassifierMixin, NetEstimator):  # type: ignore[misc]
    """A net as a scikit-learn classifier. A net that ends in neither a softmax nor a sigmoid gets a softmax.

    The parameters are `net`, `hidden_layer_sizes` for the default net, and NetTrain's options.
    """

    def fit(self, X: Any, y: Any) -> NetClassifier:
        net, X = self._start(X, y)
        y = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=None, input_name="y")
        check_classification_targets(y)
        seen, port = np.unique(y), net.output_ports[0]
        if len(seen) < 2 and not net.classes:
            raise UnfitDataError(f"A classifier needs two classes or more, but y has one class, {seen.tolist()[0]!r}.")
        if not squashing(net.traced, port) and self.loss_function is None:
            parts = list(net) if isinstance(net, NetChain) and self.net is None else [net]
            net = NetChain([*parts, SoftmaxLayer()], input=net.input, output=net.decoder(port))
        elif not net.classes and squashing(net.traced, port) != "softmax":
            net = net.changed(output=ClassDecoder(seen))
        self._train(net, X, y)
        labels = self.net_.classes or []
        # scikit-learn's scorers take the classes to be sorted, whatever the order of a decoder's.
        self._order = sorted(range(len(labels)), key=labels.__getitem__)
        self.classes_ = seen if len(seen) == len(labels) else np.array(sorted(labels))
        return self

    def predict(self, X: Any) -> Array:
        decided = self.predict_proba(X).argmax(1)
        return self.classes_[decided]

    def predict_proba(self, X: Any) -> Array:
        """A row for each example, with the probabilities of `classes_`."""
        probabilities = self._evaluated(X, "Probabilities")[:, self._order]
        return probabilities / probabilities.sum(1, keepdims=True)


class NetRegressor(RegressorMixin, NetEstimator):  # type: ignore[misc]
    """A net as a scikit-learn regressor. A new net learns standardised targets, and predicts in their own units.

    The parameters are `net`, `hidden_layer_sizes` for the default net, and NetTrain's options.
    """

    def fit(self, X: Any, y: Any) -> NetRegressor:
        net, X = self._start(X, y)
        y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        port = net.output_ports[0]
        if not net.arrays and net.decoder(port) is None and y.ndim < 3:
            term = loss_terms(net, self.loss_function)[port]
            scales = [target_scale(net, port, term, column) for column in y.reshape(len(y), -1).T]
            decoder = StandardizedDecoder([scale.mean for scale in scales], [scale.std for scale in scales])
            net = net.changed(output=scales[0] if len(scales) == 1 else decoder)
        self._train(net, X, y)
        self._target_shape = y.shape[1:]
        return self

    def predict(self, X: Any) -> Array:
        predicted = self._evaluated(X, None)
        return predicted.reshape(len(predicted), *self._target_shape)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
