"""The real GPU set, and a bare machine. Run with `pytest -m heavy tests/resources`."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from netlink import resources
from tests.resources.support import compiled, netlink

pytestmark = [
    pytest.mark.heavy,
    pytest.mark.timeout(1800),
    pytest.mark.skipif(resources.current_platform() != "linux-x86_64", reason="the paclets are for Linux"),
]

TRAIN_WITH_THE_CUDA_BUILD = """
from netlink.devices import placement
from netlink.engine import Target
from netlink.training.demo import run_demo

placement.cpu_target = lambda *_: Target("mxnet", "mxnet-cu112")
trained, accuracy, _ = run_demo("CPU")
assert accuracy > 0.97, accuracy
assert trained.training.libraries
"""


def stub_driver(libmxnet, path):
    """Build a libcuda whose every function answers "no device"."""
    symbols = subprocess.run(["nm", "-Du", libmxnet], capture_output=True, text=True, check=True).stdout.split()
    functions = {name for name in symbols if name[:2] == "cu" and name[2].isupper()} - {"cuDriverGetVersion"}
    source = "".join(f"int {name}(void) {{ return 100; }}\n" for name in functions)
    compiled(path, source + "int cuDriverGetVersion(int *version) { *version = 11080; return 0; }")


def test_the_gpu_set_installs_and_trains_beside_decoys(site, real_wheels, monkeypatch):
    try:
        assert netlink("install", "--gpu", "8.6", "--from", real_wheels).returncode == 0
        assert netlink("verify", "mxnet-cu112").returncode == 0
        runtime, decoys = resources.require("mxnet-cu112"), site.root / "decoys"
        stub_driver(runtime.installed[-1][1] / "lib/libmxnet.so", decoys / "libcuda.so.1")
        pinned = {name: paclet.name for paclet, _ in runtime.installed for name in paclet.libraries}
        for name in pinned:
            compiled(decoys / name, "void abort(void); __attribute__((constructor)) void loaded(void) { abort(); }")
        monkeypatch.setenv("LD_LIBRARY_PATH", str(decoys))
        subprocess.run([sys.executable, "-c", TRAIN_WITH_THE_CUDA_BUILD], check=True)

        libraries = {
            Path(each["path"]).name: each for each in json.loads(netlink("loaded", "--json").stdout)["libraries"]
        }
        for name, paclet in pinned.items():
            assert libraries[name]["origin"] == paclet
            assert Path(libraries[name]["path"]).is_relative_to(site.cache)
        assert libraries["libcuda.so.1"]["origin"] == "driver"
        versions = {
            "libcuda.so.1": "11.8",
            "libcudart.so.11.0": "11.8.89",  # the wheel's, since it tells its own only with a real driver
            "libnvrtc.so.11.2": "11.8",
            "libcublas.so.11": "11.11.3",
            "libcublasLt.so.11": "11.11.3",
            "libcufft.so.10": "10.9.0",
            "libcurand.so.10": "10.3.0",
            "libcusolver.so.11": "11.4.1",
            "libnccl.so.2": "2.21.5",
            "libmxnet.so": "1.9.1",
        } | {name: "8.9.6" for name in pinned if name.startswith("libcudnn")}
        assert {name: libraries[name]["version"] for name in versions} == versions
    finally:
        shutil.rmtree(site.cache, ignore_errors=True)


def test_the_catalog_is_what_the_pin_tool_makes(real_wheels):
    tool = Path(__file__).parents[2] / "tools" / "pin_catalog.py"
    subprocess.run([sys.executable, tool, "--check", "--wheels", real_wheels], check=True)


@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("debootstrap"), reason="needs root and debootstrap")
def test_a_bare_machine_with_no_network_from_one_file(tmp_path):
    root = tmp_path / "root"

    def inside(script, user="1000:1000", **variables):
        isolated = ["unshare", "--net", "chroot", f"--userspec={user}", root, "sh", "-ec", script]
        result = subprocess.run(
            isolated, env={"PATH": "/usr/sbin:/usr/bin:/bin", **variables}, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    try:
        subprocess.run(["debootstrap", "--variant=minbase", "--include=python3", "bookworm", root], check=True)
        assert not [*root.rglob("libgomp*"), *root.rglob("libquadmath*")]
        (home := root / "home/user").mkdir()
        os.chown(home, 1000, 1000)
        made = netlink("bundle", "--python", "3.11", "--output", home / "site.zip")
        assert made.returncode == 0, made.stderr
        instructions = made.stdout.partition("\n\n")[2]
        assert "Held-out accuracy" in inside(f"cd\n{instructions}", HOME="/home/user")
        loaded = json.loads(inside("~/env/bin/netlink resources loaded --json", HOME="/home/user"))["libraries"]
        assert [each["origin"] for each in loaded if each["path"].endswith("/libgomp.so.1")] == ["gnu-runtime"]

        # Another user, with no home and nothing writable, reads a copy of that cache.
        shutil.copytree(home / ".cache/netlink", root / "opt/netlink")
        for folder in ("tmp", "var/tmp"):
            (root / folder).chmod(0o755)
        output = inside("/home/user/env/bin/netlink demo", "2000:2000", NETLINK_RESOURCE_PATH="/opt/netlink")
        assert "Held-out accuracy" in output
    finally:
        shutil.rmtree(root, ignore_errors=True)
