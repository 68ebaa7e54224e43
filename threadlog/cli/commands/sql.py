import sys
from collections.abc import Sequence

import click

from threadlog.cli.options import json_option, log_option
from threadlog.cli.output import print_rows
from threadlog.cli.projections import open_log_with, projection_option


@click.command("sql")
@click.argument("query")
@projection_option
@json_option
@log_option
def command(query: str, references: Sequence[str], as_json: bool) -> None:
    """Run one SELECT over the projections. QUERY may be - for standard input. Try SHOW TABLES."""
    print_rows(open_log_with(references).sync.sql(sys.stdin.read() if query == "-" else query), as_json)
