import click

from threadlog.cli.feeds import SUBSCRIPTION_COLUMNS
from threadlog.cli.options import json_option, log_option, open_log
from threadlog.cli.output import plain, print_json, print_rows


@click.command("status")
@json_option
@log_option
def command(as_json: bool) -> None:
    """Describe the log, count what it holds, and show how far each subscription lags."""
    status = open_log().sync.status()
    if as_json:
        print_json(status)
        return
    subscriptions = status.pop("subscriptions")
    for name, value in status.items():
        if isinstance(value, dict):
            value = ", ".join(f"{count:,} {label}" for label, count in sorted(value.items())) or "none"
        click.echo(f"{name.replace('_', ' '):<24}{plain(value)}")
    click.echo(f"{'subscriptions':<24}{len(subscriptions) or 'none'}")
    if subscriptions:
        click.echo()
        print_rows(subscriptions, False, SUBSCRIPTION_COLUMNS)
