"""Reading MXNet's two files, sound and damaged. None of this starts an engine."""

import json
import os
import struct
import tracemalloc

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import netlink as nl
from netlink.formats import mxnet_arrays, mxnet_symbols
from netlink.formats.mxnet_arrays import array_file, read_arrays
from netlink.nets.imported import fitting
from tests.formats.mxnet_files import TYPE_CODES, Model, classifier, normal, params

# NETLINK_FUZZ=20000 tries that many fresh cases for each property.
FUZZ = int(os.environ.get("NETLINK_FUZZ", 0))
seeded = settings(
    max_examples=FUZZ or 150,
    derandomize=not FUZZ,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)


@pytest.fixture(autouse=True)
def no_engine(monkeypatch):
    monkeypatch.setattr(fitting, "ask", lambda *_: pytest.fail("an engine was asked"))


@pytest.fixture
def model(tmp_path):
    return classifier(tmp_path)


def test_loading_printing_cutting_and_saving_need_no_engine(model, tmp_path):
    net = nl.load(model.path)
    assert net.input_shapes == {"Input": (3, None, None)}
    assert all(name in str(net) for name in ("conv1", "relu1, conv2", "SoftmaxActivation", "293 numbers in 8 arrays"))
    net.take("pool").save(tmp_path / "part.netlink")
    assert nl.load(tmp_path / "part.netlink") == net.take("pool")

    vectors = Model(tmp_path, "vectors")
    vectors.linear("fc", vectors.data, 1, 2)
    vectors.load().save(tmp_path / "vectors.netlink")
    assert "Input" in str(again := nl.load(tmp_path / "vectors.netlink"))
    assert again.input_shapes == {"Input": (2,)}


@seeded
@given(
    st.dictionaries(
        st.text(max_size=8),
        st.sampled_from(list(TYPE_CODES)).flatmap(lambda dtype: arrays.arrays(dtype, arrays.array_shapes(max_side=3))),
        max_size=3,
    ),
    st.integers(0, 3),
)
def test_every_encoding_and_type_is_read_exactly(tmp_path, content, encoding):
    (tmp_path / "a").write_bytes(params(content, encoding))
    found = [(name, a.dtype, a.shape, a.tobytes()) for name, a in read_arrays(tmp_path / "a")]
    assert found == [(name, a.dtype, a.shape, a.tobytes()) for name, a in content.items()]


def test_what_is_written_is_read(tmp_path):
    (tmp_path / "a").write_bytes(array_file({"größe": normal(2, 3).T}))
    ((name, array),) = read_arrays(tmp_path / "a")
    assert (name, array.tolist()) == ("größe", normal(2, 3).T.tolist())


def test_the_oldest_real_array_file(shared):
    found = read_arrays(shared / "models/legacy-0.8/legacy_ndarray.v0")
    assert [(name, array.tolist()) for name, array in found] == [(None, list(range(128)))] * 6


def test_every_truncation_is_refused(model):
    for path in (model.params_path, model.path):
        content = path.read_bytes()
        for length in range(0, len(content), 7):
            path.write_bytes(content[:length])
            with pytest.raises(nl.FormatError, match=path.name):
                nl.load(model.path)
        path.write_bytes(content)


def loads_or_is_refused(path):
    try:
        net = nl.load(path)
    except nl.FormatError as error:
        assert path.parent.name in str(error)  # noqa: PT017
    else:
        assert str(net).startswith("ImportedNet")


@seeded
@given(st.lists(st.tuples(st.integers(0, 2000), st.binary(min_size=1, max_size=8)), min_size=1, max_size=3))
def test_damaged_arrays_load_or_are_refused(tmp_path, patches):
    model = classifier(tmp_path)
    content = bytearray(model.params_path.read_bytes())
    for start, patch in patches:
        content[start % len(content) : start % len(content) + len(patch)] = patch
    model.params_path.write_bytes(content)
    loads_or_is_refused(model.path)


WORDS = "RNN Reshape SliceChannel _split_v2 transpose SwapAxis _zeros Cast amp_multicast Embedding Concat null Pooling"
KEYS = "op name inputs attrs attr param shape axes dim1 num_group kernel num_outputs sections __shape__ target_shape"
TEXTS = st.sampled_from([*WORDS.split(), "data", "(0, -1)", "()", "(1, 'a')", "-1", "2", "None", "1e999", "{[]: 1}"])
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 30) | st.floats() | st.text(max_size=5) | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=3),
    max_leaves=5,
)


@seeded
@given(st.lists(st.tuples(st.integers(0, 999), st.sampled_from(KEYS.split()), TEXTS | JSON), min_size=1, max_size=4))
def test_damaged_graphs_load_or_are_refused(tmp_path, edits):
    model = classifier(tmp_path)
    content = json.loads(model.path.read_text())
    places = [content]
    for place in places:
        places += [p for p in (place.values() if isinstance(place, dict) else place) if isinstance(p, (dict, list))]
    for number, key, value in edits:
        place = places[number % len(places)]
        if isinstance(place, dict):
            place[key] = value
        else:
            place[: number % 2] = [value]
    model.path.write_text(json.dumps(content))
    loads_or_is_refused(model.path)


HEADER = struct.pack("<QQ", 0x112, 0)
ONE = HEADER + struct.pack("<Q", 1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (HEADER + struct.pack("<Q", 1 << 60), "claims .* arrays"),
        (ONE + struct.pack("<I", 1 << 30), "claims .* axes"),
        (ONE + struct.pack("<Iiiqqiii", 0xF993FAC9, 0, 2, 1 << 15, 1 << 15, 1, 0, 0), "truncated"),
        (ONE + struct.pack("<Iiiqqiii", 0xF993FAC9, 0, 2, -4, -4, 1, 0, 0), "shape"),
        (ONE + struct.pack("<Ii", 0xF993FAC9, 1), "sparse"),
        (ONE + struct.pack("<IQQ", 0, 1, 1 << 40), "claims .* bytes in a name"),
        (ONE + struct.pack("<IIiiifQ", 1, 1, 1, 0, 0, 0.5, 0), "without names"),
        (b"version 1 of a pointer, oid sha256:0", "git lfs pull"),
        (b"\x80\x04cos\nsystem\n" * 2, "not an MXNet array file"),
    ],
)
def test_claimed_lengths_allocate_nothing(model, content, message):
    model.params_path.write_bytes(content)
    nl.load  # noqa: B018 (imports are not to be counted)
    tracemalloc.start()
    try:
        with pytest.raises(nl.FormatError, match=message):
            nl.load(model.path)
        assert tracemalloc.get_traced_memory()[1] < 2 << 20
    finally:
        tracemalloc.stop()


def test_limits(model, monkeypatch):
    for module, limit in (
        (mxnet_arrays, "LARGEST_FILE"),
        (mxnet_symbols, "LARGEST_FILE"),
        (mxnet_symbols, "MOST_NODES"),
    ):
        with monkeypatch.context() as patch:
            patch.setattr(module, limit, 10)
            with pytest.raises(nl.FormatError, match="limit"):
                nl.load(model.path)
    model.nodes[1]["attrs"]["scalar"] = "(" * 500
    with pytest.raises(nl.FormatError, match="nested too deeply"):
        model.load()
    model.path.write_text("[" * 1_000_000)
    with pytest.raises(nl.FormatError, match="nested too deeply"):
        nl.load(model.path)


@pytest.mark.timeout(60)
def test_a_very_deep_graph_of_equal_names_loads(tmp_path):
    model = Model(tmp_path)
    x = model.data
    for _ in range(10_000):
        x = model.op("relu", "fwd", x)
    assert len(set(model.load().node_names)) == 10_000


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "message"),
    [
        ("Custom", [[0, 0]], {"op_type": "proposal"}, "would run code"),
        ("_Native", [[0, 0]], {"info": 140737488355328}, "would run code"),
        ("_cvimread", [], {"filename": "photo.png"}, "_cvimread.*does not import"),
        ("_sg_mkldnn_conv", [[0, 0]], {}, "quantizing or fusing"),
        ("Convolution", [[0, 0]], {}, "1 inputs, but needs 3"),
        ("Concat", [[0, 0]], {"num_args": 9}, "1 inputs, but needs 9"),
        ("SliceChannel", [[0, 0]], {"num_outputs": 10**9}, "100,000 outputs"),
        ("Reshape", [[0, 0]], {"shape": "(1, 'a')"}, "whole numbers"),
        ("relu", [[1, 0]], {}, "does not point"),
        ("relu", [[0, 5]], {}, "Output 5"),
        ("RNN", [[0, 0]] * 4, {"mode": "gru", "use_sequence_length": True}, "ignores on the CPU"),
    ],
)
def test_unsafe_nodes_are_refused(tmp_path, op, inputs, attrs, message):
    model = Model(tmp_path)
    model.op(op, "node", *inputs, **attrs)
    with pytest.raises(nl.FormatError, match=message):
        model.load()


def test_a_saved_net_cannot_bring_in_such_a_node(model, tmp_path):
    net = nl.load(model.path)
    net.symbol.settle(nodes=[node._replace(op="Custom") if node.name == "relu1" else node for node in net.symbol.nodes])
    net.save(tmp_path / "bad.netlink")
    with pytest.raises(nl.FormatError, match="would run code"):
        nl.load(tmp_path / "bad.netlink")


def test_epochs(model):
    model.params_path.unlink()
    with pytest.raises(nl.FormatError, match=r"needs a \.params file beside it, such as model-0000\.params"):
        nl.load(model.path)
    model.write(epoch=7)
    model.path.with_name("model-large-0001.params").write_bytes(b"another model's")
    first = nl.load(model.path)
    model.arrays["fc1_bias"] += 1
    model.write(epoch=12000)
    with pytest.raises(nl.FormatError, match="epochs 7, 12000 with epoch="):
        nl.load(model.path)
    with pytest.raises(nl.FormatError, match=r"epoch 3.*7, 12000"):
        nl.load(model.path, epoch=3)
    assert nl.load(model.path, epoch=7) == first != nl.load(model.path, epoch=12000) == nl.load(model.params_path)


def test_missing_and_diverged_arrays_are_named(model):
    model.arrays["conv2_weight"][0] = np.nan
    with pytest.raises(nl.FormatError, match="'conv2_weight' holds NaN"):
        nl.load(model.write())
    del model.arrays["bn1_moving_var"]
    with pytest.raises(nl.FormatError, match=r"lacks the arrays.*bn1_moving_var"):
        nl.load(model.write())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_symbol_file_saved_again_on_windows(model, encoding):
    net = nl.load(model.path)
    model.path.write_text(json.dumps(json.loads(model.path.read_text()), indent=1), encoding, newline="\r\n")
    assert nl.load(model.path) == net
