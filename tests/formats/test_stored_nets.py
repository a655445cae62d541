"""Files that the first release wrote. Never write them anew: a new kind of record gets a new sample."""

import inspect
import re
from pathlib import Path

import numpy as np
from safetensors import safe_open

import netlink as nl
from netlink.records import Record

SAMPLES = Path(__file__).parent / "samples"


def test_every_layer_saved_by_the_first_release_computes_the_same():
    net = nl.load(SAMPLES / "layers-1.netlink")
    with np.load(SAMPLES / "layers-1.npz") as stored:
        outputs = net({port: stored[port] for port in net.input_ports})
        assert set(stored) == {*net.input_ports, *outputs}
        for port, output in outputs.items():
            np.testing.assert_allclose(output, stored[port], rtol=1e-4, atol=1e-5, err_msg=port)


def test_an_image_classifier_saved_by_the_first_release_decides_the_same():
    net = nl.load(SAMPLES / "classifier-1.netlink")
    image = np.array([[[200, 100, 0]]], np.uint8)
    np.testing.assert_allclose(net.encoder("Input")(image).ravel(), [-5, 45, 95], rtol=1e-5)
    assert (net.classes, net(image)) == (["blue", "green", "red"], "red")


def test_every_kind_that_a_net_can_hold_is_in_a_sample():
    sampled = set()
    for path in Path(__file__).parents[1].rglob("*.netlink"):
        nl.load(path)  # which fails if a kind or a field was renamed
        with safe_open(path, "numpy") as file:
            sampled.update(re.findall(r'"kind":"(\w+)"', file.metadata()["content"]))
    savable = {
        name
        for name, kind in Record.kinds.items()
        if kind.__module__.startswith(("netlink.nets", "netlink.coders")) and not inspect.isabstract(kind)
        if not name.startswith("_") and not (kind.__subclasses__() and name.endswith(("Layer", "Wired", "TextDecoder")))
    }
    assert savable - sampled == set()
