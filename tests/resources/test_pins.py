import pytest

from netlink import resources
from netlink.errors import ResourceError
from netlink.resources import pins
from netlink.resources.platforms import PLATFORMS


def test_the_catalog_covers_its_platforms(site):
    assert {platform: list(resources.catalog(platform)) for platform in PLATFORMS if resources.catalog(platform)} == {
        "linux-x86_64": ["cuda-11", "cudnn-8", "gnu-runtime", "mxnet-cpu", "mxnet-cu112"],
        "macos-x86_64": ["mxnet-cpu"],
    }
    with pytest.raises(ResourceError, match="mxnet-cu112 does not exist for macos-x86_64, only for linux-x86_64"):
        pins.find("mxnet-cu112", "macos-x86_64")


def test_the_gpu_set(site):
    paclets = pins.with_requirements(["mxnet-cu112"], "linux-x86_64", every_stand_in=True)
    assert [paclet.name for paclet in paclets] == ["gnu-runtime", "cuda-11", "cudnn-8", "mxnet-cu112"]
    assert round(sum(paclet.download_size for paclet in paclets[1:]) / 1e9, 2) == 2.14
    assert (paclets[-1].least_driver, paclets[-1].least_cuda) == ("450.80.02", 11000)
    for wheel in (wheel for paclet in paclets for wheel in paclet.wheels if wheel.project.startswith("nvidia")):
        assert any(file.path.startswith("licenses/") for file in wheel.files)


def test_which_cards_have_code(site):
    paclet = resources.catalog("linux-x86_64")["mxnet-cu112"]
    cards = ["3.5", "5.0", "5.2", "6.1", "7.5", "8.0", "8.9", "9.0", "10.0", "12.0"]
    assert [card for card in cards if resources.has_code_for(paclet, card)] == cards[1:7]


def test_a_site_can_replace_a_pin(site):
    site.add("mxnet-cpu", "2.0")
    assert resources.catalog()["mxnet-cpu"].version == "2.0"


def test_an_unknown_name_gets_a_suggestion(site):
    for command in (resources.require, resources.install, resources.verify, resources.remove):
        with pytest.raises(ResourceError, match="Did you mean 'mxnet-cpu'"):
            command("mxnet_cpu")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("format = 1", "format = 2", "has format 2"),
        ("format = 1", "format = ", "line 1"),
        ('version = "1.0"', "", "lacks the key 'version'"),
        ('version = "1.0"', "version = 1.0", "1.0 is not a valid version"),
        ('name = "a"', 'name = "b"', "belongs in b.toml"),
        ('"lib/liba.so"', '"../liba.so"', "not a valid path"),
        ('"lib/liba.so"', '"/lib/liba.so"', "not a valid path"),
        ('filename = "', 'filename = "../', "not a valid filename"),
        ("requires = []", "require = []", "Did you mean 'requires'"),
        ("requires = []", 'requires = "b"', "must be a list"),
        ("requires = []", 'requires = ["a"]', "require each other"),
        ("requires = []", 'engine = "lib/x.so"', "not among its files"),
    ],
)
def test_a_bad_paclet_file_is_refused(site, old, new, cause):
    site.add("a", requires=[])
    path = site.catalog / "a.toml"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(ResourceError, match=cause):
        site.install("a")


def test_a_paclet_file_saved_on_windows_reads_the_same(site):
    site.add("a")
    before, path = resources.catalog()["a"], site.catalog / "a.toml"
    path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert resources.catalog()["a"] == before


def test_an_absent_site_catalog_is_an_error(site):
    site.catalog.rmdir()
    with pytest.raises(ResourceError, match="NETLINK_CATALOG must be a readable folder"):
        resources.catalog()
