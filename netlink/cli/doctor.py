"""`netlink doctor`."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

import click

from netlink.devices.report import report

_INDENT = 10


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print the report for a program.")
@click.option("--require-gpu", is_flag=True, help="Exit with status 1 unless some GPU is usable.")
def doctor(as_json: bool, require_gpu: bool) -> None:
    """Show the platform, the driver, each GPU's verdict and the paclets. Downloads nothing."""
    facts = report()
    lines = (f"{label:<{_INDENT}}{text}" for label, text in _lines(facts))
    click.echo(json.dumps(facts, indent=2) if as_json else "\n".join(lines))
    if require_gpu and facts["reason"]:
        raise SystemExit(1)


def _lines(facts: dict[str, Any]) -> Iterator[tuple[str, str]]:
    pytorch = facts["pytorch"] or "not installed"
    yield "netlink", f"{facts['netlink']}, Python {facts['python']}, NumPy {facts['numpy']}, PyTorch {pytorch}"
    yield "Platform", f"{facts['platform']} ({facts['system']})"
    yield "CPU", "usable with {engine}, threads: {threads}".format(**facts["cpu"])
    if driver := facts["driver"]:
        versions = [driver["version"], driver["cuda"] and f"CUDA {driver['cuda']}"]
        yield "Driver", ", ".join(filter(None, [*versions, driver["path"]]))
    for gpu in facts["gpus"]:
        memory = f", {gpu['memory'] / 2**30:.0f} GiB" if gpu["memory"] else ""
        yield f"GPU {gpu['number']}", f"{gpu['name']}, compute capability {gpu['compute_capability']}{memory}"
        if gpu["usable"]:
            tested = "has passed the self-test" if gpu["self_test_passed"] else "the self-test runs on first use"
            fetched = "" if gpu["downloaded"] else f"{gpu['paclet']} is fetched and "
            yield "", f"usable with {gpu['engine']}; {fetched}{tested}"
        else:
            yield from _problem("", gpu)
    if not facts["gpus"]:
        yield from _problem("GPU", facts)
    for position, paclet in enumerate(facts["paclets"]):
        yield "" if position else "Paclets", "{name} {version}: {state}".format(**paclet)
    yield "Cache", facts["cache"]
    for position, (name, value) in enumerate(facts["environment"].items()):
        yield "" if position else "Settings", f"{name}={value}"


def _problem(label: str, facts: dict[str, Any]) -> Iterator[tuple[str, str]]:
    yield label, f"not usable: {facts['reason']}"
    yield "", f"found: {facts['found']}"
    yield "", f"needs: {facts['needed']}"
    yield "", facts["remedy"]
