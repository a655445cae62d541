"""`netlink convert`."""

from __future__ import annotations

import re
from pathlib import Path

import click

from netlink.formats import load


@click.command()
@click.argument("source", metavar="IN", type=click.Path(path_type=Path))
@click.argument("destination", metavar="OUT", type=click.Path(path_type=Path))
@click.option("--epoch", type=click.IntRange(0), help="Which .params file of an MXNet model to read.")
@click.option(
    "--input",
    "--input-shape",
    "shapes",
    multiple=True,
    metavar="[PORT=]SHAPE",
    help="The shape of one example, such as 3,224,224. With several inputs, give it once for each port.",
)
def convert(source: Path, destination: Path, epoch: int | None, shapes: tuple[str, ...]) -> None:
    """Convert a net: IN is NAME.netlink or NAME-symbol.json, and OUT is either of those or NAME.onnx."""
    by_port = dict(map(_port_and_shape, shapes))
    if len(by_port) < len(shapes) or ("" in by_port and len(shapes) > 1):
        raise click.BadParameter("With several shapes, each needs a port of its own.", param_hint="--input")
    net = load(source, epoch=epoch, input=by_port.get("", by_port or None))
    if destination.suffix.lower() == ".netlink":
        net.save(destination)
    else:
        net.export(destination)
    click.echo(f"Wrote {destination}.")


def _port_and_shape(text: str) -> tuple[str, tuple[int, ...]]:
    port, _, shape = text.rpartition("=")
    sizes = re.split(r"\s*[,xX]\s*|\s+", shape.strip("()[], "))
    if not all(size.isdecimal() and len(size) < 12 for size in sizes):
        raise click.BadParameter(f"{text!r} is not a shape such as 3,224,224.", param_hint="--input")
    return port, tuple(map(int, sizes))
