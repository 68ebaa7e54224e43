import time

import click

from threadlog.cli.options import json_option, log_option, open_log
from threadlog.cli.output import print_json, progress_bar


@click.command("rebuild")
@json_option
@log_option
def command(as_json: bool) -> None:
    """Discard the projections and replay the log. Workers may go on running."""
    log, started = open_log(), time.monotonic()
    with progress_bar("Replaying") as progress:
        log.sync.rebuild(progress)
    seconds, status = time.monotonic() - started, log.sync.status()
    if as_json:
        print_json({"events": status["events"], "threads": status["threads"], "seconds": round(seconds, 3)})
    else:
        click.echo(
            f"Rebuilt {status['events']:,} events of {status['threads']:,} threads in {seconds:.1f} s."
        )
