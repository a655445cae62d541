import pickle
import unicodedata

import numpy as np
import pandas as pd
import pytest

import netlink as nl

Encoder, Decoder = nl.NetEncoder, nl.NetDecoder


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("Don't stop, 2day!!", ["don't", "stop", ",", "2day", "!", "!"]),
        ("\ufeffDon\u2019t\u00a0stop, 2day!!", ["don't", "stop", ",", "2day", "!", "!"]),
        ("Stra\u00dfe CAFE\u0301", ["strasse", "caf\u00e9"]),
        ("नमस्ते दुनिया", ["नमस्ते", "दुनिया"]),
        ("我爱NLP。", ["我", "爱", "nlp", "。"]),
        ("ok👍🏽👍", ["ok", "👍🏽", "👍"]),
        (" \r\n\t", []),
    ],
)
def test_tokens(text, tokens):
    assert Encoder.tokens().split(text) == tokens


def test_the_vocabulary_goes_by_frequency_whatever_the_order():
    texts = ["b a c", "c b", "c d"]
    assert Encoder.tokens().fitted(texts).vocabulary == ("c", "b", "a", "d")
    assert Encoder.tokens().fitted(texts[::-1]) == Encoder.tokens().fitted(pd.Series(texts, index=[5, 6, 7]))
    assert Encoder.tokens(min_count=2).fitted(texts).vocabulary == ("c", "b")
    assert Encoder.tokens(max_size=1).fitted(texts).count == 2
    assert Encoder.tokens(["z"]).fitted(texts).vocabulary == ("z",)
    assert Encoder.tokens().count is None


def test_unseen_tokens_and_empty_texts_get_the_last_index():
    encoded = Encoder.tokens(["Paris", "in"])(["", "in PARIS today", "", " ", ["in", "Paris"]])
    assert [each.tolist() for each in encoded] == [[2], [1, 0, 2], [2], [2], [1, 0]]
    assert [each.tolist() for each in Encoder.characters("ab")(["", "b😀\ud800a"])] == [[2], [1, 2, 2, 0]]


def test_options():
    assert Encoder.tokens(["a", "A"], ignore_case=False)("A a").tolist() == [1, 0]
    assert Encoder.tokens(pattern=r"(\w)\w*-\w+").split("a well-known x") == ["well-known"]
    assert Encoder.tokens(["a"], max_length=2)("a b a").tolist() == [0, 1]
    assert Encoder.characters("AB", ignore_case=True, target_length=3)(["b", "aBab"]).tolist() == [[1, 2, 2], [0, 1, 0]]
    with pytest.raises(nl.DataError, match=r"Example 1 .* unknown character 'c'"):
        Encoder.characters("ab", unknown="Error")(["ab", "acb"])


def test_an_accent_is_the_same_however_it_was_typed():
    composed, apart = "caf\u00e9", unicodedata.normalize("NFD", "caf\u00e9")
    encoder = Encoder.characters().fitted([apart])
    assert encoder(composed).tolist() == encoder(apart).tolist() == [1, 0, 2, 3]
    assert Encoder.characters(sorted(set(apart)))(apart).tolist() == [1, 0, 3, 2, 4]


def test_many_texts_keep_their_order():
    texts = ["a " * (number % 5) + "b" for number in range(9000)]
    assert [len(each) for each in Encoder.tokens(["a", "b"])(texts)] == [number % 5 + 1 for number in range(9000)]


@pytest.mark.parametrize("bad", [None, float("nan"), 3, b"a"])
def test_what_is_no_text_is_named(bad):
    for encoder in (Encoder.tokens(["a"]), Encoder.characters("a")):
        with pytest.raises(nl.DataError, match=r"Example 1 .* not text"):
            encoder(["a", bad])


@pytest.mark.parametrize(
    "make",
    [
        lambda: Encoder.tokens("abc"),
        lambda: Encoder.tokens(["a", "a"]),
        lambda: Encoder.tokens({"a": 1, "b": 0}),
        lambda: Encoder.tokens(pattern="("),
        lambda: Encoder.tokens()("a"),
        lambda: Encoder.characters(["ab"]),
        lambda: Encoder.characters({"a", "b"}),
        lambda: Decoder.characters(),
        lambda: Decoder.tokens(Encoder.tokens()),
    ],
)
def test_bad_options_are_refused(make):
    with pytest.raises(nl.OptionError):
        make()


def test_a_decoder_made_from_an_encoder_has_its_indices():
    encoder = Encoder.tokens(["no", "yes"])
    assert Decoder.tokens(encoder)(np.eye(3)[encoder("Yes maybe no")][None]) == ["yes <unknown> no"]
    assert Decoder.characters("ab").size == 2
    with pytest.raises(nl.DataError, match="unknown character 'c'"):
        Decoder.characters("ab").column(["ac"], "the targets")


def test_raw_text_to_a_saved_net(engine, tmp_path):
    texts = ["good film", "a bad film", "so good!", "bad, bad plot"] * 8
    layers = [nl.EmbeddingLayer(8), nl.LongShortTermMemoryLayer(8), nl.SequenceLastLayer(), 2, nl.SoftmaxLayer()]
    trained = nl.NetTrain(
        nl.NetChain(layers, input=Encoder.tokens()),
        (texts, ["up", "down"] * 16),
        validation_set=(["good sequel"], ["up"]),
        max_training_rounds=15,
        learning_rate=0.03,
        progress=False,
    )
    assert "sequel" not in trained.encoder("Input").vocabulary
    trained.save(tmp_path / "text.netlink")
    loaded = nl.load(tmp_path / "text.netlink")
    assert loaded(texts[:4]).tolist() == ["up", "down", "up", "down"]
    np.testing.assert_allclose(loaded("", "Probabilities"), trained(["never", "so good"], "Probabilities")[0], 1e-5)


def test_text_to_text(engine):
    layers = [nl.EmbeddingLayer(8), nl.NetMapOperator(nl.LinearLayer()), nl.SoftmaxLayer()]
    net = nl.NetChain(layers, input=Encoder.characters(), output=Decoder.characters("ABC"))
    words = ["a", "cab", "bc", "abca"]
    data = (words, [word.upper() for word in words])
    trained = nl.NetTrain(net, data, max_training_rounds=60, learning_rate=0.05, progress=False)
    assert (trained("bacc"), trained(["b", "ca"])) == ("BACC", ["B", "CA"])
    assert trained("ab", "Probabilities").shape == (2, 3)


@pytest.mark.parametrize(
    "coder",
    [
        Encoder.tokens(["a", "é"], pattern=r"\S+", max_length=9),
        Encoder.tokens(),
        Encoder.characters("a\ud800\n"),
        Encoder.classes([1, "a"], "UnitVector", dimensions="Varying"),
        Encoder.boolean(),
        Encoder.scalar(1, 2),
        Encoder.standardized([1, 2], [3, 4]),
        Decoder.boolean(),
        Decoder.classes([True, 2.5, "a"]),
        Decoder.characters("ab"),
        Decoder.tokens(Encoder.tokens(["a"])),
        Decoder.ctc(["a", 1], beam_size=3),
        Decoder.image("RGB"),
        Decoder.standardized([1], [2]),
    ],
    ids=lambda coder: type(coder).__name__,
)
def test_every_coder_is_saved_with_its_net(coder, tmp_path):
    net = nl.ElementwiseLayer("Ramp", **{"output" if hasattr(coder, "decode") else "input": coder})
    net.save(tmp_path / "net.netlink")
    for copy in (nl.load(tmp_path / "net.netlink"), pickle.loads(pickle.dumps(net))):
        (kept,) = (copy.input or copy.output).values()
        assert (kept, repr(kept), getattr(kept, "labels", None)) == (coder, repr(coder), getattr(coder, "labels", None))
