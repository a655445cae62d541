"""Every card and error that users have met, through a real libcuda.so.1 that is fake."""

import json
import os
import subprocess
import sys
import warnings

import numpy as np
import pytest
from click.testing import CliRunner

import netlink as nl
from netlink.cli.main import main
from netlink.devices import machine, usable_paclets
from netlink.resources.platforms import system_has
from tests.training.problems import assert_same_arrays, blobs, classifier, train

DOUBLE = nl.LinearLayer(1, input=1).with_arrays({"weights": [[2]], "biases": [0]})
CARDS = {
    "gpu_too_old": ["GTX 460|2|1", "GT 750M|3|0", "Quadro K2100M|3|0", "Tesla K40c|3|5"],
    # MXNet serves these, so offline they get as far as its paclet.
    "resources_missing": [
        *("GTX 970|5|2", "P100|6|0", "GTX 1080|6|1", "Titan X (Pascal)|6|1", "RTX 2070|7|5"),
        *("A100|8|0", "RTX 3090|8|6", "A6000|8|6", "RTX 4090|8|9", "L4|8|9"),
    ],
    "gpu_too_new": ["H100|9|0", "H200|9|0", "B200|10|0", "RTX 5090|12|0"],
}


def falls_back(reason, *words, target_device="GPU"):
    with pytest.warns(nl.DeviceFallbackWarning) as caught:
        trained = train(classifier(), blobs(), target_device=target_device)
    (warning,) = caught
    assert (warning.message.reason, warning.filename) == (reason, train.__code__.co_filename)
    for word in ("found: ", "needs: ", "training on the CPU", warning.message.remedy, *words):
        assert word in str(warning.message)
    assert (trained.training.device, trained.training.fallback_reason) == ("CPU", reason)
    assert_same_arrays(trained, train(classifier(), blobs()))
    with pytest.raises(nl.DeviceError) as error:
        train(classifier(), blobs(), target_device=target_device, fallback=False)
    assert (error.value.reason, error.value.remedy) == (reason, warning.message.remedy)


@pytest.mark.parametrize(("reason", "card"), [(reason, card) for reason, cards in CARDS.items() for card in cards])
def test_each_card(driver, reason, card):
    driver(card)
    name, major, minor = card.split("|")
    detail = "netlink resources install mxnet-cu112" if reason == "resources_missing" else f"{major}.{minor}"
    falls_back(reason, f"GPU 1 ({name})", detail)
    assert usable_paclets() == ["mxnet-cpu", *["mxnet-cu112"] * (reason == "resources_missing")]


@pytest.mark.parametrize(
    ("code", "reason", "words"),
    [
        (34, "driver_error", ["stubs", "full/libcuda.so"]),
        (35, "driver_too_old", ["Update"]),
        (46, "driver_error", ["exclusive mode"]),
        (100, "no_device", ["CUDA_VISIBLE_DEVICES", "--gpus", "allocation"]),
        (209, "driver_error", ["no kernel image"]),
        (222, "driver_error", ["PTX", "Update"]),
        (802, "driver_error", ["Fabric Manager"]),
        (803, "driver_error", ["Reboot", "compat"]),
        (804, "driver_error", ["cuda-compat"]),
        (999, "driver_error", ["nvidia_uvm"]),
        (12345, "driver_error", ["CUDA_ERROR_MADE_UP", "nvidia-smi"]),
    ],
)
def test_each_error_code(driver, code, reason, words):
    driver("RTX 3090|8|6", init=code)
    falls_back(reason, f"CUDA error {code}", *words)


def test_a_driver_that_crashes(driver):
    driver("RTX 3090|8|6", init="crash")
    falls_back("driver_error", "crashed with signal 11")


def test_a_driver_that_hangs(driver, monkeypatch):
    driver("RTX 3090|8|6", init="hang")
    monkeypatch.setenv("NETLINK_DRIVER_TIMEOUT", "0.5")
    falls_back("driver_error", "no answer within 0.5 s")
    children = subprocess.run(["ps", "-ww", "-o", "args=", "--ppid", str(os.getpid())], capture_output=True, text=True)
    assert "questions.py" not in children.stdout


def test_a_driver_that_is_too_old(driver):
    driver("GTX 1080|6|1", version=10020)
    falls_back("driver_too_old", "550.54.14", "CUDA 10.2", "450.80.02")


def test_a_driver_that_is_no_library(driver, tmp_path, monkeypatch):
    (tmp_path / "libcuda.so.1").write_text("")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path), prepend=":")
    falls_back("driver_error", "cannot be loaded", str(tmp_path))


@pytest.mark.skipif(system_has("libcuda.so.1"), reason="this machine has a driver")
def test_no_driver(driver):
    falls_back("no_driver", "libcuda.so.1")
    falls_back("no_driver", target_device=("GPU", 2))


@pytest.mark.parametrize("first", ["Tesla K40c|3|5", "Lost|-999|0"])
def test_an_unusable_first_card_is_passed_over(driver, first):
    driver(first, "RTX 2070|7|5")
    report = json.loads(CliRunner().invoke(main, ["doctor", "--json"]).stdout)
    assert [gpu["usable"] for gpu in report["gpus"]] == [False, True]
    falls_back(report["gpus"][0]["reason"], "GPU 1", target_device=("GPU", 1))
    with pytest.raises(nl.DeviceError, match=r"the runtime for GPU 2 \(RTX 2070\)"):
        DOUBLE([1], target_device="GPU", fallback=False)
    with pytest.raises(nl.DeviceError, match=r"no GPU 3.*GPU 2 \(RTX 2070\)"):
        DOUBLE([1], target_device=("GPU", 3))


def test_nothing_is_fetched_for_a_card_that_cannot_use_it(driver, monkeypatch):
    monkeypatch.setattr("netlink.resources.installer.ensure", lambda *_, **__: pytest.fail("a download began"))
    driver("Tesla K40c|3|5", "H100|9|0")
    falls_back("gpu_too_new", "Tesla K40c", "pip install torch")
    driver("RTX 3090|8|6")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert train(classifier(), blobs(), target_device="Automatic", fallback=False).training.device == "CPU"


def test_cards_are_numbered_in_pci_order_among_the_visible(driver, monkeypatch):
    driver("Fast|8|6|171", "Slow|6|1|9", "Middle|7|5|32")
    assert [str(gpu) for gpu in machine.find_driver().gpus] == ["GPU 1 (Slow)", "GPU 2 (Middle)", "GPU 3 (Fast)"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,2")
    assert [(gpu.name, gpu.handle) for gpu in machine.find_driver().gpus] == [
        ("Middle", "GPU-20202020-2020-2020-2020-202020202020"),
        ("Fast", "GPU-abababab-abab-abab-abab-abababababab"),
    ]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    falls_back("no_device", "CUDA_VISIBLE_DEVICES=''")


def test_a_driver_with_no_optional_function(driver, monkeypatch):
    driver("A|3|5", "B|7|5", kind="bare")
    assert [(gpu.capability, gpu.handle) for gpu in machine.find_driver().gpus] == [((3, 5), "0"), ((7, 5), "1")]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    assert [(gpu.capability, gpu.handle) for gpu in machine.find_driver().gpus] == [((7, 5), "1")]


def test_the_warning_shows_on_every_call_unless_it_is_filtered(driver):
    driver("GTX 460|2|1")
    for action, module, count in (("default", "", 3), ("ignore", "", 0), ("ignore", __name__, 0), ("ignore", "x", 3)):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("default")
            warnings.filterwarnings(action, category=nl.DeviceFallbackWarning, module=module)
            for _ in range(3):
                result, line = DOUBLE(np.ones((5, 1)), target_device="GPU", batch_size=2), sys._getframe().f_lineno
        assert [(each.filename, each.lineno) for each in caught] == [(__file__, line)] * count
        assert result.tolist() == [[2]] * 5
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with pytest.raises(nl.DeviceFallbackWarning):
            DOUBLE([1], target_device="GPU")


def test_pytorch_is_asked_once_and_in_a_child(driver, tmp_path, monkeypatch):
    def install(architectures):
        (tmp_path / "torch").mkdir(exist_ok=True)
        (tmp_path / "torch" / "__init__.py").write_text(
            f"from types import SimpleNamespace as N\nopen({str(tmp_path / 'imports')!r}, 'a').write('.')\n"
            f"__version__, version, _C = '2.9', N(cuda='12.8'), N(_cuda_getArchFlags=lambda: {architectures!r})"
        )

    def doctor():
        command = [sys.executable, "-m", "netlink", "doctor", "--json"]
        (gpu,) = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["gpus"]
        return gpu["engine"], gpu["reason"], (tmp_path / "imports").read_text()

    driver("RTX 5090|12|0")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    install("sm_80 sm_90")
    assert doctor() == doctor() == (None, "gpu_too_new", ".")
    install("sm_80 sm_90 sm_120")
    assert doctor() == ("torch", None, "..")


def test_doctor(driver, monkeypatch):
    def doctor(*options):
        return CliRunner().invoke(main, ["doctor", *options])

    monkeypatch.setenv("NETLINK_SOURCE", "http://me:secret@127.0.0.1/wheels")
    driver("H100|9|0", "RTX 3090|8|6")
    report = json.loads(doctor("--json").stdout)
    keys = ("number", "name", "compute_capability", "usable", "engine", "reason")
    assert [[gpu[key] for key in keys] for gpu in report["gpus"]] == [
        [1, "H100", "9.0", False, None, "gpu_too_new"],
        [2, "RTX 3090", "8.6", True, "mxnet", None],
    ]
    assert (report["reason"], report["remedy"], report["driver"]["version"]) == (None, None, "550.54.14")
    screen = doctor("--require-gpu")
    assert (screen.exit_code, "secret" in screen.stdout) == (0, False)
    assert len(screen.stdout.splitlines()) <= 24
    for words in ("H100", "gpu_too_new", "pip install torch", "mxnet-cu112 is fetched", "mxnet-cpu 1.9.1: installed"):
        assert words in screen.stdout
    driver(init=803)
    assert (doctor().exit_code, doctor("--require-gpu").exit_code) == (0, 1)
    assert "Reboot" in doctor().stdout
    assert json.loads(doctor("--json").stdout)["reason"] == "driver_error"
