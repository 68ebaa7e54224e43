import os
import signal
from contextlib import suppress
from typing import TextIO

import click

from threadlog.cli.options import Mistake, log_option, open_log
from threadlog.schemas.errors import InvalidInput
from threadlog.server.access import Access


@click.command("serve")
@click.option(
    "--host", default="127.0.0.1", show_default=True, help="Any but a loopback address needs a token."
)
@click.option("--port", type=click.IntRange(0, 65535), default=8642, show_default=True, help="0 picks one.")
@click.option(
    "--token-file",
    type=click.File(errors="replace"),
    help="Holds the bearer token that requests must carry. Default: THREADLOG_SERVE_TOKEN.",
)
@click.option(
    "--allow-host",
    "allowed_hosts",
    multiple=True,
    metavar="NAME",
    help="A further name to accept in the Host header; may be repeated. Needs a token.",
)
@log_option
def command(host: str, port: int, token_file: TextIO | None, allowed_hosts: tuple[str, ...]) -> None:
    """Serve a web page and a read-only HTTP API."""
    token = token_file.read().strip() if token_file else os.environ.get("THREADLOG_SERVE_TOKEN")
    try:
        access = Access(host, token, allowed_hosts)
    except InvalidInput as error:
        raise Mistake(str(error)) from error
    try:
        from threadlog.server.listening import Server
    except ModuleNotFoundError as error:
        raise click.ClickException(f"{error.name} is missing: pip install 'threadlog[serve]'") from error
    server = Server(open_log(), access, port)
    # uvicorn raises the signal again once it has stopped, and the log has yet to be closed by then.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        click.echo(f"Serving {server.url}")
        server.run()
