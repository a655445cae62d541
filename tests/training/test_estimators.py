import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_wine
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import netlink as nl

X, Y = load_wine(return_X_y=True)  # its columns range from 0.1 to 1,000
TEXTS, MOODS = ["good film", "a bad film", "so good!", "bad, bad plot"] * 8, ["up", "down"] * 16
SMALL = {"hidden_layer_sizes": 16, "max_training_rounds": 12, "learning_rate": 0.02, "working_precision": "Real64"}


@parametrize_with_checks([nl.NetClassifier(**SMALL), nl.NetRegressor(**SMALL)])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_the_default_classifier_needs_no_scaling():
    classifier = nl.NetClassifier().fit(X[::2], Y[::2])
    assert classifier.score(X[1::2], Y[1::2]) > 0.92
    assert classifier.net_(X[0]) == 0
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(classifier)).predict(X), classifier.predict(X))


def test_the_regressor_predicts_in_the_units_of_each_target():
    y = np.stack([1e6 + 1e4 * X[:, 0], 1e-3 * X[:, 6]], 1)
    regressor = nl.NetRegressor(max_training_rounds=40).fit(X[::2], y[::2])
    assert regressor.score(X[1::2], y[1::2]) > 0.8
    errors = regressor.predict(X) - y
    assert nl.NetMeasurements(regressor.net_, (X, y), "MeanSquare") == pytest.approx(np.mean(errors**2), rel=1e-4)


def test_grid_search_over_nets_in_joblib_workers():
    pipeline = make_pipeline(StandardScaler(), nl.NetClassifier(max_training_rounds=20))
    grid = {
        "netclassifier__net": [[8, nl.Ramp, 3], nl.NetChain([nl.LinearLayer(), nl.SoftmaxLayer()])],
        "netclassifier__learning_rate": [1e-7, 0.03],
    }
    search = GridSearchCV(pipeline, grid, cv=2, n_jobs=2, error_score="raise").fit(X, Y)
    assert search.best_params_["netclassifier__learning_rate"] == 0.03
    assert search.best_score_ > 0.9
    assert cross_val_score(search.best_estimator_, X, Y, cv=2).mean() == search.best_score_


@pytest.mark.parametrize(
    "net",
    [
        [nl.LinearLayer(), nl.LogisticSigmoid],
        [1, nl.LogisticSigmoid],
        nl.NetChain([2, nl.SoftmaxLayer()], output=nl.NetDecoder.classes(["up", "down"])),
        nl.NetChain([2], output=nl.NetDecoder.classes(["up", "down"])),
    ],
)
def test_probabilities_follow_the_sorted_classes(net):
    classifier = nl.NetClassifier(net, max_training_rounds=30, learning_rate=0.1)
    pipeline = make_pipeline(TfidfVectorizer(), classifier).fit(TEXTS, MOODS)
    assert pipeline.classes_.tolist() == ["down", "up"]
    assert pipeline.predict_proba(TEXTS[:2]).argmax(1).tolist() == [1, 0]


def test_raw_texts_and_tables_with_words():
    layers = [nl.EmbeddingLayer(4), nl.AggregationLayer("Mean", 0), nl.LinearLayer()]
    options = {"max_training_rounds": 20, "learning_rate": 0.05}
    classifier = nl.NetClassifier(nl.NetChain(layers, input=nl.NetEncoder.tokens()), **options)
    assert cross_val_score(classifier, TEXTS, MOODS, cv=2).tolist() == [1, 1]
    frame = pd.DataFrame({"colour": ["red", "blue"] * 16, "size": [1.5, np.nan, 0.2, 3.0] * 8})
    assert nl.NetClassifier(**options).fit(frame, MOODS).score(frame, MOODS) == 1


def test_scikit_learn_is_imported_only_for_the_estimators():
    code = "import sys, netlink; netlink.NetTrain; assert 'sklearn' not in sys.modules; sys.modules['sklearn'] = None"
    result = subprocess.run([sys.executable, "-c", f"{code}; netlink.NetClassifier"], capture_output=True, text=True)
    assert "need scikit-learn" in result.stderr
