"""`netlink demo`."""

from __future__ import annotations

import click

from netlink.training.demo import run_demo


@click.command()
@click.option("--device", default="CPU", show_default=True, help="CPU, GPU or Automatic.")
def demo(device: str) -> None:
    """Train on the bundled handwritten digits and print the accuracy."""
    trained, accuracy, count = run_demo(device)
    click.echo(trained)
    click.echo(f"Trained on {trained.training.device} with {trained.training.engine}.")
    click.echo(f"Held-out accuracy: {accuracy:.1%} on {count} digits that training never saw.")
