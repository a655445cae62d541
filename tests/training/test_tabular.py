from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import netlink as nl

SAMPLE = Path(__file__).parent / "samples" / "table-1.netlink"


def pets(count=120, seed=0):
    """Sorted by kind, with an identifier that gives the kind away."""
    random = np.random.default_rng(seed)
    kind = np.sort(random.integers(3, size=count))
    length = (30 + 20 * kind + random.normal(0, 2, count)).round(1)
    coat = random.choice(["long", "short"], count)
    return pd.DataFrame(
        {
            "id": np.arange(count),
            "kind": np.array(["cat", "dog", "pony"])[kind],
            "length": length,
            "coat": coat,
            "mass": 50_000 + 100 * length + 900 * (coat == "long"),
        }
    )


def classifier():
    return nl.NetChain([16, nl.Ramp, nl.LinearLayer(), nl.SoftmaxLayer()])


def train(net, data, rounds=15, **options):
    return nl.NetTrain(net, data, **{"max_training_rounds": rounds, "progress": False, **options})


def test_a_table_net_takes_rows_by_name_and_survives_saving(engine, tmp_path):
    train(classifier(), pets(), target="Kind").save(tmp_path / "pets.netlink")
    net, test = nl.load(tmp_path / "pets.netlink"), pets(seed=1)
    test.to_csv(tmp_path / "test.csv", index=False)
    for form in (test, test.iloc[:, ::-1], test.to_dict("records"), test.to_dict("list"), tmp_path / "test.csv"):
        assert list(net(form)) == list(test.kind)
        assert nl.NetMeasurements(net, form, "Accuracy") == 1
    assert net({"length": 70, "coat": "curly", "mass": 57_500}) == net([70, "long", 57_900]) == "pony"
    assert net.encoder("Input").treatments["id"].startswith("left out")


def test_a_saved_table_net_still_opens():
    net = nl.load(SAMPLE)
    assert net({"length": 50, "coat": "long", "kind": "dog"}) == pytest.approx(55_900, abs=20)
    assert net.encoder("Input").target == "mass"


@pytest.mark.parametrize("layers", [[1], [nl.LinearLayer()], [1, nl.Ramp]])
def test_a_numeric_target_comes_back_in_its_own_units(layers):
    net = nl.NetChain(layers, input=3) if len(layers) == 1 else nl.NetChain(layers)
    net = train(net, pets(), 60, target="mass", features=["length", "coat"], learning_rate=0.03)
    test = pets(seed=1)
    np.testing.assert_allclose(net(test), test.mass, atol=50)


def test_only_the_training_part_is_fitted():
    frame = pd.DataFrame({"x": 2.0 ** np.arange(10), "c": list("abcdefghij"), "y": 2.0 ** np.arange(10)})
    net = train(nl.LinearLayer(), frame, 1, target="y", features=["x", "c"], validation_set=0.3)
    number, category, _ = net.encoder("Input").columns
    kept = frame[frame.c.isin(category.categories)]
    assert len(kept) == 7
    assert (number.mean, number.std) == pytest.approx((kept.x.mean(), kept.x.std(ddof=0)))
    assert net.decoder("Output").mean == pytest.approx(kept.y.mean())


def test_a_vocabulary_comes_from_the_training_part_of_a_text_column():
    frame = pd.DataFrame({"text": [f"word{'x' * n} {'good' if n % 2 else 'bad'}" for n in range(20)], "y": [0, 1] * 10})
    net = nl.NetChain(
        [nl.EmbeddingLayer(4), nl.SequenceLastLayer(), 2, nl.SoftmaxLayer()], input=nl.NetEncoder.tokens()
    )
    net = train(net, frame, 1, target="y", validation_set=0.5)
    assert len(net.encoder("Input").symbols) <= 12
    assert {"good", "bad"} <= set(net.encoder("Input").symbols)


def test_a_messy_file_gives_the_same_net_as_the_frame(tmp_path):
    frame = pets()
    text = frame.rename(columns=str.upper).to_csv(sep=";", decimal=",", index=False, lineterminator="\r\n")
    (tmp_path / "pets.csv").write_bytes(f"\ufeffOur pets;;;;\r\n\r\n{text};;;;\r\n".encode())
    one, other = (train(classifier(), data, 2, target="kind") for data in (frame, tmp_path / "pets.csv"))
    np.testing.assert_array_equal(one(frame, "Probabilities"), other(frame, "Probabilities"))


def test_treatments_and_dropped_rows_are_shown_unless_silenced(capfd):
    frame = pets().assign(kind=lambda f: (f.kind == "cat").astype(int).where(f.id > 2))
    net = train(classifier(), frame, 1, target="kind")
    assert capfd.readouterr() == ("", "")
    assert (net.encoder("Input").dropped_rows, repr(net.classes)) == (3, "[0, 1]")
    train(classifier(), frame, 1, target="kind", progress=True)
    shown = capfd.readouterr().err
    assert all(text in shown for text in ("dropped 3 rows", "2 categories (long, short)", "left out", "standardised"))


def test_validation_and_further_training_keep_the_first_fit():
    first = train(classifier(), pets(), 2, target="kind", validation_set=pets(seed=1).iloc[:, ::-1])
    assert len(first.training.validation_losses) == 2
    other = pets(seed=2)
    second = train(first, other, 1, validation_set=(other, other.kind))
    assert second.encoder("Input").columns == first.encoder("Input").columns


def test_a_frame_of_inputs_is_matched_by_name_too():
    frame = pets().sample(frac=1, random_state=0)
    net = train(classifier(), (frame[["length", "coat"]], frame.kind), validation_set=0.2)
    assert list(net(frame[["coat", "length"]])) == list(frame.kind)


def test_a_declared_table_encoder_is_fitted_and_a_checkpoint_resumes(tmp_path):
    net = nl.NetChain([3, nl.SoftmaxLayer()], input=nl.NetEncoder.table(["Length"]))
    train(net, pets(), 1, target="kind", checkpoint=tmp_path)
    resumed = train(net, pets(), 3, target="kind", checkpoint=tmp_path)
    assert resumed.encoder("Input").slots == ["length"]
    np.testing.assert_equal(resumed.arrays, train(net, pets(), 3, target="kind").arrays)


def test_text_and_numbers_go_to_ports_of_their_own():
    layers = {"words": [nl.EmbeddingLayer(2), nl.SequenceLastLayer()], "join": nl.CatenateLayer(), "out": 1}
    edges = [(nl.NetPort("Text"), "words", "join"), (nl.NetPort("Facts"), "join", "out")]
    net = nl.NetGraph(layers, edges, input={"Text": nl.NetEncoder.tokens()})
    net = train(net, pets(), 60, target="mass", features={"Text": "coat", "Facts": ["length"]}, learning_rate=0.03)
    assert net({"Text": "long", "Facts": {"length": 50}}) == pytest.approx(55_900, abs=50)


def test_a_column_for_each_output():
    layers = {"body": [16, nl.Ramp], "kind": [3, nl.SoftmaxLayer()], "mass": 1}
    net = nl.NetGraph(layers, [("body", "kind", nl.NetPort("Kind")), ("body", "mass", nl.NetPort("Mass"))])
    net = train(net, pets(), 40, target={"Mass": "mass", "Kind": "kind"})
    assert net({"length": 50, "coat": "long"}) == {"Kind": "dog", "Mass": pytest.approx(55_900, abs=200)}


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (pets(), {}, "say which column"),
        (pets(), {"features": "coat"}, "say which column"),
        (pets(), {"target": "knd"}, "Did you mean 'kind'"),
        (pets(), {"target": "kind", "features": ["lenth"]}, "Did you mean 'length'"),
        (pets(), {"target": "kind", "features": ["Kind", "coat"]}, "is the target"),
        (pets(), {"target": "kind", "features": []}, "features must be"),
        (pets(), {"target": ["kind", "coat"]}, "one column for each output"),
        (pets(), {"target": "length"}, "not a class"),
        (pets().assign(kind=None), {"target": "kind"}, "No row .* 'kind'"),
        (pets(), {"target": "kind", "validation_set": pets().drop(columns="coat")}, "'coat' in the validation_set"),
        ("nowhere.csv", {"target": "kind"}, "no such file or folder"),
        (([[1], [2]], [0, 1]), {"target": "kind"}, "columns of a table, but the data is a tuple"),
        (([[1], [2]], [0, 1]), {"features": "kind"}, "columns of a table"),
        ([([1], 0), ([2], 1)], {"target": "kind"}, "A table is a data frame"),
        (lambda size: None, {"target": "kind", "round_length": 5}, "for a table"),
    ],
)
def test_mistakes_are_named(data, options, message):
    with pytest.raises(nl.NetlinkError, match=message):
        train(classifier(), data, **options)


def test_a_declared_input_that_the_table_does_not_fit():
    with pytest.raises(nl.ShapeError, match=r"(?s)takes a vector of 9 numbers.*encoded as 4 numbers"):
        train(nl.NetChain([3, nl.SoftmaxLayer()], input=9), pets(), target="kind")


@pytest.mark.parametrize(
    ("name", "species", "mass"), [("penguins", "species", "body_mass_g"), ("penguins-raw", "species", "body mass (g)")]
)
def test_penguins_with_default_options(shared, name, species, mass):
    frame = pd.read_csv(shared / "data" / "penguins" / f"{name}.csv").rename(columns=str.lower)
    test = frame.sample(frac=0.25, random_state=0).dropna(subset=mass)
    known = frame.drop(test.index)
    assert nl.NetMeasurements(nl.NetTrain(classifier(), known, target=species, progress=False), test) >= 0.97
    net = nl.NetTrain(nl.NetChain([32, nl.Ramp, 1]), known, target=mass, progress=False)
    assert 1 - np.mean((net(test) - test[mass]) ** 2) / test[mass].var(ddof=0) > 0.8


def numbers():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)), columns=["c", "a", "b"])
    return frame * 100, 900 + 300 * frame.a + frame.b


PLAIN_INPUTS = pytest.mark.parametrize(
    "declared",
    [3, nl.NetEncoder.standardized(), nl.NetEncoder.standardized([1, 2, 3], [90, 100, 110])],
    ids=["size", "standardized", "given units"],
)


@PLAIN_INPUTS
def test_a_net_of_plain_numbers_finds_a_frames_columns_by_name(declared, tmp_path):
    (frame, y), net = numbers(), nl.NetChain([4, nl.Tanh, 1], input=declared)
    turned = frame[["b", "c", "a"]]
    by_position = train(net, (frame.to_numpy(), y), 3, validation_set=(frame.to_numpy(), y))
    trained = train(net, (frame, y), 3, validation_set=(turned, y))
    np.testing.assert_allclose(trained.training.validation_losses, by_position.training.validation_losses, rtol=1e-5)
    trained.save(tmp_path / "net.netlink")
    loaded, expected = nl.load(tmp_path / "net.netlink"), by_position(frame.to_numpy())
    rows = [turned.iloc[0], *frame.to_numpy()[1:]]
    for form in (
        frame,
        turned,
        turned.rename(columns=str.upper).assign(note="x"),
        pd.DataFrame(frame.to_numpy()),
        rows,
    ):
        np.testing.assert_allclose(loaded(form), expected, rtol=1e-5)
    assert loaded(turned.iloc[7]) == pytest.approx(expected[7], rel=1e-5)
    with pytest.raises(nl.DataError, match="no column 'a'"):
        loaded(frame.rename(columns={"a": "z"}))


@PLAIN_INPUTS
def test_a_frame_resumes_the_run_of_its_array(declared, tmp_path):
    (frame, y), net = numbers(), nl.NetChain([4, nl.Tanh, 1], input=declared)
    first = train(net, (frame.to_numpy(), y), 2, checkpoint=tmp_path).training
    assert train(net, (frame, y), 3, checkpoint=tmp_path).training.round_losses[:2] == first.round_losses
    with pytest.raises(nl.OptionError, match="differs in data"):
        train(net, (frame[["b", "c", "a"]], y), 4, checkpoint=tmp_path)
