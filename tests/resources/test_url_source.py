import base64
import socket
import threading
import traceback

import pytest

from netlink import resources
from netlink.errors import ResourceError
from netlink.resources import url_source
from netlink.resources.transfer import without_credentials

pytestmark = pytest.mark.usefixtures("either_unpacking")

LASTING_FAULTS = {
    404: "answered 404",
    403: "answered 403",
    503: r"answered 503 \(tried 4 times\)",
    "silent": "timed out after 0.1 seconds",
    "login": "HTML page in place of the file",
    "flip": "damaged or altered.\n  pinned SHA-256: [0-9a-f]{64}\n  found: +[0-9a-f]{64}",
    "long": "longer than the pinned size",
    "endless": "longer than the pinned size",
    "no range, cut": "was cut",
}


@pytest.mark.parametrize("fault", LASTING_FAULTS)
def test_a_lasting_fault_is_named_and_harms_nothing(site, server, monkeypatch, fault):
    site.add("old")
    site.install("old")
    site.add("new")
    server.lasting = fault
    monkeypatch.setenv("NETLINK_TIMEOUT", "0.1" if fault == "silent" else "15")
    with pytest.raises(ResourceError, match=LASTING_FAULTS[fault]):
        resources.install("new", source=server.url)
    assert site.is_absent("new")
    assert site.is_whole("old")
    server.lasting = None
    monkeypatch.delenv("NETLINK_TIMEOUT")
    resources.install("new", source=server.url)
    assert site.is_whole("new")
    assert site.leftovers() == []


@pytest.mark.parametrize(
    ("faults", "starts_in_thirds"),
    [
        (["cut"], [0, 1]),
        (["cut", "cut"], [0, 1, 2]),
        (["stall"], [0, 1]),
        ([503, 503, 429], [0, 0, 0, 0]),
        ([503, 503, "cut", 503, 503], [0, 0, 0, 1, 1, 1]),
        (["cut", "no range"], [0, 1]),
        (["cut", "wrong range"], [0, 1]),
        (["cut", 416], [0, 1, 0]),
        (["flip"], [0, 0]),
    ],
)
def test_a_passing_fault_is_overcome(site, server, monkeypatch, faults, starts_in_thirds):
    third = site.add("a").stat().st_size // 3
    monkeypatch.setenv("NETLINK_TIMEOUT", "0.5" if "stall" in faults else "15")
    server.faults = list(faults)
    resources.install("a", source=server.url)
    assert site.is_whole("a")
    assert [start for _, start in server.requests] == [third * each for each in starts_in_thirds]


def test_a_trickle_counts_as_a_stall(site, server, monkeypatch):
    site.add("a")
    monkeypatch.setenv("NETLINK_TIMEOUT", "0.1")
    server.lasting = "trickle"
    with pytest.raises(ResourceError, match="stalled"):
        resources.install("a", source=server.url)


def test_the_next_run_resumes(site, server):
    wheel = site.add("a")
    server.faults, server.lasting = ["cut"], 503
    with pytest.raises(ResourceError):
        resources.install("a", source=server.url)
    server.lasting = None
    resources.install("a", source=server.url)
    assert server.requests[-1] == (f"/{wheel.name}", wheel.stat().st_size // 3)
    assert site.is_whole("a")


def test_a_fast_download_that_keeps_no_copy_still_resumes(site, server, monkeypatch):
    third = site.add("a", size=6_000_000).stat().st_size // 3
    monkeypatch.setattr(url_source, "_SAMPLE", 1)
    monkeypatch.setattr(url_source, "_WORTH_KEEPING", 1e9)
    server.faults, server.lasting = ["cut", "cut"], 503
    with pytest.raises(ResourceError):
        resources.install("a", source=server.url)
    assert server.requests[-1][1] == 2 * third
    server.lasting = None
    resources.install("a", source=server.url)
    assert 0 < server.requests[-1][1] < third
    assert site.is_whole("a")


@pytest.mark.parametrize("length", [1000, 10**6])
def test_a_bad_partial_download_is_replaced(site, server, length):
    site.add("a")
    (site.cache / "work").mkdir(parents=True)
    (site.cache / "work" / f"{resources.catalog()['a'].wheels[0].sha256}.part").write_bytes(bytes(length))
    resources.install("a", source=server.url)
    assert site.is_whole("a")


def test_downloads_run_side_by_side(site, server):
    for name in "abc":
        site.add(name)
    server.barrier = threading.Barrier(3)  # none is answered until all three have asked
    resources.install("a", "b", "c", source=server.url)
    assert not server.barrier.broken
    assert all(map(site.is_whole, "abc"))


def test_a_folder_needs_no_final_slash_and_keeps_its_query(site, server):
    wheel = site.add("a")
    server.folder = site.root
    resources.install("a", source=f"{server.url}wheels?token=1")
    assert server.requests[-1][0] == f"/wheels/{wheel.name}?token=1"


def test_credentials_are_sent_but_never_shown_or_stored(site, server, capfd):
    site.add("a")
    server.authorization = "Basic " + base64.b64encode(b"ann:s3cret").decode()
    url = server.url.replace("://", "://ann:s3cret@") + "?user=a@b&token=s3cret"
    shown = []
    for server.lasting in (404, 503, "login", "flip", "long", "no range, cut"):
        with pytest.raises(ResourceError) as caught:
            resources.install("a", source=url)
        shown += traceback.format_exception(caught.value)
    server.lasting = None
    resources.install("a", source=url)
    server.close()
    site.add("b")
    with pytest.raises(ResourceError, match="Connection refused") as caught:
        resources.install("b", source=url)
    shown += [*traceback.format_exception(caught.value), *capfd.readouterr()]
    shown += [f"{path} {path.read_bytes()}" for path in site.cache.rglob("*") if path.is_file()]
    assert server.url in "".join(shown)
    assert "s3cret" not in "".join(shown)


@pytest.mark.parametrize("password", ["s3cret", "s3/cret", "s3@cret", "s3?cret", "s3#cret"])
def test_awkward_passwords_are_hidden(password):
    shown = without_credentials(f"see http://ann:{password}@127.0.0.1:1/wheels now")
    assert "s3" not in shown
    assert "cret" not in shown


@pytest.mark.parametrize("source", ["ftp://ann:s3cret@127.0.0.1/w", "ann:s3cret@127.0.0.1/w"])
def test_a_mistyped_url_is_refused_without_its_password(site, source):
    site.add("a")
    with pytest.raises(ResourceError, match="must be a folder, a bundle") as caught:
        resources.install("a", source=source)
    assert "s3cret" not in str(caught.value)


def test_offline_opens_no_connection(site, server, monkeypatch):
    site.add("a")
    monkeypatch.setenv("NETLINK_OFFLINE", "1")
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("connected"))
    for source in (server.url, server.url + "bundle.zip", server.url + "folder"):
        with pytest.raises(ResourceError, match="NETLINK_OFFLINE is set"):
            resources.install("a", source=source)


def test_nothing_is_asked_when_all_is_installed(site, server):
    site.add("a")
    site.install("a")
    assert [each.fetched for each in resources.install("a", source=server.url + "bundle.zip")] == [False]
    assert server.requests == []
