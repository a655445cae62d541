import signal
from importlib.util import find_spec
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


def pytest_configure():
    # A shell starts a background job with Ctrl-C ignored, and the tests that press it would then wait for ever.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(params=["mxnet", "torch"])
def engine(request, monkeypatch):
    """Run the test once on each engine."""
    if request.param == "torch" and not find_spec("torch"):
        pytest.skip("PyTorch is not installed")
    monkeypatch.setenv("NETLINK_ENGINE", request.param)
    return request.param


@pytest.fixture(scope="session")
def shared():
    """The folder of real data and models that may lie beside the checkout."""
    if not SHARED.is_dir():
        pytest.skip("there is no ../shared folder")
    return SHARED
