import sys

import click

from threadlog.cli.options import json_option, log_option, open_log
from threadlog.cli.output import print_rows


@click.command("sql")
@click.argument("query")
@json_option
@log_option
def command(query: str, as_json: bool) -> None:
    """Run one SELECT over the projections. QUERY may be - for standard input. Try SHOW TABLES."""
    print_rows(open_log().sync.sql(sys.stdin.read() if query == "-" else query), as_json)
