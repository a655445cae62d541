import json

import pytest
from click.testing import CliRunner

from netlink import resources as manager
from netlink.cli.resources import resources
from tests.resources.support import Site, flip, netlink


@pytest.fixture
def site(tmp_path, monkeypatch):
    site = Site(tmp_path, monkeypatch)
    monkeypatch.setenv("NETLINK_OFFLINE", "1")
    site.add("a")
    site.add("b", requires=["a"])
    return site


def run(*arguments):
    result = CliRunner().invoke(resources, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def installed():
    return [each["name"] for each in json.loads(run("list", "--json"))["paclets"] if each["installed"]]


def test_a_paclets_life(site):
    assert installed() == []
    assert "nothing to verify" in run("verify")
    assert "b 1.0: installed in" in run("install", "b", "--from", site.wheels)
    assert "b 1.0: already in" in run("install", "b")
    assert installed() == ["a", "b"]
    assert ["a", "1.0", "202", "kB", "installed"] in [line.split()[:5] for line in run("list").splitlines()]
    assert "a 1.0: verified" in run("verify")
    assert "Removed" in run("remove", "b")
    site.add("a", "2.0")
    assert "Removed" in run("prune")
    assert installed() == []


def test_verify_fails_until_repaired(site):
    flip(site.install("a") / "lib/liba.so")
    result = netlink("verify", "b")
    assert result.returncode == 1
    assert "liba.so has changed since it was verified\nb is not installed\n" in result.stderr
    assert "Traceback" not in result.stderr
    assert "a 1.0: repaired" in run("verify", "--repair", "--from", site.wheels)


def test_a_bundle_says_how_to_install_it(site):
    output = run("bundle", "b", "--output", site.root / "my bundle.zip", "--from", site.wheels)
    assert "netlink resources install --from 'my bundle.zip'" in output
    run("install", "--from", site.root / "my bundle.zip")
    assert installed() == ["a", "b"]


def test_install_for_a_card_that_is_elsewhere(site):
    site.add("mxnet-cpu")
    site.add("mxnet-cu112", engine="lib/libmxnet-cu112.so", capabilities=["8.0"], requires=["a"])
    run("install", "--gpu", "9.0", "--from", site.wheels)
    assert installed() == ["mxnet-cpu"]
    run("install", "--gpu", "8.6", "--from", site.wheels)
    assert installed() == ["mxnet-cpu", "mxnet-cu112", "a"]


def test_install_with_no_name_takes_what_this_machine_can_use(site, monkeypatch):
    site.add("mxnet-cpu", engine="lib/libmxnet-cpu.so")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    run("install", "--from", site.wheels)
    assert installed() == ["mxnet-cpu"]


def test_loaded(site):
    assert "No run is on record" in run("loaded")
    assert json.loads(run("loaded", "--json")) == {"libraries": []}
    manager.record_loaded([manager.Library("/lib/libcuda.so.1", "12.4", "driver")])
    assert run("loaded").splitlines()[1].split() == ["driver", "12.4", "/lib/libcuda.so.1"]
    (library,) = json.loads(run("loaded", "--json"))["libraries"]
    assert library == {"path": "/lib/libcuda.so.1", "version": "12.4", "origin": "driver"}
