"""Real pip, pointed only at a loopback server or a folder."""

import os
import subprocess
import sys
import zipfile

import pytest

from netlink import resources
from netlink.errors import ResourceError
from netlink.resources import wheelhouse
from tests.resources.support import flip


@pytest.fixture(autouse=True)
def _private_pip(site, monkeypatch):
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(site.wheels))


def test_pip_is_the_default_and_ignores_the_users_constraints(site, monkeypatch):
    site.add("a")
    (site.root / "constraints.txt").write_text("site-a==9\n")
    (site.root / "pip.conf").write_text(f"[global]\nconstraint = {site.root / 'constraints.txt'}\n")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(site.root / "pip.conf"))
    resources.require("a")
    assert site.is_whole("a")
    assert site.leftovers() == []


def test_pips_refusal_is_shown_without_credentials(site, server, monkeypatch):
    wheel = site.add("a")
    flip(wheel)
    monkeypatch.setenv("PIP_FIND_LINKS", server.url.replace("://", "://s3cret:s3cret@") + wheel.name)
    with pytest.raises(ResourceError, match=r"(?s)pip could not download site_a.*HASHES.*bundle") as caught:
        resources.require("a")
    assert "s3cret" not in str(caught.value)
    assert site.is_absent("a")


def test_pip_is_stopped_beyond_the_pinned_size(site, server, monkeypatch):
    monkeypatch.setenv("PIP_FIND_LINKS", server.url + site.add("a").name)
    server.lasting = "endless"
    with pytest.raises(ResourceError, match="longer than the pinned size"):
        resources.require("a")
    assert site.leftovers() == []


def test_a_wheel_that_pip_installed_is_used_while_it_is_intact(site, monkeypatch):
    with zipfile.ZipFile(site.add("a")) as wheel:
        wheel.extractall(site.root / "site-packages")
    monkeypatch.syspath_prepend(site.root / "site-packages")
    monkeypatch.setenv("NETLINK_OFFLINE", "1")
    monkeypatch.setattr(subprocess, "Popen", lambda *_, **__: pytest.fail("pip was started"))
    resources.require("a")
    assert site.is_whole("a")
    resources.remove("a")
    flip(site.root / "site-packages/a/liba.so")
    with pytest.raises(ResourceError, match="NETLINK_OFFLINE is set"):
        resources.require("a")


def package(folder, name, version, *requirements, tag="py3-none-any", members=()):
    path = folder / f"{name.replace('-', '_')}-{version}-{tag}.whl"
    info = "-".join(path.name.split("-")[:2]) + ".dist-info"
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(f"{info}/METADATA", "\n".join([*lines, *(f"Requires-Dist: {each}" for each in requirements)]))
        archive.writestr(f"{info}/WHEEL", f"Wheel-Version: 1.0\nTag: {tag}\n")
        for member in members:
            archive.writestr(member, "")
    return path


def test_the_wheelhouse_follows_the_targets_markers(site, monkeypatch):
    needs = ["pip", "torch; extra == 'torch'", "unix; sys_platform == 'linux'", "old; python_version < '3.11'"]
    monkeypatch.setattr(wheelhouse, "_own_wheel", lambda folder: package(folder, "netlink-nn", "1", *needs))
    package(site.wheels, "pip", "1")
    package(site.wheels, "pip", "2")
    package(site.wheels, "old", "1")
    package(site.wheels, "torch", "1", "pip<2", tag="cp310-cp310-win_amd64", members=["torch/lib/torch_cuda.dll"])
    package(site.wheels, "torch", "2", tag="cp312-cp312-win_amd64")
    options = {"output": site.root / "b.zip", "platform": "windows-x86_64", "gpu": "9.0"}
    with zipfile.ZipFile(resources.bundle(python="3.10", **options)) as archive:
        found = [name.removeprefix("wheelhouse/").split("-")[:2] for name in archive.namelist()[2:]]
        assert '"netlink-nn[torch]"' in archive.read("README.txt").decode()
    assert found == [["netlink_nn", "1"], ["old", "1"], ["pip", "1"], ["torch", "1"]]
    with pytest.raises(ResourceError, match="needs a CUDA build of PyTorch"):
        resources.bundle(python="3.12", **options)


def test_netlinks_own_wheel_installs_with_its_catalog(site):
    wheel, target = wheelhouse._own_wheel(site.root), site.root / "target"
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-compile", "--target", target, wheel]
    subprocess.run(pip, check=True, capture_output=True)
    code = "from netlink.resources import pins; print(pins.shipped_catalog(), *pins.catalog('macos-x86_64'))"
    found = subprocess.run([sys.executable, "-c", code], cwd=target, capture_output=True, text=True, check=True)
    assert found.stdout == f"{target}/netlink/resources/paclets mxnet-cpu\n"
    assert (target / "bin" / "netlink").exists()
