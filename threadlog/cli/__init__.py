"""The `threadlog` command. Each subcommand is the `command` of a module in `commands`."""

import pkgutil
import sys
from importlib import import_module
from typing import Any

import click

from threadlog.cli import commands
from threadlog.cli.options import log_option
from threadlog.schemas.errors import ThreadlogError


class _Commands(click.Group):
    """Imports a subcommand only when it is wanted."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name.rstrip("_") for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        for module in pkgutil.iter_modules(commands.__path__):
            if module.name.rstrip("_") == cmd_name:
                command: click.Command = import_module(f"{commands.__name__}.{module.name}").command
                return command
        return None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ThreadlogError as error:
            raise click.ClickException(" ".join(str(error).split())) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="threadlog")
@log_option
def cli() -> None:
    """Inspect, recover and audit agent runs that are kept on an append-only log.

    Exit codes: 0 for success, 1 for a failure or a finding, 2 for a mistake in the command.
    """


def main() -> None:
    cli(sys.argv[1:], prog_name="threadlog")
