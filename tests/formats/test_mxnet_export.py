"""Exported files, read back by netlink, and by stock MXNet where NETLINK_STOCK_PYTHON names an interpreter with it."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import netlink as nl
from tests.formats.mxnet_files import classifier, normal

STOCK = Path(__file__).parents[2] / "tools/stock_mxnet.py"
PIXELS = np.random.default_rng(0).integers(0, 256, (3, 8, 8, 3), np.uint8)


def images(_):
    layers = {"conv": nl.ConvolutionLayer(4, 3), "norm": nl.BatchNormalizationLayer(), "ramp": nl.Ramp}
    layers |= {"drop": nl.DropoutLayer(), "größe 1": [nl.PoolingLayer(2), 3], "end": nl.SoftmaxLayer()}
    return nl.NetChain(layers, input=nl.NetEncoder.image((8, 8), mean=(0.1, 0.5, 0.9), std=0.2)), PIXELS


def ports(_):
    layers = {"a": nl.LinearLayer(2, share="tied"), "b": nl.LinearLayer(2, share="tied"), "sum": nl.TotalLayer()}
    edges = [
        (nl.NetPort("x"), "a"),
        (nl.NetPort("y"), "b"),
        (["a", "b"], "sum", nl.NetPort("Sum")),
        ("a", nl.NetPort("A")),
    ]
    return nl.NetGraph(layers, edges, input={"x": 3, "y": 3}), {"x": normal(4, 3), "y": normal(4, 3, seed=1)}


def sequences(_):
    layers = [nl.EmbeddingLayer(4, 6), nl.LongShortTermMemoryLayer(5), nl.SequenceLastLayer(), 2]
    return nl.NetChain(layers, input="Varying"), np.arange(12).reshape(3, 4) % 6


def imported(folder):
    return nl.load(classifier(folder).path), normal(3, 3, 9, 7)


def fine_tuned(folder):
    return nl.NetChain([imported(folder)[0].take("pool"), 2], input=nl.NetEncoder.image((8, 8), scale=255)), PIXELS


@pytest.fixture(params=[images, ports, sequences, imported, fine_tuned])
def exported(request, tmp_path):
    """The file's inputs by name, and the net's outputs for them."""
    net, data = request.param(tmp_path)
    net = net if net.traced.pending else nl.NetInitialize(net)
    net.export(tmp_path / "out-symbol.json")
    outputs = net(data)
    encoded = net.encoder("Input")(data) if net.encoder("Input") else data
    inputs = encoded if isinstance(encoded, dict) else {"data": np.float32(encoded)}
    return inputs, list(outputs.values()) if isinstance(outputs, dict) else [outputs]


def test_netlink_reads_what_it_exports(exported, tmp_path):
    inputs, expected = exported
    outputs = nl.load(tmp_path / "out-symbol.json")(inputs.get("data", inputs))
    for output, wanted in zip(outputs.values() if len(expected) > 1 else [outputs], expected, strict=True):
        np.testing.assert_allclose(output, wanted, rtol=1e-4, atol=1e-5)


def test_names_are_those_of_the_layers(tmp_path):
    nl.NetInitialize(images(None)[0]).export(tmp_path / "a-symbol.json", epoch=3)
    names = [node["name"] for node in json.loads((tmp_path / "a-symbol.json").read_bytes())["nodes"]]
    assert names[:4] == ["data", "conv_weight", "conv_bias", "conv"]
    assert {"norm_moving_var", "ramp", "größe_1_1", "end"} < set(names)
    assert b"aux:norm_moving_var" in (tmp_path / "a-0003.params").read_bytes()


def test_a_refused_export_writes_nothing(tmp_path):
    net = nl.NetChain([2], input=3)
    with pytest.raises(nl.OptionError, match="not initialized"):
        net.export(tmp_path / "a-symbol.json")
    with pytest.raises(nl.FormatError, match=r"NAME-symbol\.json or NAME\.onnx"):
        nl.NetInitialize(net).export(tmp_path / "a.pt")
    with pytest.raises(nl.FormatError, match="use `export`"):
        net.save(tmp_path / "a.onnx")
    assert not list(tmp_path.iterdir())


def stock(*arguments):
    if "NETLINK_STOCK_PYTHON" not in os.environ:
        pytest.skip("NETLINK_STOCK_PYTHON does not name a Python with mxnet==1.9.1 and numpy==1.23.5")
    subprocess.run([os.environ["NETLINK_STOCK_PYTHON"], STOCK, *arguments], check=True)


@pytest.mark.heavy
def test_stock_mxnet_loads_it_as_a_module_and_as_a_block(exported, tmp_path):
    inputs, expected = exported
    np.savez(tmp_path / "in.npz", **inputs)
    stock("evaluate", tmp_path / "out", tmp_path / "in.npz", tmp_path / "out.npz")
    for output, wanted in zip(np.load(tmp_path / "out.npz").values(), expected * 2, strict=True):
        np.testing.assert_allclose(output, wanted, rtol=1e-4, atol=1e-5)


@pytest.mark.heavy
@pytest.mark.parametrize(
    "name",
    ["resnet18_v1", "resnet50_v2", "mobilenet1.0", "mobilenetv2_1.0", "densenet121", "squeezenet1.1", "inceptionv3"],
)
def test_gluons_zoo_on_both_engines_and_onnx_runtime(name, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    stock("zoo", tmp_path, name)
    net, expected = nl.load(tmp_path / name / f"{name}-symbol.json"), np.load(tmp_path / name / "expected.npz")
    net.export(tmp_path / "net.onnx", input=expected["input"].shape[1:])
    session = runtime.InferenceSession(tmp_path / "net.onnx")
    outputs = session.run(None, {session.get_inputs()[0].name: expected["input"]})
    outputs += np.split(net(np.concatenate([expected["input"]] * 8)), 8)  # a larger batch takes other kernels
    for output in (*outputs, *(net(expected["input"], engine=engine) for engine in ("mxnet", "torch"))):
        assert np.abs(output - expected["output0"]).max() < 1e-4 * np.abs(expected["output0"]).max()
