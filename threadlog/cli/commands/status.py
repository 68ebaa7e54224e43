import click

from threadlog.cli.options import json_option, log_option, open_log
from threadlog.cli.output import plain, print_json


@click.command("status")
@json_option
@log_option
def command(as_json: bool) -> None:
    """Describe the log and count what it holds."""
    status = open_log().sync.status()
    if as_json:
        print_json(status)
        return
    for name, value in status.items():
        if isinstance(value, dict):
            value = ", ".join(f"{count:,} {label}" for label, count in sorted(value.items())) or "none"
        click.echo(f"{name.replace('_', ' '):<24}{plain(value)}")
