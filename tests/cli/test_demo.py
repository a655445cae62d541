import re
import subprocess
import sys

from click.testing import CliRunner

from netlink.cli.main import main


def test_the_demo_reaches_97_percent(engine):
    result = CliRunner().invoke(main, ["demo"])
    assert result.exit_code == 0, result.output
    assert float(re.search(r"accuracy: ([\d.]+)%", result.output)[1]) >= 97
    assert f"on CPU with {engine}" in result.output


def test_an_error_is_a_message_and_a_status():
    result = CliRunner().invoke(main, ["demo", "--device", "TPU"])
    assert result.exit_code == 1
    assert "TPU" in result.output
    assert isinstance(result.exception, SystemExit)


def test_a_warning_is_a_plain_message(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    done = subprocess.run([sys.executable, "-m", "netlink", "demo", "--device", "GPU"], capture_output=True, text=True)
    assert done.returncode == 0
    assert "Warning: The GPU cannot be used" in done.stderr
    assert ".py:" not in done.stderr
