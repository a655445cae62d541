"""The choice of card and engine, for machines that exist only as values."""

import pickle

import pytest

import netlink as nl
from netlink import resources
from netlink.devices import Device, place
from netlink.devices.choice import Machine, choose
from netlink.devices.machine import Driver, Gpu, PyTorch
from netlink.devices.placement import cpu_target
from netlink.devices.request import Request, parse_request

CUDA_13 = PyTorch("2.11.0", "13.0", ("sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"))
CUDA_12 = PyTorch("2.4.0", "12.1", ("sm_50", "sm_60", "sm_70", "sm_75", "sm_80", "sm_86", "sm_90"))
NO_CUDA = PyTorch("2.13.0+cpu")
LINUX = "linux-x86_64"


def machine(*capabilities, platform=LINUX, torch=None, cuda=13000):
    gpus = tuple(Gpu(n, f"card {n}", each, handle=f"GPU-{n}") for n, each in enumerate(capabilities, 1))
    return Machine(platform, Driver(gpus, cuda, "580.1"), resources.catalog(platform), lambda: torch)


def outcome(machine, target_device="GPU", engine=None):
    choice = choose(machine, parse_request(target_device, engine))
    return choice.problem.reason if choice.problem else [(c.gpu.number, c.target.engine) for c in choice.cards]


@pytest.fixture(autouse=True)
def _no_defaults(monkeypatch):
    monkeypatch.delenv("NETLINK_ENGINE", raising=False)
    monkeypatch.delenv("NETLINK_FALLBACK", raising=False)


@pytest.mark.parametrize(
    ("platform", "capability", "torch", "expected"),
    [
        (LINUX, (3, 5), CUDA_13, "gpu_too_old"),
        (LINUX, (5, 0), None, "mxnet"),
        (LINUX, (8, 9), CUDA_13, "mxnet"),
        (LINUX, (9, 0), CUDA_13, "torch"),
        (LINUX, (12, 0), CUDA_13, "torch"),
        (LINUX, (13, 0), CUDA_13, "torch"),  # from PTX
        (LINUX, (12, 0), CUDA_12, "gpu_too_new"),
        (LINUX, (9, 0), NO_CUDA, "gpu_too_new"),
        (LINUX, (9, 0), PyTorch("", failure="it crashed"), "gpu_too_new"),
        (LINUX, (10, 3), PyTorch("2", "13.0", ("sm_100a",)), "gpu_too_new"),
        (LINUX, (9, 0), None, "gpu_too_new"),
        ("macos-x86_64", (6, 1), CUDA_12, "unsupported_os"),
        ("macos-arm64", (6, 1), CUDA_12, "unsupported_os"),
        ("windows-x86_64", (8, 6), CUDA_13, "torch"),
        ("windows-x86_64", (8, 6), NO_CUDA, "resources_missing"),
        ("windows-x86_64", (6, 1), CUDA_13, "gpu_too_old"),
        ("windows-x86_64", (3, 0), NO_CUDA, "gpu_too_old"),
        ("windows-x86_64", (12, 0), CUDA_12, "gpu_too_new"),
        ("linux-aarch64", (9, 0), CUDA_13, "torch"),
        ("linux-aarch64", (9, 0), NO_CUDA, "resources_missing"),
    ],
)
def test_the_platform_table(platform, capability, torch, expected):
    found = outcome(machine(capability, platform=platform, torch=torch))
    assert found == ([(1, expected)] if expected in ("mxnet", "torch") else expected)


def test_the_cpu_engine_of_each_platform():
    platforms = [LINUX, "macos-x86_64", "macos-arm64", "windows-x86_64", "linux-aarch64"]
    assert [cpu_target(platform).engine for platform in platforms] == ["mxnet", "mxnet", "torch", "torch", "torch"]
    with pytest.raises(nl.DeviceError, match="MXNet has no binary") as caught:
        cpu_target("macos-arm64", "mxnet")
    assert caught.value.reason == "unsupported_os"


def test_messages_name_the_cause_and_the_cure():
    def problem(machine, **request):
        return choose(machine, Request(**request)).problem

    assert "CUDA is not available" in problem(machine(platform="macos-arm64")).found
    assert "`pip install torch`" in problem(machine((9, 0))).remedy
    assert "`pip uninstall torch`, then" in problem(machine((9, 0), torch=NO_CUDA)).remedy
    assert "Leave out engine=" in problem(machine((9, 0), torch=CUDA_13), engine="mxnet").remedy
    old = problem(machine((9, 0), torch=CUDA_13, cuda=12040))
    assert (old.reason, "CUDA 12.4" in old.found, "CUDA 13.0" in old.needed) == ("driver_too_old", True, True)
    assert problem(machine((3, 0), cuda=10020)).reason == "gpu_too_old"  # a new driver would not help
    both = problem(machine((3, 0), (9, 0)))
    assert (both.reason, "card 1" in both.found, "card 2" in both.found) == ("gpu_too_new", True, True)


def test_pytorch_is_not_asked_about_a_card_that_mxnet_serves():
    assert outcome(machine((8, 6), (9, 0))._replace(pytorch=lambda: pytest.fail("asked"))) == [(1, "mxnet")]


@pytest.mark.parametrize(("cuda", "fusion"), [(11000, "0"), (11070, "0"), (11080, "1"), (12040, "1")])
def test_settings_follow_the_driver(cuda, fusion):
    (card,) = choose(machine((7, 5), cuda=cuda), Request()).cards
    settings = dict(card.target.settings)
    assert (settings["MXNET_USE_FUSION"], settings["NVIDIA_TF32_OVERRIDE"]) == (fusion, "0")
    assert (card.target.paclet, card.target.gpu) == ("mxnet-cu112", "GPU-1")


def test_several_cards_get_one_engine():
    mixed = machine((3, 0), (8, 6), (9, 0), (7, 5), torch=CUDA_13)
    assert outcome(mixed) == [(2, "mxnet")]
    assert outcome(mixed, engine="torch") == [(2, "torch")]
    assert outcome(mixed, ("GPU", [4, 2])) == [(4, "mxnet"), (2, "mxnet")]
    assert outcome(mixed, ("GPU", [2, 3])) == [(2, "torch"), (3, "torch")]
    assert outcome(mixed, ("GPU", [1, 2])) == "gpu_too_old"
    assert outcome(mixed, ("GPU", "All")) == [(2, "torch"), (3, "torch"), (4, "torch")]
    assert outcome(mixed, ("GPU", "All"), "mxnet") == [(2, "mxnet"), (4, "mxnet")]
    assert [problem.reason for problem in choose(mixed, Request(cards="All")).left_out] == ["gpu_too_old"]
    apart = machine((6, 1), (9, 0), torch=CUDA_13)
    assert "no one engine serves all the cards" in choose(apart, Request(cards=(1, 2))).problem.found
    assert outcome(apart, ("GPU", "All")) == [(2, "torch")]


def test_a_number_that_names_no_card_is_an_error_that_lists_them():
    with pytest.raises(nl.DeviceError, match=r"no GPU 3.*GPU 1 \(card 1\), GPU 2 \(card 2\)") as caught:
        outcome(machine((8, 6), (3, 0)), ("GPU", 3))
    assert pickle.loads(pickle.dumps(caught.value)).reason == "no_device"
    assert outcome(machine(), ("GPU", 3)) == "no_device"
    with pytest.raises(nl.DeviceError, match="count from 1"):
        place(("GPU", 0))


@pytest.mark.parametrize(
    "given", ["cuda", None, 1, ("GPU",), ("CPU", 1), ("GPU", []), ("GPU", 1.0), ("GPU", True), ("GPU", [1, 1]), "GPU:1"]
)
def test_a_malformed_target_device_is_refused(given):
    with pytest.raises(nl.OptionError, match="target_device"):
        place(given)


def test_defaults_come_from_the_environment(monkeypatch):
    monkeypatch.setenv("NETLINK_FALLBACK", "0")
    monkeypatch.setenv("NETLINK_ENGINE", "Torch")
    assert parse_request("gpu") == Request("GPU", "First", "torch", False)
    assert parse_request(["GPU", "all"], "mxnet", True) == Request("GPU", "All", "mxnet", True)
    with pytest.raises(nl.OptionError, match="fallback must be"):
        parse_request("GPU", fallback="no")
    monkeypatch.setenv("NETLINK_FALLBACK", "never")
    with pytest.raises(nl.OptionError, match="NETLINK_FALLBACK"):
        parse_request("GPU")


def test_a_device_is_its_text():
    assert (Device(), Device(2, "L4"), f"{Device():>4}") == ("CPU", "GPU 2 (L4)", " CPU")
    assert Device() in {"CPU"}
    assert Device(1, "L4") != "CPU"
