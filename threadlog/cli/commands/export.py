import re
import sys
from collections.abc import Sequence

import click

from threadlog.cli.options import json_option, log_option
from threadlog.cli.output import plain, print_json
from threadlog.cli.projections import open_log_with, projection_option


@click.command("export")
@click.argument("source")
@click.argument("path")
@click.option(
    "--format", type=click.Choice(["parquet", "avro", "jsonl", "csv"]), help="Default: by PATH's suffix."
)
@projection_option
@json_option
@log_option
def command(source: str, path: str, format: str | None, references: Sequence[str], as_json: bool) -> None:
    """Write a table, or a SELECT's rows, to the file PATH. SOURCE may be - for standard input."""
    source = sys.stdin.read() if source == "-" else source
    query = f"FROM {source}" if re.fullmatch(r"\w+(\.\w+)?", source) else source
    count = open_log_with(references).sync.export(query, path, format=format)
    if as_json:
        print_json({"path": path, "rows": count})
    else:
        click.echo(f"Wrote {count:,} {'row' if count == 1 else 'rows'} to {plain(path)}.")
