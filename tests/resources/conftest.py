import os
import zipfile
from pathlib import Path

import pytest

from netlink import resources
from netlink.resources import url_source
from tests.resources.support import Server, Site


@pytest.fixture
def site(tmp_path, monkeypatch):
    return Site(tmp_path, monkeypatch)


@pytest.fixture
def server(site, monkeypatch):
    monkeypatch.setattr(url_source, "PAUSES", (0.01,) * len(url_source.PAUSES))
    server = Server(site.wheels)
    yield server
    server.close()


@pytest.fixture(params=[False, True], ids=["saved", "streamed"])
def either_unpacking(site, request):
    site.with_offsets = request.param


@pytest.fixture(scope="session")
def real_wheels(tmp_path_factory):
    """A folder with every Linux wheel of the catalog. NETLINK_TEST_WHEELS names one, to save the download."""
    if folder := os.environ.get("NETLINK_TEST_WHEELS"):
        return Path(folder)
    folder = tmp_path_factory.mktemp("real")
    path = resources.bundle("mxnet-cpu", "mxnet-cu112", output=folder / "all.zip")
    with zipfile.ZipFile(path) as archive:
        archive.extractall(folder)
    path.unlink()
    return folder / "wheels"
