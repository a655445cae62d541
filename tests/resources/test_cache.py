import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from netlink import resources
from netlink.errors import ResourceError
from netlink.resources import cache, integrity
from tests.resources.support import flip

SAMPLES = Path(__file__).parent / "samples"


@pytest.fixture
def hashed(monkeypatch):
    """The files that are hashed after their installation."""
    paths, sha256_of = [], integrity.sha256_of
    monkeypatch.setattr(integrity, "sha256_of", lambda path: paths.append(path.name) or sha256_of(path))
    return paths


@pytest.fixture
def administrators(site, monkeypatch):
    """A copy of a cache that holds `a`, on NETLINK_RESOURCE_PATH. Nothing can be written to it, even by root."""
    site.add("a")
    key = site.install("a").name
    shutil.copytree(site.cache, site.root / "admin")
    shutil.rmtree(site.cache)
    monkeypatch.setenv("NETLINK_RESOURCE_PATH", f"{site.root / 'absent'}{os.pathsep}{site.root / 'admin'}")
    write_json = cache.write_json
    monkeypatch.setattr(cache, "write_json", lambda path, note: "admin" not in path.parts and write_json(path, note))
    return site.root / "admin" / "paclets" / key


def test_first_use_installs_requirements_and_says_so(site, monkeypatch, capsys, hashed):
    site.add("a")
    site.add("b", requires=["a"])
    monkeypatch.setenv("NETLINK_SOURCE", str(site.wheels))
    assert not resources.is_installed("b")
    runtime = resources.require("b")
    assert [key.rpartition("-")[0] for key in runtime.paclets] == ["a-1.0", "b-1.0"]
    assert capsys.readouterr() == ("", f"netlink: installing a, b from {site.wheels} (403 kB)\n")
    assert resources.require("b") == runtime
    assert capsys.readouterr() == ("", "")
    assert hashed == []


@pytest.mark.parametrize(
    "damage",
    [flip, Path.unlink, lambda path: path.write_bytes(b""), lambda path: shutil.rmtree(path.parent)],
    ids=["same size and time", "deleted", "emptied", "folder emptied"],
)
def test_a_change_is_noticed_and_mended(site, monkeypatch, damage):
    site.add("a")
    library = site.install("a") / "lib/liba.so"
    damage(library)
    monkeypatch.setenv("NETLINK_OFFLINE", "1")
    assert not resources.is_installed("a")
    assert [each.state for each in resources.list() if each.name == "a"] == ["damaged"]
    with pytest.raises(ResourceError, match=r"liba\.so (has changed|is missing).*fetching it again failed"):
        resources.require("a")
    monkeypatch.setenv("NETLINK_SOURCE", str(site.wheels))
    resources.require("a")
    assert site.is_whole("a")


def test_verify_finds_rot_that_no_stamp_shows(site, monkeypatch):
    site.add("a")
    monkeypatch.setattr(integrity, "_stamp", lambda file, path: {"size": file.size, "inode": 1})
    flip(site.install("a") / "lib/liba.so")
    assert resources.is_installed("a")
    with pytest.raises(ResourceError, match=r"liba\.so has changed"):
        resources.verify()
    assert not resources.is_installed("a")
    assert [each.fetched for each in resources.verify(repair=True, source=site.wheels)] == [True]
    assert site.is_whole("a")


def test_an_empty_folder_is_not_a_paclet(site):
    site.add("a")
    (site.cache / "paclets" / resources.catalog()["a"].key).mkdir(parents=True)
    assert not resources.is_installed("a")
    site.install("a")
    assert site.is_whole("a")


@pytest.mark.parametrize("receipt", [b"", b"[]", b'{"format": 1, "stamps": 3}', b'{"format": 99}'])
def test_a_bad_receipt_costs_one_hashing(site, hashed, receipt):
    site.add("a")
    (site.install("a") / integrity.RECEIPT).write_bytes(receipt)
    assert resources.is_installed("a")
    assert resources.is_installed("a")
    assert hashed == ["liba.so"]


def test_unflushed_files_are_hashed_once_after_a_restart(site, monkeypatch, hashed):
    site.add("a")
    monkeypatch.setattr(integrity, "_boot", lambda: "first")
    site.install("a")
    for boot in ("first", "second", "third"):
        monkeypatch.setattr(integrity, "_boot", lambda boot=boot: boot)
        assert resources.is_installed("a")
        assert len(hashed) == (boot != "first")


def test_a_moved_cache_works(site, monkeypatch, hashed):
    site.add("a")
    site.install("a")
    monkeypatch.setenv("NETLINK_CACHE_DIR", str(site.cache.rename(site.root / "a new place")))
    assert resources.require("a").installed[0][1].is_relative_to(site.root / "a new place")
    assert hashed == []


def test_a_read_only_copy_is_hashed_once(administrators, hashed):
    assert resources.require("a").installed[0][1] == administrators
    assert resources.require("a").installed[0][1] == administrators
    assert hashed == ["liba.so"]
    with pytest.raises(ResourceError, match="read-only cache"):
        resources.remove("a")


def test_a_large_copy_is_not_hashed_at_each_start_when_nothing_is_writable(administrators, monkeypatch, hashed):
    monkeypatch.setenv("NETLINK_CACHE_DIR", os.devnull + "/cache")
    monkeypatch.setattr(integrity, "_ALWAYS_AFFORDABLE", 1000)
    assert resources.is_installed("a")
    assert hashed == []
    with (administrators / "lib/liba.so").open("r+b") as file:
        file.write(b"changed")
    assert not resources.is_installed("a")


def test_a_damaged_read_only_copy_is_passed_over(site, administrators, capsys):
    flip(administrators / "lib/liba.so")
    with pytest.raises(ResourceError, match=r"admin.*has changed"):
        resources.verify()
    resources.verify(repair=True, source=site.wheels)
    assert "still damaged" in capsys.readouterr().err
    assert resources.require("a").installed[0][1].is_relative_to(site.cache)


def test_other_users_can_read_whatever_the_umask(site):
    site.add("a")
    umask = os.umask(0o077)
    try:
        folder = site.install("a")
    finally:
        os.umask(umask)
    for path in [site.cache, folder.parent, folder, *folder.rglob("*")]:
        assert path.stat().st_mode & 0o7 == (0o5 if path.is_dir() else 0o4), path


def test_an_unwritable_cache_is_explained(site, monkeypatch):
    site.add("a")
    monkeypatch.setenv("NETLINK_CACHE_DIR", os.devnull + "/cache")
    with pytest.raises(ResourceError, match="set NETLINK_CACHE_DIR to a writable folder"):
        site.install("a")


def test_free_space_is_checked_before_any_download(site, server, monkeypatch):
    site.add("a")
    usage = shutil.disk_usage(site.root)._replace(free=500_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(ResourceError, match=r"needs 60\d kB of free space in .* which has 500 kB"):
        resources.install("a", source=server.url)
    assert server.requests == []


def test_versions_lie_side_by_side_until_pruned(site):
    site.add("a", "1.0")
    old = site.install("a")
    site.add("a", "2.0")
    new = site.install("a")
    (site.cache / "paclets" / "notes").mkdir()
    assert old.is_dir()
    assert resources.prune() == ([old], [])
    assert sorted(new.parent.iterdir()) == [new, new.parent / "notes"]
    assert resources.remove("a") == [new]
    assert resources.remove("a") == []


def test_what_a_live_process_uses_is_not_deleted(site):
    site.add("a", "1.0")
    folder = site.install("a")
    code = "import sys, pathlib; from netlink.resources import cache; cache.mark_in_use(pathlib.Path(sys.argv[1]))"
    command = [sys.executable, "-c", f"{code}; print(flush=True); input()", folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as worker:
        worker.stdout.readline()
        with pytest.raises(ResourceError, match="in use by a running program: a"):
            resources.remove("a")
        assert site.is_whole("a")
        site.add("a", "2.0")
        assert resources.prune() == ([], [folder])
        worker.kill()
    assert resources.prune() == ([folder], [])


def test_only_pinned_files_leave_a_wheel(site):
    site.add("a", unlisted=[("../../../../escaped", b"x"), ("a/other.so", b"x")])
    site.install("a")
    assert [path.name for path in site.root.parent.rglob("*") if path.name in ("escaped", "other.so")] == []


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [("size = 400000", "size = 1000", "longer than the pinned 1,000 bytes"), ('"a/liba.so"', '"a/x"', "does not hold")],
)
def test_a_member_that_is_not_as_pinned_is_refused(site, old, new, cause):
    site.add("a")
    entry = site.catalog / "a.toml"
    entry.write_text(entry.read_text().replace(old, new))
    with pytest.raises(ResourceError, match=cause):
        site.install("a")
    assert site.is_absent("a")


@pytest.mark.parametrize(
    ("old", "new"), [("size = 400000", "size = 1000"), ("offset = ", "offset = 1"), ("crc32 = ", "crc32 = 1")]
)
def test_a_streamed_member_that_is_not_as_pinned_is_refused(site, old, new):
    site.with_offsets = True
    site.add("a")
    entry = site.catalog / "a.toml"
    entry.write_text(entry.read_text().replace(old, new))
    with pytest.raises(ResourceError, match="does not hold what the catalog lists"):
        site.install("a")
    assert site.is_absent("a")


@pytest.mark.usefixtures("either_unpacking")
def test_many_files_and_two_paclets_from_one_wheel(site):
    files = {
        "libempty.so": b"",
        "libzeros.so": bytes(20_000_000),
        "libnoise.so": os.urandom(2_500_000),
        "libx.so": b"x",
    }
    site.add("a", files=files)
    (site.catalog / "b.toml").write_text((site.catalog / "a.toml").read_text().replace('name = "a"', 'name = "b"'))
    site.contents["b"] = files
    site.install("a", "b")
    assert site.is_whole("a")
    assert site.is_whole("b")


def test_a_folder_names_all_that_it_lacks_or_has_damaged(site):
    a, b, c = site.add("a"), site.add("b"), site.add("c")
    a.unlink()
    b.unlink()
    flip(c)
    with pytest.raises(ResourceError, match=f"{a.name}\n  {b.name}"):
        site.install("a", "b", "c")
    with pytest.raises(ResourceError, match="damaged or altered"):
        site.install("c")
    assert c.exists()


@pytest.mark.skipif(resources.current_platform() != "linux-x86_64", reason="the samples are for Linux")
def test_format_1_still_opens(site, monkeypatch):
    monkeypatch.setenv("NETLINK_CATALOG", str(SAMPLES / "catalog"))
    (installed,) = resources.install(source=SAMPLES / "bundle-1.zip")
    assert (installed.folder / "lib/libsample.so").read_bytes() == b"sample\n"
    shutil.rmtree(site.cache)
    shutil.copytree(SAMPLES / "cache-1", site.cache)
    assert resources.is_installed("sample")
    assert resources.loaded() == (resources.Library("/cache/lib/libsample.so", "1.0", "sample"),)
