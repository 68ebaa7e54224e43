from collections.abc import Sequence

import click

from threadlog.cli.options import json_option, log_option, open_log
from threadlog.cli.output import plain, print_rows, progress_bar
from threadlog.cli.projections import load_projection
from threadlog.schemas.errors import ProjectionFailed


@click.command("project")
@click.argument("references", metavar="[MODULE:NAME]...", nargs=-1)
@click.option("--drop", metavar="NAME", multiple=True, help="First remove this projection's tables.")
@json_option
@log_option
def command(references: Sequence[str], drop: Sequence[str], as_json: bool) -> None:
    """Build custom projections or catch them up, and list them. Query one with sql --projection."""
    projections = list(map(load_projection, references))
    log, has_failed = open_log(), False
    for name in drop:
        log.sync.drop_projection(name)
    for projection in projections:
        try:
            with progress_bar(f"Building {projection.name}") as progress:
                log.sync.project(projection, progress)
        except ProjectionFailed as error:
            click.echo(f"Error: {plain(error)}", err=True)
            has_failed = True
    columns = ["name", "version", "state", "behind", "tables"]
    print_rows(log.sync.projections(), as_json, columns, empty="No custom projections.")
    if has_failed:
        raise click.exceptions.Exit(1)
