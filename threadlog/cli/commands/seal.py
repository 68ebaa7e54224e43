import click

from threadlog.cli.options import json_option, log_option, open_log
from threadlog.cli.output import json_text, progress_bar


@click.command("seal")
@json_option
@log_option
def command(as_json: bool) -> None:
    """Print a digest of the log so far, always as JSON. Keep it elsewhere, for `verify --seal`."""
    log = open_log()
    with progress_bar("Sealing") as progress:
        seal = log.sync.seal(progress)
    click.echo(json_text(seal))
    click.echo(f"Sealed the log with the digest {seal['digest']}.", err=True)
