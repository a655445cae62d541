import re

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
