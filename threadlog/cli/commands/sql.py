import sys
from collections.abc import Sequence

import click

from threadlog.cli.options import Mistake, as_of, at_option, json_option, log_option, open_log
from threadlog.cli.output import print_rows
from threadlog.cli.projections import load_projection, projection_option


@click.command("sql")
@click.argument("query")
@projection_option
@at_option
@click.option("--thread", help="With --at: replay only this thread, and take a seq as its own.")
@json_option
@log_option
def command(query: str, references: Sequence[str], at: str | None, thread: str | None, as_json: bool) -> None:
    """Run one SELECT over the projections. QUERY may be - for standard input. Try SHOW TABLES."""
    if thread is not None and at is None:
        raise Mistake("--thread goes with --at; otherwise filter with WHERE")
    projections = list(map(load_projection, references))
    log = as_of(open_log(), at, thread)
    for projection in projections:
        log.engine.queries.offer(projection)
    print_rows(log.sync.sql(sys.stdin.read() if query == "-" else query), as_json)
