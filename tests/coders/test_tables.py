import pickle

import numpy as np
import pandas as pd
import pytest

import netlink as nl
from netlink.coders.tables import TableEncoder

FRAME = pd.DataFrame(
    {"size": [1.0, 3, 1, 3], "name": list("wxyz"), "colour": ["red", "red", "blue", "red"], "y": [0, 1, 0, 1]}
)
ENCODER = TableEncoder(["size", "colour"], target="y").fitted(FRAME)
FIRST, THIRD = [0, 1, -1], [1, 0, -1]


@pytest.mark.parametrize(
    "row",
    [
        {"colour": "red", "size": 1},
        {" Colour": "RED ", "SIZE": "1", "other": [1, 2]},
        [1, "red"],
        (1, "w", "red"),
        (1, "w", "red", 0),
        FRAME.iloc[0],
        FRAME.iloc[0][::-1],
        next(FRAME.itertuples()),
        FRAME.to_numpy()[0],
    ],
)
def test_one_row_in_any_form(row):
    assert ENCODER(row).tolist() == FIRST


@pytest.mark.parametrize(
    "rows",
    [
        FRAME.iloc[[0, 2], ::-1],
        FRAME.iloc[[0, 2]].convert_dtypes(),
        FRAME.iloc[[0, 2]].astype({"colour": "category", "size": "float16"}),
        FRAME.iloc[[0, 2]].to_records(),
        FRAME.iloc[[0, 2]].to_numpy(),
        {"size": np.ones(2), "colour": ("red", "blue")},
        [{"size": 1, "colour": "red"}, {"Colour": "blue", "Size": 1.0}],
        [[1, "red"], FRAME.iloc[2]],
    ],
)
def test_a_batch_in_any_form(rows):
    assert ENCODER(rows).tolist() == [FIRST, THIRD]


def test_a_file_gives_a_result_for_each_row(tmp_path):
    (tmp_path / "new.csv").write_text("Colour;Size\nred;1,0\nNA;NA\nblue;1\n")
    assert ENCODER(tmp_path / "new.csv").tolist() == [FIRST, [0.25, 0.75, 0], THIRD]


@pytest.mark.parametrize("unknown", ["green", None, np.nan, pd.NA, "", 7])
def test_an_unseen_category_and_a_gap_are_the_mean_of_training(unknown):
    assert ENCODER({"size": None, "colour": unknown}).tolist() == [0.25, 0.75, 0]


def test_gaps_that_training_had_are_marked():
    encoder = TableEncoder().fitted({"a": [1, None, 3, None], "b": ["x", None, "y", "x"]})
    assert encoder.slots == ["a", "a is missing", "b is x", "b is y", "b is missing"]
    assert encoder([{"a": None, "b": None}, {"a": 3, "b": "y"}]).tolist() == [[0, 1, 0, 0, 1], [1, 0, 0, 1, 0]]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"size": 1}, "no column 'colour'"),
        ([{"size": 1, "colour": "red"}, {"size": 1, "color": "red"}], "row 1 .* Did you mean 'color'"),
        ({"size": "big", "colour": "red"}, "'big' in the column 'size'"),
        ({"size": np.inf, "colour": "red"}, "inf in the column 'size'"),
        ([1], "has 1 values, but the net needs 2: size, colour"),
        ({"size": [1, 2], "colour": ["red"]}, "differ in length"),
        ({"size": [1, 2], "colour": "red"}, "one value a row"),
        (FRAME[:0], "no rows"),
        ([], "no rows"),
        ("nowhere.csv", "cannot be read"),
    ],
)
def test_bad_rows_are_named(value, message):
    with pytest.raises(nl.DataError, match=message):
        ENCODER(value)


def test_one_feature():
    encoder = TableEncoder().fitted({"x": [1, 3], "same": [0, 0]})
    assert encoder(3).tolist() == encoder([3]).tolist() == encoder(pd.Series({"x": 3})).tolist() == [1]
    assert encoder([1, 3]).tolist() == encoder(pd.Series([1, 3], [5, 4])).tolist() == [[-1], [1]]


def test_each_column_gets_the_treatment_that_suits_it():
    random, count = np.random.default_rng(0), 200
    columns = {
        "Unnamed: 0": (np.arange(count), "left out"),
        "n": (random.permutation(count) + 1, "left out: it numbers the rows"),
        "CustomerId": (random.integers(10**6, size=count), "left out: it looks like an identifier"),
        "code": ([f"A{n // 2}" for n in range(count)], "left out: it looks like an identifier"),
        "remark": ([f"seen on day {n} by the gate" for n in range(count)], "left out: it is free text"),
        "seen": (pd.date_range("2020-01-01", periods=count), "left out: it holds dates"),
        "born": ([f"{n % 28 + 1}/3/2020" for n in range(count)], "left out: it holds dates"),
        "Date sold": (np.arange(count) % 9 + 45_000, "left out: it holds dates"),
        "same": (["a"] * count, "left out: it has one value"),
        "void": ([None] * count, "left out: it is empty"),
        "vectors": ([[n, 1] for n in range(count)], "left out"),
        "year": (np.arange(count) + 1800, "number"),
        "price": (random.permutation(10**5)[:count], "number"),
        "paid": (random.random(count), "number"),
        "body mass index": (random.integers(15, 45, count), "number"),
        "share": ([f"{n % 50}%" for n in range(count)], "number, standardised (mean 0.245"),
        "store_id": (np.arange(count) % 4, "4 categories"),
        "grade": (pd.Categorical(np.arange(count) % 3), "3 categories"),
        "children": (["1", "2", "3+", "1"] * 50, "3 categories"),
        "genotype": (["AA", "Aa", "aa", "AA"] * 50, "3 categories"),
        "sex": (["male", "Male ", "FEMALE", "male."] * 50, "2 categories"),
        "answer": (["I do not agree at all", "I agree with it fully"] * 100, "2 categories"),
        "member": (np.arange(count) % 2 == 0, "2 categories"),
    }
    frame = pd.DataFrame({name: values for name, (values, _) in columns.items()})
    encoder = TableEncoder().fitted(frame)
    for name, (_, treatment) in columns.items():
        assert encoder.treatments[name].startswith(treatment), name
        assert name in str(encoder)
    assert pickle.loads(pickle.dumps(encoder)) == encoder
    chosen = TableEncoder(["n", "seen", "code"]).fitted(frame)
    assert chosen.shape == (102,)
    np.testing.assert_allclose(chosen({"n": 1, "seen": "2020-01-01", "code": "A0"})[-1], -1.7234, atol=1e-4)
    with pytest.raises(nl.DataError, match="dates must be written as 2024-01-31"):
        TableEncoder("born").fitted(frame)
    with pytest.raises(nl.DataError, match=r"(?s)No column .* remark: left out: it is free text"):
        TableEncoder().fitted(frame[["remark"]])
    assert TableEncoder().fitted(frame[["n"]]).slots == ["n"]


def test_large_offsets_and_long_codes_keep_their_differences():
    encoder = TableEncoder(["t", "k"]).fitted({"t": [1.7e9, 1.7e9 + 2], "k": pd.Categorical([10**17, 10**17 + 1])})
    assert encoder({"t": 1.7e9 + 2, "k": 10**17 + 1}).tolist() == [0, 1, 1]
