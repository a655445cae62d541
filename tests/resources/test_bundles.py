import json
import zipfile

import pytest

from netlink import resources
from netlink.errors import ResourceError
from netlink.resources.selection import for_gpus
from tests.resources.support import flip


@pytest.fixture
def bundle(site):
    site.add("a")
    site.add("b", requires=["a"])
    return resources.bundle("b", output=site.wheels / "site.zip", source=site.wheels)


@pytest.fixture(params=["file", "url"])
def source(request, bundle, server):
    return bundle if request.param == "file" else server.url + bundle.name


def repack(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    change(members)
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)


def test_a_bundle_holds_the_wheels_unchanged_and_is_reproducible(site, bundle):
    with zipfile.ZipFile(bundle) as archive:
        assert all(archive.read(f"wheels/{wheel.name}") == wheel.read_bytes() for wheel in site.wheels.glob("*.whl"))
    again = resources.bundle(["b"], output=site.root / "site.zip", source=bundle)
    assert again.read_bytes() == bundle.read_bytes()
    assert not list(site.root.glob(".*"))
    assert not site.cache.exists()


def test_a_bundle_installs_all_that_it_holds(site, source):
    assert [each.name for each in resources.install(source=source)] == ["a", "b"]
    assert site.is_whole("a")
    assert site.is_whole("b")
    assert site.leftovers() == []
    assert not any(each.fetched for each in resources.install(source=source))


def test_a_bundle_works_offline_under_any_name_and_unpacked(site, bundle, monkeypatch):
    monkeypatch.setenv("NETLINK_OFFLINE", "1")
    with zipfile.ZipFile(bundle) as archive:
        archive.extractall(site.root / "unpacked")
    resources.install("a", source=site.root / "unpacked")
    resources.install("b", source=bundle.rename(site.root / "my bundle").as_uri())
    assert site.is_whole("b")


def test_a_bundle_download_resumes(site, bundle, server):
    server.faults = [None, "cut"]
    resources.install("b", source=server.url + bundle.rename(site.wheels / "latest").name)
    assert server.requests[-1][1] > 0
    assert site.is_whole("b")


def test_a_truncated_bundle_is_refused(site, bundle, source):
    data = bundle.read_bytes()
    just_after_a_wheel = data.index(b"PK\x05\x06") + 22
    for length in (len(data) - 1, len(data) // 3, just_after_a_wheel):
        bundle.write_bytes(data[:length])
        with pytest.raises(ResourceError, match="is truncated"):
            resources.install(source=source)
    assert site.is_absent("a")
    bundle.write_bytes(data)
    resources.install(source=source)


def test_no_flipped_bit_gives_a_wrong_file_or_a_traceback(site):
    site.add("a", size=20)
    bundle = resources.bundle("a", output=site.root / "small.zip", source=site.wheels)
    size, refused = bundle.stat().st_size, 0
    for position in range(0, size, 3):
        flip(bundle, position)
        try:
            resources.install(source=bundle, progress=False)
            assert site.is_whole("a")
            resources.remove("a")
        except ResourceError:
            refused += 1
            assert site.is_absent("a")
        flip(bundle, position)
    assert refused > size / 3 * 0.8  # the rest are dates and the like


WHEEL = "wheels/site_b-1.0-py3-none-any.whl"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda members: members.update({WHEEL: members[WHEEL][:-1] + b"x"}), "damaged or altered.\n  pinned SHA-256"),
        (lambda members: members.update({WHEEL: members[WHEEL] + bytes(10**6)}), "longer than the pinned"),
        (lambda members: members.pop(WHEEL), "altered: it lacks wheels/site_b"),
        (lambda members: members.update({"../../escaped": b"x"}), "altered: it holds '../../escaped'"),
        (lambda members: members.update({"netlink-bundle.json": b"[]"}), "manifest cannot be read"),
        (lambda members: members.update({"netlink-bundle.json": b'{"format": 2}'}), "has format 2"),
        (lambda members: members.pop("netlink-bundle.json"), "not a netlink bundle"),
    ],
)
def test_an_altered_bundle_is_refused(site, bundle, source, change, cause):
    repack(bundle, change)
    with pytest.raises(ResourceError, match=cause):
        resources.install(source=source)
    assert site.is_absent("b")
    assert not list(site.root.parent.rglob("escaped"))


def test_a_bundle_cannot_vouch_for_its_own_wheels(site, bundle):
    pinned, key = (site.catalog / "b.toml").read_text(), resources.catalog()["b"].key
    site.add("b", files={"libb.so": b"other code"}, requires=["a"])
    other = resources.bundle("b", output=site.root / "other.zip", source=site.wheels)
    (site.catalog / "b.toml").write_text(pinned)

    def claim_the_pinned_key(members):
        manifest = json.loads(members["netlink-bundle.json"])
        manifest["paclets"]["b"] = key
        members["netlink-bundle.json"] = json.dumps(manifest)

    repack(other, claim_the_pinned_key)
    with pytest.raises(ResourceError, match="altered"):
        resources.install(source=other)
    assert site.is_absent("b")


@pytest.mark.parametrize("names", [[], ["b"]])
def test_a_bundle_for_another_catalog_is_refused(site, source, names):
    site.add("b", "2.0", requires=["a"])
    with pytest.raises(ResourceError, match=r"another catalog version.* b-1\.0-.* pins b-2\.0-"):
        resources.install(names, source=source)
    assert site.is_absent("a")


def test_a_bundle_for_another_platform_is_refused(site):
    site.add("a", platform="windows-x86_64")
    bundle = resources.bundle("a", output=site.root / "b.zip", platform="win_amd64", source=site.wheels)
    site.add("a")
    for names in ([], ["a"]):
        with pytest.raises(ResourceError, match="for another platform: windows-x86_64"):
            resources.install(names, source=bundle)


def test_a_bundle_says_what_it_lacks(site, source):
    site.add("c")
    with pytest.raises(ResourceError, match="does not hold c, only a, b"):
        resources.install("c", source=source)


def test_a_bundle_holds_stand_ins_that_this_system_does_not_need(site):
    site.add("spare", files={"libc.so.6": b"x"})
    site.add("a", stand_ins=["spare"])
    bundle = resources.bundle("a", output=site.root / "b.zip", source=site.wheels)
    assert [each.name for each in resources.install(source=bundle)] == ["spare", "a"]


def test_a_failed_bundle_leaves_the_old_one(site, bundle):
    before = bundle.read_bytes()
    flip(next(site.wheels.glob("site_a*")))
    with pytest.raises(ResourceError, match="damaged or altered"):
        resources.bundle("b", output=bundle, source=site.wheels)
    assert bundle.read_bytes() == before
    assert not list(site.wheels.glob(".*"))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"platform": "linux-x68_64"}, "Did you mean 'linux-x86_64'"),
        ({"platform": "macos-arm64"}, "Add --python"),
        ({"platform": "macos-x86_64", "gpu": "8.6"}, "No NVIDIA GPU"),
        ({"platform": "linux-x86_64", "gpu": "3.5"}, "too old: the least is 5.0"),
        ({"gpu": "RTX 3090"}, "not a compute capability"),
        ({"python": 3.1}, "such as '3.12'"),
        ({"output": "."}, "must name a file"),
        ({"output": "absent/bundle.zip"}, "No such file"),
    ],
)
def test_bad_options_are_refused(site, monkeypatch, options, cause):
    monkeypatch.chdir(site.root)
    monkeypatch.setenv("NETLINK_OFFLINE", "1")
    with pytest.raises(ResourceError, match=cause):
        resources.bundle(**{"output": "bundle.zip"} | options)


@pytest.mark.parametrize(
    ("gpu", "platform", "selection"),
    [
        ("8.9", "linux-x86_64", (["mxnet-cpu", "mxnet-cu112"], [])),
        ("9.0", "linux-x86_64", (["mxnet-cpu"], ["9.0"])),
        ([(5, 2), 12.0], "linux-x86_64", (["mxnet-cpu", "mxnet-cu112"], ["12.0"])),
        ("8.6", "linux-aarch64", ([], ["8.6"])),
    ],
)
def test_what_a_card_needs(site, gpu, platform, selection):
    assert for_gpus(gpu, platform) == selection
