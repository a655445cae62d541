import tracemalloc
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import netlink as nl
from netlink.devices import Placement
from netlink.training.confusion import ConfusionMatrixPlot

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(300, 4))
LABELS = ["ant", "bee", "cat", "dog"]
INDICES = (X + RANDOM.normal(size=X.shape) + [1, 0, 0, -1]).argmax(1)
Y = np.array(LABELS)[INDICES]
SCORES = {"Precision": metrics.precision_score, "Recall": metrics.recall_score, "F1Score": metrics.f1_score}
CLASSIFIER = nl.SoftmaxLayer(input=4, output=nl.NetDecoder.classes(LABELS))


@pytest.fixture(autouse=True)
def several_parts(monkeypatch):
    monkeypatch.setitem(nl.NetMeasurements.__globals__, "_NUMBERS_PER_PART", 600)


def close(value):
    return pytest.approx(value, rel=1e-5)


def test_classes_agree_with_scikit_learn(engine):
    decided, probabilities = CLASSIFIER(X), CLASSIFIER(X, "Probabilities")
    entropy = metrics.log_loss(Y, probabilities)
    expected = {
        "Accuracy": metrics.accuracy_score(Y, decided),
        "ErrorRate": metrics.zero_one_loss(Y, decided),
        ("Accuracy", 2): metrics.top_k_accuracy_score(Y, probabilities, k=2),
        "MeanCrossEntropy": entropy,
        "Loss": entropy,
        "Perplexity": np.exp(entropy),
        "ConfusionMatrix": metrics.confusion_matrix(Y, decided),
        "AUC": dict(zip(LABELS, metrics.roc_auc_score(Y, probabilities, multi_class="ovr", average=None), strict=True)),
    }
    for name, score in SCORES.items():
        expected[name] = dict(zip(LABELS, score(Y, decided, average=None), strict=True))
    for average in ("macro", "micro", "weighted"):
        expected |= {(name, average): score(Y, decided, average=average) for name, score in SCORES.items()}
        expected["AreaUnderROCCurve", average] = metrics.roc_auc_score(
            Y, probabilities, multi_class="ovr", average=average
        )
    found = dict(zip(expected, nl.NetMeasurements(CLASSIFIER, (X, Y), list(expected)), strict=True))
    assert found == {name: close(value) for name, value in expected.items()}
    assert nl.NetMeasurements(CLASSIFIER, (X, Y), "F1", class_averaging="Macro") == found["F1Score", "macro"]


@pytest.mark.parametrize("targets", [INDICES, INDICES[:, None], np.eye(4)[INDICES], Y, pd.Series(INDICES + 1)])
def test_a_net_with_no_decoder_and_no_input_shape(targets):
    assert nl.NetMeasurements(nl.SoftmaxLayer(), (X, targets)) == np.mean(X.argmax(1) == INDICES)


def test_scores_with_no_softmax_have_an_accuracy_but_no_cross_entropy():
    net = nl.ElementwiseLayer("Tanh")
    assert nl.NetMeasurements(net, (X, INDICES)) == np.mean(X.argmax(1) == INDICES)
    with pytest.raises(nl.OptionError, match="needs probabilities"):
        nl.NetMeasurements(net, (X, INDICES), "Perplexity")


def test_classes_that_do_not_occur():
    x, y = X - [0, 0, 50, 50], np.where(Y == "dog", "ant", Y)  # cats are never decided on, and dogs never seen at all
    found = nl.NetMeasurements(CLASSIFIER, (x, y), [("Precision", "Macro"), "AUC", "ConfusionMatrix"])
    assert found[0] == close(metrics.precision_score(y, CLASSIFIER(x), average="macro", zero_division=0))
    assert np.isnan(found[1]["dog"])
    assert found[2].shape == (4, 4)


@pytest.mark.parametrize("kind", [int, float, bool])
@pytest.mark.parametrize("shape", [(-1,), (-1, 1)])
def test_one_probability_with_ties(kind, shape):
    x, y = X[:, :1].round(), (INDICES == 0).astype(kind)
    p = 1 / (1 + np.exp(-x[:, 0]))
    names = ["Accuracy", *SCORES, "AUC", "MeanCrossEntropy"]
    scores = [score(y, p > 0.5) for score in (metrics.accuracy_score, *SCORES.values())]
    expected = [*scores, metrics.roc_auc_score(y, p), metrics.log_loss(y, p)]
    assert nl.NetMeasurements(nl.LogisticSigmoid, (x, y.reshape(shape)), names) == close(expected)


def test_a_sure_mistake_costs_what_the_loss_says():
    names = ["MeanCrossEntropy", "Loss"]
    assert nl.NetMeasurements(nl.LogisticSigmoid, ([[200.0]], [0]), names) == close([200, 200])
    assert nl.NetMeasurements(CLASSIFIER, ([[900, 0, 0, 0]], ["bee"]), [*names, "Perplexity"]) == [900, 900, np.inf]


def test_several_labels_at_once():
    y = (X + RANDOM.normal(size=X.shape) > 0).astype(int)
    names = ["Accuracy", ("F1", "Macro"), ("F1", "Micro"), ("AUC", "Weighted")]
    assert nl.NetMeasurements(nl.LogisticSigmoid, (X, y), names) == close(
        [
            metrics.accuracy_score(y, X > 0),
            metrics.f1_score(y, X > 0, average="macro"),
            metrics.f1_score(y, X > 0, average="micro"),
            metrics.roc_auc_score(y, X, average="weighted"),
        ]
    )


def regression_scores(y, predicted):
    square = metrics.mean_squared_error(y, predicted)
    return close([square, square**0.5, metrics.mean_absolute_error(y, predicted), metrics.r2_score(y, predicted)])


NUMBERS = ["MeanSquare", "StandardDeviation", "MeanDeviation", "RSquared"]


def test_regression_is_in_the_units_of_the_target(engine):
    net = nl.ElementwiseLayer("Tanh", input=1, output=nl.NetDecoder.scalar(mean=1e9, std=50))
    y = 1e9 + 40 * X[:, 0] + 9 * X[:, 1]
    assert nl.NetMeasurements(net, (X[:, :1], y), NUMBERS) == regression_scores(y, net(X[:, :1]))
    y = X * [1, 2, 0, 0.5] + [0, 0, 0.25, 0]
    assert nl.NetMeasurements(nl.Tanh, (X, y), NUMBERS) == regression_scores(y, np.tanh(X))


def test_padding_never_counts(engine):
    cuts = np.cumsum(np.arange(1, 24))
    data = (np.split(X, cuts), [list(part) for part in np.split(Y, cuts)])
    net = nl.NetMapOperator(nl.SoftmaxLayer(), input=("Varying", 4), output=nl.NetDecoder.classes(LABELS))
    names = ["Accuracy", ("Accuracy", 2), "Perplexity", "Recall", "AUC", "ConfusionMatrix"]
    assert nl.NetMeasurements(net, data, names) == list(map(close, nl.NetMeasurements(CLASSIFIER, (X, Y), names)))
    assert nl.NetMeasurements(nl.Tanh, (data[0], data[0]), NUMBERS) == regression_scores(X, np.tanh(X))
    with pytest.raises(nl.DataError, match=r"xample 0"):
        nl.NetMeasurements(net, ([X[:3], X[:2]], [list(Y[:2]), list(Y[:2])]))


def heads():
    ports = {"kind": nl.SoftmaxLayer(), "again": nl.SoftmaxLayer(), "size": nl.Tanh}
    layers = {f"to {port}": layer for port, layer in ports.items()}
    edges = [("body", f"to {port}", nl.NetPort(port)) for port in ports]
    return nl.NetInitialize(nl.NetGraph({"body": 4, **layers}, edges, input=4))


def test_several_outputs():
    net, targets = heads(), {"kind": INDICES, "again": 3 - INDICES, "size": X}
    outputs = net(X)
    accuracy = {port: np.mean(outputs[port].argmax(1) == targets[port]) for port in ("kind", "again")}
    found = nl.NetMeasurements(net, (X, targets), ["Accuracy", "R2", {"Measurement": "Accuracy", "Port": "again"}])
    assert found == [accuracy, close(metrics.r2_score(X, outputs["size"])), accuracy["again"]]
    for data, port in [((X, targets), "kind"), ((X, INDICES), "kind"), ({"Input": X, "kind": INDICES}, None)]:
        assert nl.NetMeasurements(net, data, port=port) == accuracy["kind"]


def test_a_net_with_its_loss_inside(engine):
    net = nl.NetGraph(
        {"softmax": nl.SoftmaxLayer(), "loss": nl.CrossEntropyLossLayer("Index")},
        [(nl.NetPort("Input"), "softmax"), (["softmax", nl.NetPort("Target")], "loss")],
        input={"Input": 4, "Target": nl.NetEncoder.classes(LABELS)},
    )
    names = ["Accuracy", "Recall", "Perplexity", "Loss"]
    expected = nl.NetMeasurements(CLASSIFIER, (X, Y), names)
    assert nl.NetMeasurements(net, {"Input": X, "Target": Y}, names) == list(map(close, expected))


def test_a_table():
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "price": 5000 + 300 * X[:, 0] + 50 * X[:, 2]})
    trained = nl.NetTrain(nl.LinearLayer(), frame[:200], target="price", max_training_rounds=5, progress=False)
    expected = regression_scores(frame.price[200:], trained(frame[200:]))
    assert nl.NetMeasurements(trained, frame[200:], NUMBERS, target="price") == expected
    assert nl.NetMeasurements(trained, frame[200:], NUMBERS) == expected


def test_a_list_takes_one_pass(monkeypatch):
    seen, evaluate = [], Placement.evaluate
    monkeypatch.setattr(Placement, "evaluate", lambda *given: seen.append(len(given[2]["Input"])) or evaluate(*given))
    nl.NetMeasurements(CLASSIFIER, (X[:256], Y[:256]), ["Accuracy", "Loss", "Perplexity", "AUC"])
    assert sum(seen) == 256


def test_many_classes_take_little_memory(monkeypatch):
    monkeypatch.setitem(nl.NetMeasurements.__globals__, "_NUMBERS_PER_PART", 1 << 18)
    net = nl.NetInitialize(nl.NetChain([5000, nl.SoftmaxLayer()], input=4, output=nl.NetDecoder.classes(range(5000))))
    x = np.tile(X, (10, 1))
    y = net(x)
    tracemalloc.start()
    found = nl.NetMeasurements(net, (x, y), [("Accuracy", 5), ("F1", "Macro"), "Perplexity"])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found[:2] == [1, 1]
    assert peak < 3000 * 5000 * 4 / 4


@pytest.mark.parametrize(
    ("net", "targets", "name", "message"),
    [
        (CLASSIFIER, Y, "Acuracy", "Did you mean 'Accuracy'"),
        (CLASSIFIER, Y, "RSquared", "classes, not amounts"),
        (CLASSIFIER, Y, ("Accuracy", 0), "whole number"),
        (CLASSIFIER, Y, ("Perplexity", 2), "no setting"),
        (CLASSIFIER, Y, {"Measurement": "Accuracy", "Port": "out"}, "no output 'out'"),
        (nl.Tanh, X, "Accuracy", "amounts, not classes"),
        (nl.LogisticSigmoid, X > 0, "ConfusionMatrix", "several labels"),
        (nl.LinearLayer(4), X, "MeanSquare", "not initialized"),
    ],
)
def test_what_cannot_be_measured_is_refused(net, targets, name, message):
    with pytest.raises(nl.OptionError, match=message):
        nl.NetMeasurements(net, (X, targets), name)


def test_measurements_in_training_survive_a_checkpoint(tmp_path):
    names = ["F1", ("Accuracy", 2), ("Recall", "PerClass"), "ConfusionMatrix", "ConfusionMatrixPlot"]
    net = nl.NetChain([4, nl.SoftmaxLayer()])
    options = {"measurements": names, "checkpoint": tmp_path, "progress": False}
    first = nl.NetTrain(net, (X, Y), max_training_rounds=1, **options)
    kept = nl.NetTrain(net, (X, Y), max_training_rounds=2, **options).training.measurements
    assert kept["F1"][0] == close(metrics.f1_score(Y, first(X), average="macro"))
    assert kept["Recall", "PerClass"][0] == nl.NetMeasurements(first, (X, Y), "Recall")
    np.testing.assert_array_equal(kept["ConfusionMatrixPlot"][0].matrix, metrics.confusion_matrix(Y, first(X)))
    assert len(kept["ConfusionMatrix"]) == 2


def test_training_refuses_a_measurement_before_it_starts(monkeypatch):
    monkeypatch.setattr(Placement, "evaluate", None)
    with pytest.raises(nl.OptionError, match="amounts, not classes"):
        nl.NetTrain(nl.LinearLayer(), (X, X), measurements="Accuracy")
    with pytest.raises(nl.OptionError, match="'Port': 'kind'"):
        nl.NetTrain(heads(), (X, {"kind": Y, "again": Y, "size": X}), stopping_criterion="Accuracy")


def test_labels_stay_text_in_the_picture(tmp_path):
    labels = ["<script>x</script>", 'a&b "c"', "bell\x07\x1b[0m", "\ud800"]
    net = nl.SoftmaxLayer(output=nl.NetDecoder.classes(labels))
    plot = nl.NetMeasurements(net, (X, [labels[index] for index in INDICES]), "ConfusionMatrixPlot")
    plot.save(tmp_path / "matrix.svg")
    elements = list(ElementTree.parse(tmp_path / "matrix.svg").iter())
    assert {each.tag.partition("}")[2] for each in elements} == {"svg", "rect", "text", "g", "title"}
    assert {*labels[:2], repr(labels[2]), str(plot.matrix[0, 0])} <= {each.text for each in elements}
    assert "\x1b" not in str(plot)


def test_the_picture_of_many_classes_shows_the_mistaken_ones():
    matrix = np.eye(500, dtype=int)
    matrix[400, 499] = 7
    text = str(ConfusionMatrixPlot(tuple(range(500)), matrix))
    assert "30 of 500 classes" in text
    assert text.splitlines()[-2].split()[::30] == ["400", "7"]
