from dataclasses import asdict

import click

import threadlog
from threadlog.cli.options import json_option
from threadlog.cli.output import print_json, progress_bar


@click.command("copy")
@click.argument("source")
@click.argument("target")
@json_option
def command(source: str, target: str, as_json: bool) -> None:
    """Copy the log SOURCE to TARGET, each a folder or a kafka:// URL, with every seq and seal unchanged.

    Run it again to resume, or to bring a backup up to date. Workers may go on writing to SOURCE.
    """
    with threadlog.open(source, create=False) as log, progress_bar("Copying") as progress:
        copied = log.sync.copy_to(target, progress)
    if as_json:
        print_json(asdict(copied))
    else:
        click.echo(f"Copied {copied.records:,} records, {copied.bytes:,} bytes.")
    if copied.holds_erased:
        click.echo(
            "The target holds erased threads. After the last copy, run `erase --pending` on it.", err=True
        )
