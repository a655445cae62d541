"""The entry point."""

from __future__ import annotations

import warnings
from importlib import import_module
from typing import Any

import click

from netlink.errors import NetlinkError

# Each is the command of that name in the module of that name.
COMMANDS = ("demo", "doctor", "resources", "convert")


class _Commands(click.Group):
    """Imports only the command that runs, and turns netlink's errors into a message and status 1."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return getattr(import_module(f"netlink.cli.{cmd_name}"), cmd_name) if cmd_name in COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with warnings.catch_warnings():
                # The file and line of a warning would be click's, which tell the user nothing.
                warnings.showwarning = lambda message, *_, **__: click.echo(f"Warning: {message}", err=True)
                return super().invoke(ctx)
        except NetlinkError as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=_Commands, name="netlink", context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="netlink-nn")
def main() -> None:
    """Train and run neural nets on the MXNet engine."""
