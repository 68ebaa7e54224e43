import click

from threadlog.cli.options import json_option, log_option, open_log
from threadlog.cli.output import print_rows


@click.command("effects")
@click.option("--run", help="Only this run's.")
@click.option("--unresolved", is_flag=True, help="Only those with an intent and no result.")
@json_option
@log_option
def command(run: str | None, unresolved: bool, as_json: bool) -> None:
    """List the outside actions that runs have taken or begun."""
    rows = open_log().sync.effects.list(run_id=run, unresolved=unresolved)
    print_rows(rows, as_json, ("key", "run_id", "name", "state", "intended_at", "arguments"), "No effects.")
