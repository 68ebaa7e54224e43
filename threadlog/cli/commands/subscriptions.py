import click

from threadlog.cli.feeds import START_HELP, SUBSCRIPTION_COLUMNS
from threadlog.cli.options import json_option, log_option, open_log
from threadlog.cli.output import print_rows


@click.group("subscriptions", invoke_without_command=True, subcommand_metavar="[COMMAND] [ARGS]...")
@json_option
@log_option
def command(as_json: bool) -> None:
    """List the named subscriptions with their lag, or reset or delete one."""
    if click.get_current_context().invoked_subcommand is None:
        print_rows(open_log().sync.subscriptions(), as_json, SUBSCRIPTION_COLUMNS, "No subscriptions.")


@command.command()
@click.argument("name")
@click.option("--to", required=True, help=f"One of {START_HELP}.")
@log_option
def reset(name: str, to: str) -> None:
    """Move a subscription that nobody is reading."""
    log = open_log()
    log.sync.reset_subscription(name, to)
    print_rows([row for row in log.sync.subscriptions() if row["name"] == name], False, SUBSCRIPTION_COLUMNS)


@command.command()
@click.argument("name")
@log_option
def delete(name: str) -> None:
    """Forget a subscription that nobody is reading."""
    open_log().sync.delete_subscription(name)
    click.echo(f"Deleted subscription {name}.")
