"""`netlink resources`: the pinned engine and CUDA libraries."""

from __future__ import annotations

import json
from collections.abc import Sequence

import click

from netlink import resources as manager
from netlink.resources.paclet import size_text

_names = click.argument("names", nargs=-1, metavar="[NAME]...")
_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
_source = click.option(
    "--from", "source", metavar="FOLDER|BUNDLE|URL", help="Where the wheels are. [default: NETLINK_SOURCE, else pip]"
)
_gpu = click.option(
    "--gpu", multiple=True, metavar="CAPABILITY", help="Add what a card of this compute capability, such as 8.6, needs."
)


@click.group()
def resources() -> None:
    """Install, verify and bundle the pinned engine and CUDA libraries."""


@resources.command("list")
@_json
def list_paclets(as_json: bool) -> None:
    """Show this platform's paclets and their state."""
    listed, platform, cache = manager.list_paclets(), manager.current_platform(), str(manager.cache_dir())
    if as_json:
        paclets = [_as_dict(each) for each in listed]
        click.echo(json.dumps({"platform": platform, "cache_dir": cache, "paclets": paclets}, indent=2))
    elif listed:
        rows = [
            (paclet.name, paclet.version, size_text(paclet.download_size), state, str(folder or paclet.description))
            for paclet, state, folder in listed
        ]
        _print_table([("NAME", "VERSION", "DOWNLOAD", "STATE", ""), *rows])
    else:
        click.echo(f"There are no paclets for {platform}, where PyTorch is the engine.")


@resources.command()
@_names
@_source
@_gpu
def install(names: tuple[str, ...], source: str | None, gpu: tuple[str, ...]) -> None:
    """Install paclets with all that they require.

    With no NAME and no --gpu: all that a bundle holds, or else what this machine can use.
    """
    results = manager.install(names, source=source, gpu=list(gpu))
    for each in results:
        click.echo(f"{each.name} {each.version}: {'installed' if each.fetched else 'already'} in {each.folder}")
    if not results:
        click.echo(f"No paclet is needed on {manager.current_platform()}, where PyTorch is the engine.")


@resources.command()
@_names
@click.option("--repair", is_flag=True, help="Fetch again whatever has changed or is missing.")
@_source
def verify(names: tuple[str, ...], repair: bool, source: str | None) -> None:
    """Hash every installed file, and compare it with the catalog."""
    results = manager.verify(names, repair=repair, source=source)
    for each in results:
        click.echo(f"{each.name} {each.version}: {'repaired' if each.fetched else 'verified'} in {each.folder}")
    if not results:
        click.echo("No paclet is installed, so there is nothing to verify.")


@resources.command()
@_names
@click.option("--output", "-o", required=True, metavar="FILE", help="The bundle to write, a zip file.")
@click.option("--platform", metavar="PLATFORM", help="Such as linux-x86_64. [default: this machine's]")
@_gpu
@click.option("--python", metavar="VERSION", help="Add netlink and its dependencies for this Python, such as 3.12.")
@_source
def bundle(
    names: tuple[str, ...],
    output: str,
    platform: str | None,
    gpu: tuple[str, ...],
    python: str | None,
    source: str | None,
) -> None:
    """Pack paclets into one file, for a machine with no network.

    With no NAME and no --gpu: the CPU engine.
    """
    import zipfile

    path = manager.bundle(names, output=output, platform=platform, gpu=list(gpu), python=python, source=source)
    with zipfile.ZipFile(path) as archive:
        click.echo(f"Wrote {path} ({size_text(path.stat().st_size)}).\n{archive.read('README.txt').decode()}", nl=False)


@resources.command()
@_json
def loaded(as_json: bool) -> None:
    """Show the libraries that the latest run really mapped."""
    libraries = manager.loaded()
    if as_json:
        click.echo(json.dumps({"libraries": [vars(each) for each in libraries]}, indent=2))
    elif libraries:
        _print_table(
            [("ORIGIN", "VERSION", "PATH"), *((each.origin, each.version or "-", each.path) for each in libraries)]
        )
    else:
        click.echo(f"No run is on record in {manager.cache_dir()}.")


@resources.command()
@click.argument("names", nargs=-1, required=True, metavar="NAME...")
def remove(names: tuple[str, ...]) -> None:
    """Delete paclets from the cache, unless a running program uses them."""
    click.echo("\n".join(f"Removed {folder}" for folder in manager.remove(names)) or "Not installed; nothing removed.")


@resources.command()
def prune() -> None:
    """Delete partial downloads, and versions that the catalog no longer pins."""
    removed, in_use = manager.prune()
    lines = [*(f"Removed {folder}" for folder in removed), *(f"Kept {folder}, which is in use" for folder in in_use)]
    click.echo("\n".join(lines) or "The cache holds no old versions.")


def _as_dict(listed: manager.Listed) -> dict[str, object]:
    paclet = listed.paclet
    return {
        "name": paclet.name,
        "version": paclet.version,
        "description": paclet.description,
        "state": listed.state,
        "installed": listed.installed,
        "path": listed.folder and str(listed.folder),
        "download_size": paclet.download_size,
        "installed_size": paclet.installed_size,
        "requires": paclet.requires,
        "capabilities": [f"{major}.{minor}" for major, minor in paclet.capabilities],
        "least_driver": paclet.least_driver,
        "wheels": [{"filename": each.filename, "size": each.size, "sha256": each.sha256} for each in paclet.wheels],
    }


def _print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
