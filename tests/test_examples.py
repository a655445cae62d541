"""The examples, as users run them, on the real data."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"


@pytest.fixture
def run(shared):
    def output(example, folder):
        command = [sys.executable, "-B", "-X", "utf8", EXAMPLES / f"{example}.py", shared / "data" / folder]
        done = subprocess.run(command, capture_output=True, encoding="utf-8")
        assert done.returncode == 0, done.stderr
        return done.stdout

    return output


def figures(output, label):
    return [float(number) for number in re.findall(r"\d+\.\d+", re.search(f"{label}: (.*)", output)[1])]


def test_sms_lstm(run):
    output = run("sms_lstm", "sms-spam")
    assert figures(output, "held-out accuracy")[0] > 0.97
    assert "['ham' 'spam']" in output


def test_temperature_forecast(run):
    output = run("temperature_forecast", "timeseries")
    assert figures(output, "the net")[0] < 0.95 * figures(output, "same as yesterday")[0]


@pytest.mark.heavy
def test_character_transformer(run):
    output = run("character_transformer", "sms-spam")
    losses = figures(output, "loss in each round")
    assert losses == sorted(losses, reverse=True)
    assert losses[-1] < 2.1
    assert len({"you", "the", "to", "and", "i", "me", "in", "is"} & set(output.split("i will ", 1)[1].split())) >= 2


@pytest.mark.heavy
def test_mnist_autoencoder(run):
    output = run("mnist_autoencoder", "mnist")
    assert figures(output, "mean square error")[0] < figures(output, "mean image instead")[0] / 4


@pytest.mark.heavy
def test_mnist_resnet(run):
    assert figures(run("mnist_resnet", "mnist"), "test accuracy")[0] > 0.985
