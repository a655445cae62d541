"""Exported files, run in ONNX Runtime."""

import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest

import netlink as nl
from netlink.formats import onnx as exporting
from netlink.formats.mxnet_arrays import array_file
from netlink.graph import GraphBuilder

pytestmark = pytest.mark.skipif(
    not all(map(find_spec, ("torch", "onnxscript", "onnxruntime"))), reason="needs the onnx extra and ONNX Runtime"
)
random = np.random.default_rng(0)


def randomized(net):
    net = nl.NetInitialize(net)
    return net.with_arrays(
        {name: a + random.uniform(0, 0.2, a.shape).astype(a.dtype) for name, a in net.arrays.items()}
    )


def exported(net, folder, **options):
    import onnxruntime

    net.export(folder / "net.onnx", **options)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(folder / "net.onnx", settings)


def assert_close(actual, expected):
    expected = np.asarray(expected)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max())


def test_an_image_classifier_takes_what_its_encoder_gives_in_batches_of_any_size(tmp_path):
    encoder = nl.NetEncoder.image((12, 10), mean=(0.4, 0.5, 0.6), std=0.25)
    layers = [nl.ConvolutionLayer(4, 3), nl.BatchNormalizationLayer(), nl.Ramp, nl.PoolingLayer(2, stride=2)]
    head = [nl.DropoutLayer(0.5), 3, nl.SoftmaxLayer()]
    net = randomized(nl.NetChain([*layers, *head], input=encoder, output=nl.NetDecoder.classes(["a", "b", "c"])))
    net = net.with_arrays({name: a / 50 for name, a in net.arrays.items() if a.ndim == 2})
    session = exported(net, tmp_path)
    assert [(x.name, x.shape) for x in session.get_inputs()] == [("Input", ["batch", 3, 10, 12])]
    assert [(y.name, y.shape) for y in session.get_outputs()] == [("Output", ["batch", 3])]
    for count in (1, 7):
        images = random.integers(0, 256, (count, 10, 12, 3), np.uint8)
        assert_close(session.run(None, {"Input": encoder(images)})[0], net(images, "Probabilities"))
    assert b"netlink/engine" not in (tmp_path / "net.onnx").read_bytes()


def test_recurrent_layers_and_attention_take_any_length(tmp_path):
    encoder = nl.NetEncoder.characters("abcd")
    recurrent = [nl.LongShortTermMemoryLayer(5), nl.NetBidirectionalOperator(nl.GatedRecurrentLayer(3))]
    net = nl.NetGraph(
        {
            "body": [nl.EmbeddingLayer(4), *recurrent, nl.BasicRecurrentLayer(4)],
            "attend": nl.SelfAttentionLayer(2, mask="Causal"),
            "last": nl.SequenceLastLayer(),
        },
        [("body", "attend", "last"), ("last", nl.NetPort("Last")), ("attend", nl.NetPort("All"))],
        input=encoder,
    )
    net = randomized(net)
    session = exported(net, tmp_path)
    for texts in (["a"], ["abcdabcda", "ddcbaabcc"]):
        last, every = session.run(["Last", "All"], {"Input": np.array(encoder(texts))})
        assert_close(last, net(texts)["Last"])
        assert_close(every, net(texts)["All"])


def test_ports_keep_their_names_and_input_settles_an_open_shape(tmp_path):
    edges = [([nl.NetPort("a"), nl.NetPort("b")], "sum", nl.NetPort("total")), ("sum", nl.NetPort("again"))]
    net = nl.NetGraph({"sum": nl.TotalLayer()}, [*edges, (nl.NetPort("a"), nl.NetPort("same"))])
    with pytest.raises(nl.ShapeError, match="input"):
        net.export(tmp_path / "net.onnx")
    session = exported(net, tmp_path, input={"a": 2, "b": 2})
    a, b = random.random((2, 4, 2), np.float32)
    outputs = session.run(["total", "again", "same"], {"a": a, "b": b})
    for actual, expected in zip(outputs, (a + b, a + b, a), strict=True):
        assert_close(actual, expected)


def test_an_imported_net_of_open_size_stays_so(tmp_path):
    layers = [nl.ConvolutionLayer(2, 3, stride=2), nl.Ramp, nl.PoolingLayer(2, stride=2)]
    randomized(nl.NetChain(layers, input=(3, 9, 9))).export(tmp_path / "net-symbol.json")
    symbol = tmp_path / "net-symbol.json"
    symbol.write_text(symbol.read_text().replace('"pool_type"', '"pooling_convention": "full", "pool_type"'))
    net = nl.load(symbol)
    session = exported(net, tmp_path)
    for size in ((1, 3, 9, 11), (2, 3, 23, 14)):
        x = random.random(size, np.float32)
        assert_close(session.run(None, {"Input": x})[0], net(x))


def imported(folder, build, **options):
    builder = GraphBuilder()
    graph = builder.build({"y": build(builder, builder.variable("data"))})
    (folder / "net-symbol.json").write_text(graph.to_json())
    (folder / "net-0000.params").write_bytes(array_file({}))
    return nl.load(folder / "net-symbol.json", **options)


def test_a_detectors_overlapping_boxes_are_suppressed(tmp_path):
    options = {"id_index": 0, "background_id": 2, "topk": 25, "valid_thresh": 0.1, "overlap_thresh": 0.3}
    net = imported(tmp_path, lambda graph, x: graph.op("_contrib_box_nms", x, **options), input=(40, 6))
    session = exported(net, tmp_path)
    rows = random.uniform((0, 0, 0, 0, 5, 5), (3, 1, 4, 4, 9, 9), (5, 40, 6)).astype(np.float32)
    rows[..., 0] //= 1
    rows[0, :, 1] = 0
    for batch in (rows, rows[:1], rows[1:2]):
        assert_close(session.run(None, {"Input": batch})[0], net(batch))
    assert 2 < (net(rows)[1, :, 0] >= 0).sum() < 15


def test_an_imported_net_whose_batch_axis_moves_is_exported_as_it_is_called(tmp_path):
    def build(graph, x):
        return graph.op("SwapAxis", graph.op("Pooling", x, kernel=(2, 2)), dim1=0, dim2=1)

    net, x = imported(tmp_path, build, input=(3, None, None)), random.random((2, 3, 5, 4), np.float32)
    with pytest.raises(nl.ShapeError, match="input="):
        net.export(tmp_path / "net.onnx")
    assert_close(exported(net, tmp_path, input=(3, 5, 4)).run(None, {"Input": x})[0], net(x))


def test_a_failed_export_says_why_and_keeps_the_old_file(tmp_path, monkeypatch):
    path = tmp_path / "net.onnx"
    path.write_text("old")
    with pytest.raises(nl.OptionError, match="not initialized"):
        nl.NetChain([3], input=2).export(path)
    loss = nl.NetGraph({"loss": nl.CTCLossLayer()}, [], input={"Input": ("Varying", 4), "Target": ("Varying",)})
    with pytest.raises(nl.FormatError, match="has no CTCLoss"):
        loss.export(path)
    monkeypatch.setattr(exporting, "find_spec", lambda name: None if name == "onnxscript" else name)
    with pytest.raises(nl.ResourceError, match=r"needs onnxscript\. Run: pip install"):
        randomized(nl.NetChain([3], input=2)).export(path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_pytorch_stays_out_of_the_users_process(tmp_path):
    script = (
        "import sys, netlink as nl;"
        "net = nl.NetTrain(nl.NetChain([1]), ([[1.0]], [[2.0]]), max_training_rounds=1, engine='torch');"
        "net.export('net.onnx');"
        "assert not {'torch', 'onnx'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert (tmp_path / "net.onnx").is_file()


@pytest.mark.parametrize(
    ("folder", "options"),
    [("lffd-plate-small", {}), ("mobileface-id-v3", {"input": (3, 112, 112)}), ("sagemaker-tiny", {})],
)
def test_real_models(shared, tmp_path, folder, options):
    net = nl.load(next((shared / "models" / folder).glob("*-symbol.json")))
    if options:
        with pytest.raises(nl.ShapeError, match="input="):
            net.export(tmp_path / "net.onnx")
    x, *expected = np.load(shared / "models" / folder / "expected.npz").values()
    for actual, wanted in zip(exported(net, tmp_path, **options).run(None, {"Input": x}), expected, strict=True):
        assert_close(actual, wanted)
