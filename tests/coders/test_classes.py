import numpy as np
import pandas as pd
import pytest
from scipy.stats import entropy

import netlink as nl
from netlink.coders.labels import sorted_classes

ANIMALS = nl.NetDecoder.classes(["cat", "dog", "eel"])


def whole(column):
    return column.take(np.arange(len(column))).tolist()


@pytest.mark.parametrize(
    "container",
    [
        list,
        tuple,
        np.array,
        pd.Categorical,
        lambda labels: pd.Series(labels, index=[7, 0, 3]),
        lambda labels: pd.Series(labels, dtype=pd.CategoricalDtype(["eel", "unused", "dog", "cat"])),
        lambda labels: pd.Series(labels, dtype="string"),
    ],
)
def test_labels_come_in_any_container(container):
    labels = container(["eel", "cat", "eel"])
    column = ANIMALS.column(labels, "the targets")
    assert (whole(column), column.dtype) == ([2, 0, 2], np.int32)
    assert sorted_classes(labels, "the targets") == ["cat", "eel"]


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        ([True, False], [False, True]),
        ([True, 1, 0, 2], [0, 1, 2]),
        ([1.0, 2], [1, 2]),
        (["a", 3, np.int64(1)], [1, 3, "a"]),
        (pd.Series([2, 1], dtype="Int64"), [1, 2]),
    ],
)
def test_classes_have_plain_types(labels, classes):
    assert repr(sorted_classes(labels, "the targets")) == repr(classes)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["a", None], "Example 1 .* missing"),
        (np.array([1, 2, np.nan]), "Example 2 .* missing"),
        (pd.Series([1, None], dtype="Int64"), "Example 1 .* missing"),
        (pd.Series(["a", None], dtype="string"), "Example 1 .* missing"),
        (pd.Categorical(["a", None]), "Example 1 .* missing"),
        (np.ma.array([1, 2], mask=[0, 1]), "Example 1 .* missing"),
        ([["a"], ["a", "b"], ["b", None]], "Example 2 .* missing"),
        ([["a"], []], "Example 1 .* empty"),
        ([1, "1"], "Both 1 and '1'"),
        ([1, 0.5], "Example 1 .* 0.5.*regression"),
        (["a", {"b": 1}], "not a class"),
        (np.array(["2020-01-01"], "datetime64[ns]"), "not a class"),
    ],
)
def test_what_is_no_label_is_named(labels, message):
    with pytest.raises(nl.DataError, match=message):
        sorted_classes(labels, "the targets")


def test_an_unknown_label_is_named():
    with pytest.raises(nl.DataError, match=r"Example 1 .* unknown class 'cow'"):
        ANIMALS.column(["cat", "cow"], "the targets")


def test_one_hot_targets_are_never_taken_for_indices():
    column = ANIMALS.column(np.eye(3, dtype=np.int32), "the targets", (3,))
    assert (whole(column), column.dtype) == (np.eye(3).tolist(), np.float32)
    frame = pd.get_dummies(["eel", "cat", "dog"])[["eel", "dog", "cat"]]
    assert np.argmax(whole(ANIMALS.column(frame, "the targets", (3,))), 1).tolist() == [2, 0, 1]
    with pytest.raises(nl.DataError, match=r"Example 1 .* add up to 1"):
        ANIMALS.column([[1, 0, 0], [1, 1, 0]], "the targets", (3,))


def test_the_output_shape_tells_label_sequences_from_one_hot_rows():
    decoder, rows = nl.NetDecoder.classes([0, 1]), [[0, 1], [1, 0]]
    assert decoder.column(rows, "the targets", (2,)).dtype == np.float32
    sequences = decoder.column(rows, "the targets", ("Varying", 2))
    assert (sequences.dtype, sequences.shape) == (np.int32, ("Varying",))
    ragged = decoder.column([rows, rows[:1]], "the targets", ("Varying", 2))
    assert (ragged.dtype, ragged.shape) == (np.float32, ("Varying", 2))


def test_properties():
    rows = np.array([[0.3, 0.65, 0.05], [0.5, 0.0, 0.5]])
    assert ANIMALS(rows).tolist() == ["dog", "cat"]
    assert ANIMALS(rows, "TopProbabilities") == [[("dog", 0.65), ("cat", 0.3)], [("cat", 0.5), ("eel", 0.5)]]
    assert ANIMALS(rows, ("TopDecisions", 1)) == [["dog"], ["cat"]]
    assert ANIMALS(rows[0], ("TopDecisions", 9)) == ["dog", "cat", "eel"]
    np.testing.assert_allclose(ANIMALS(rows, "Entropy"), entropy(rows, axis=1))
    np.testing.assert_array_equal(ANIMALS(rows[0], "Probabilities"), rows[0])
    assert nl.NetDecoder.boolean()([0.25], "Probabilities").tolist() == [0.75, 0.25]
    assert nl.NetDecoder.boolean()([0.25], "Raw").tolist() == [0.25]
    assert nl.NetDecoder.boolean()(0.25) is False
    assert nl.NetDecoder.classes([-1, 2**63 + 1])([0, 1]) == 2**63 + 1


@pytest.mark.parametrize("property", ["Entropi", ("Entropy", 2), ("TopDecisions", 0), 3])
def test_a_wrong_property_is_refused(property):
    with pytest.raises(nl.OptionError):
        ANIMALS([1, 0, 0], property)


def test_nan_is_never_a_class_and_scores_are_never_probabilities():
    for decoder, row in [(ANIMALS, [0.1, np.nan, 0.2]), (nl.NetDecoder.boolean(), [np.nan])]:
        with pytest.raises(nl.DataError, match="NaN"):
            decoder(row)
        assert np.isnan(decoder(row, "Raw")).any()
    with pytest.raises(nl.DataError, match="infinite value for example 1"):
        ANIMALS([[0, -np.inf, 1], [np.inf, np.inf, 0]])
    with pytest.raises(nl.DataError, match="infinite value for example 1"):
        ANIMALS([[0, -np.inf, 1], [-np.inf, -np.inf, -np.inf]])
    assert ANIMALS([-3, 1, 7]) == "eel"
    with pytest.raises(nl.OptionError, match="SoftmaxLayer"):
        ANIMALS([-3, 1, 7], "Probabilities")


def test_class_encoder():
    encoder = nl.NetEncoder.classes(["x", "y"])
    assert (encoder("y"), encoder(["y", "x"]).tolist(), encoder.count) == (1, [1, 0], 2)
    with pytest.raises(nl.DataError, match="unknown class 'z'"):
        encoder("z")
    fitted = nl.NetEncoder.classes(form="UnitVector").fitted(["y", "x"])
    assert fitted(["y", "z"]).tolist() == [[0, 1], [0, 0]]
    sequences = nl.NetEncoder.classes(["x", "y"], dimensions="Varying")
    assert sequences(["y", "x"]).tolist() == [1, 0]
    assert [each.tolist() for each in sequences([["y"], ["x", "y"]])] == [[1], [0, 1]]


def test_boolean_scalar_and_standardized_encoders():
    assert nl.NetEncoder.boolean()([True, 0]).tolist() == [[1], [0]]
    with pytest.raises(nl.DataError, match="'False'"):
        nl.NetEncoder.boolean()("False")
    assert nl.NetEncoder.scalar(mean=1e9, std=2)([1e9 + 1, 1e9]).tolist() == [[0.5], [0]]
    encoder = nl.NetEncoder.standardized().fitted([[0.1, 1e9], [0.1, 1e9 + 4], [0.1, 1e9 + 2]])
    np.testing.assert_allclose(encoder([1.1, 1e9 + 4]), [1, 1.5**0.5], rtol=1e-6)


@pytest.mark.parametrize("form", ["Index", "UnitVector"])
@pytest.mark.parametrize("end", [nl.LogisticSigmoid, nl.SoftmaxLayer()])
def test_classes_to_truth_values(form, end):
    first = nl.EmbeddingLayer(4) if form == "Index" else 4
    net = nl.NetChain(
        [first, nl.LinearLayer(), end], input=nl.NetEncoder.classes(form=form), output=nl.NetDecoder.boolean()
    )
    data = (["red", "green", "blue"] * 8, [True, False, True] * 8)
    trained = nl.NetTrain(net, data, max_training_rounds=40, learning_rate=0.05, progress=False)
    assert trained("green") is False
    assert trained(["red", "blue"]).tolist() == [True, True]
    assert trained("red", "Probabilities").sum() == pytest.approx(1)
