import asyncio
from pathlib import Path

import click

from threadlog.cli.options import given_address, log_option

DEFAULT_FOLDER = "threadlog-data"


@click.command("demo")
@click.option("--outputs", type=click.Path(path_type=Path), help="Where the agent's files go.")
@log_option
def command(outputs: Path | None) -> None:
    """Run an agent, kill a worker in mid-run, recover it, and rebuild every table by replay.

    Needs no API key. With no log named, it uses ./threadlog-data.
    """
    from threadlog.demo.story import tell

    address = given_address() or DEFAULT_FOLDER
    asyncio.run(
        tell(address, outputs or Path(DEFAULT_FOLDER if "://" in address else address) / "demo-outputs")
    )
