import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import netlink as nl
from netlink import resources
from netlink.engine import process
from netlink.resources import pins


@pytest.fixture(scope="session")
def fake_drivers(tmp_path_factory):
    if sys.platform != "linux" or not shutil.which("cc"):
        pytest.skip("a fake driver needs Linux and a C compiler")
    root = tmp_path_factory.mktemp("drivers")
    for kind, flags in {"full": [], "bare": ["-DBARE"]}.items():
        (root / kind).mkdir()
        source, library = Path(__file__).with_name("fake_libcuda.c"), root / kind / "libcuda.so.550.54.14"
        subprocess.run(["cc", "-shared", "-fPIC", *flags, source, "-o", library], check=True)
        (root / kind / "libcuda.so.1").symlink_to(library)
    return root


@pytest.fixture
def driver(fake_drivers, monkeypatch):
    """Call it with cards as "name|major|minor" to have that driver, offline and with only the CPU engine installed."""
    installed = resources.require("mxnet-cpu").installed
    shutil.rmtree(fake_drivers / "cache" / "devices", ignore_errors=True)
    readable = fake_drivers / "readable" / "paclets"
    readable.mkdir(parents=True, exist_ok=True)
    for _, folder in installed:
        if not (readable / folder.name).exists():
            (readable / folder.name).symlink_to(folder)
    monkeypatch.setenv("NETLINK_RESOURCE_PATH", str(readable.parent))
    monkeypatch.setenv("NETLINK_CACHE_DIR", str(fake_drivers / "cache"))
    monkeypatch.setenv("NETLINK_OFFLINE", "1")
    monkeypatch.setattr("netlink.devices.gpus.find_pytorch", lambda: None)
    for name in ("CUDA_VISIBLE_DEVICES", "NETLINK_ENGINE", "NETLINK_FALLBACK", "NETLINK_SOURCE"):
        monkeypatch.delenv(name, raising=False)

    def install(*cards, init=0, version=12040, kind="full"):
        with_buses = [card if card.count("|") == 3 else f"{card}|{bus}" for bus, card in enumerate(cards, 1)]
        monkeypatch.setenv("FAKE_CARDS", ";".join(with_buses))
        monkeypatch.setenv("FAKE_INIT", str(init))
        monkeypatch.setenv("FAKE_VERSION", str(version))
        monkeypatch.setenv("LD_LIBRARY_PATH", str(fake_drivers / kind), prepend=os.pathsep)

    return install


class PretendCard:
    def __init__(self, monkeypatch, log):
        self._monkeypatch, self._log = monkeypatch, log

    def breaks(self, fault):
        self._monkeypatch.setenv("PRETEND_FAULT", fault)
        nl.shutdown()

    def events(self):
        """What the card's workers were asked since the last look."""
        events = self._log.read_text().splitlines()
        self._log.write_text("")
        return events


@pytest.fixture
def card(driver, monkeypatch, tmp_path):
    """An "RTX 3090" that computes on the CPU, through the GPU's code. A site's catalog says that its build fits."""
    driver("RTX 3090|8|6")
    pinned = (pins.shipped_catalog() / "mxnet-cpu.toml").read_text()
    table = "[platforms.linux-x86_64]\n"
    (tmp_path / "catalog").mkdir()
    (tmp_path / "catalog" / "mxnet-cpu.toml").write_text(pinned.replace(table, f'{table}capabilities = ["8.6"]\n'))
    (tmp_path / "log").touch()
    monkeypatch.setenv("NETLINK_CATALOG", str(tmp_path / "catalog"))
    monkeypatch.setenv("PRETEND_LOG", str(tmp_path / "log"))
    for engine in list(process.BACKENDS):
        monkeypatch.setitem(process.BACKENDS, engine, f"tests.devices.pretend:{engine}")
    nl.shutdown()
    yield PretendCard(monkeypatch, tmp_path / "log")
    nl.shutdown()
