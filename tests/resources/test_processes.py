"""Real installer processes that are killed, crowded or out of space."""

import os
import random
import resource
import signal
import subprocess
import sys
import time

import pytest

from netlink import resources
from tests.resources.support import NETLINK, netlink

INSTALL = "import sys; from netlink import resources; resources.install(sys.argv[2:], source=sys.argv[1])"
WITHOUT_LOCKS = "import fcntl; fcntl.flock = lambda *_: None; "  # as on Lustre and GPFS


def start(server, *names, prefix=""):
    command = [sys.executable, "-c", prefix + INSTALL, server.url, *names]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True)


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


@pytest.mark.parametrize("prefix", ["", WITHOUT_LOCKS], ids=["locks", "locks ignored"])
def test_eight_installers_at_once(site, server, prefix):
    site.add("a")
    site.add("b", requires=["a"])
    server.lasting = "slow"
    for process in [start(server, "b", prefix=prefix) for _ in range(8)]:
        output = process.communicate()[1]
        assert process.returncode == 0, output
    assert site.is_whole("a")
    assert site.is_whole("b")
    assert site.leftovers() == []
    assert prefix or len(server.requests) == 2


@pytest.mark.usefixtures("either_unpacking")
@pytest.mark.parametrize("kills", [4, pytest.param(100, marks=pytest.mark.heavy)])
def test_kill_at_random_points(site, server, kills):
    site.add("old")
    site.install("old")
    site.add("a", size=3_000_000)
    site.add("b", size=6_000_000, requires=["a"])
    duration = None
    for attempt in range(kills + 1):
        server.requests.clear()
        with start(server, "b") as process:
            wait_for(lambda: server.requests or process.poll() is not None)
            began = time.monotonic()
            if duration is None:
                wait_for(lambda: resources.is_installed("b"))
                duration = time.monotonic() - began
            else:
                time.sleep(random.Random(attempt).uniform(0, duration * 1.1))
            process.kill()
        assert site.is_whole("old")
        assert all(site.is_absent(name) or site.is_whole(name) for name in "ab")
        resources.install("b", source=server.url)
        assert all(map(site.is_whole, "ab"))
        resources.remove("a", "b")
    resources.prune()
    assert site.leftovers() == []


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_download_is_resumed(site, server, stop):
    wheel = site.add("a")
    server.faults = ["stall"]
    with start(server, "a") as process:
        wait_for(lambda: any(path.stat().st_size > 50_000 for path in site.cache.glob("work/*/*.part")))
        process.send_signal(stop)
        assert process.wait(10) != 0  # well before the connection's time limit
    resources.install("a", source=server.url)
    assert 50_000 < server.requests[-1][1] <= wheel.stat().st_size // 3
    assert site.is_whole("a")
    assert site.leftovers() == []


def test_a_waiting_installer_says_so_and_prune_spares_a_live_one(site, server):
    site.add("a")
    server.faults = ["stall"]
    with start(server, "a") as first:
        wait_for(lambda: list(site.cache.glob("work/*/*.part")))
        with start(server, "a") as second:
            assert "waiting for another process that is installing a" in second.stderr.readline()
            resources.prune()
            assert list(site.cache.glob("work/*/*.part"))
            first.kill()
            assert second.wait() == 0
    assert site.is_whole("a")


@pytest.mark.parametrize("limit", [100_000, 300_000], ids=["downloading", "unpacking"])
def test_a_disk_that_takes_no_more(site, server, limit):
    site.add("a")
    full = netlink(
        "install",
        "a",
        "--from",
        server.url,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
    )
    assert full.returncode == 1
    assert f"Cannot install a in {site.cache}: File too large" in full.stderr
    assert site.is_absent("a")
    assert site.leftovers() == []
    assert netlink("install", "a", "--from", server.url).returncode == 0


@pytest.mark.heavy
@pytest.mark.skipif(os.geteuid() != 0, reason="mounts a small disk")
def test_a_really_full_disk(site, server):
    site.add("old")
    site.add("a", size=1_000_000)
    site.cache.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=5m", "tmpfs", site.cache], check=True)
    try:
        site.install("old")
        server.faults = ["stall"]
        command = [*NETLINK, "resources", "install", "a", "--from", server.url]
        with subprocess.Popen(
            command, stderr=subprocess.PIPE, text=True, env=os.environ | {"NETLINK_TIMEOUT": "1"}
        ) as late:
            wait_for(lambda: server.requests)
            (site.cache / "filler").write_bytes(bytes(4_000_000))
            assert "No space left on device" in late.communicate()[1]
        early = netlink("install", "a", "--from", server.url)
        assert (late.returncode, early.returncode) == (1, 1)
        assert "needs 3 MB of free space" in early.stderr
        assert site.is_absent("a")
        assert site.is_whole("old")
        (site.cache / "filler").unlink()
        assert netlink("install", "a", "--from", server.url).returncode == 0
        assert site.is_whole("a")
    finally:
        subprocess.run(["umount", site.cache], check=True)


@pytest.mark.heavy
@pytest.mark.parametrize(
    "fault", ["cut", "stall", "silent", 404, 503, "no range, cut", "login", "flip", "long", "endless"]
)
def test_each_fault_through_the_command(site, server, monkeypatch, fault):
    site.add("old")
    site.install("old")
    site.add("a")
    monkeypatch.setenv("NETLINK_TIMEOUT", "1")
    server.lasting = fault
    result = netlink("install", "a", "--from", server.url)
    assert "Traceback" not in result.stderr
    if fault in ("cut", "stall"):  # each try gets further
        assert result.returncode == 0
    else:
        assert result.returncode == 1
        assert site.is_absent("a")
    server.lasting = None
    assert netlink("install", "a", "--from", server.url).returncode == 0
    assert site.is_whole("a")
    assert site.is_whole("old")
