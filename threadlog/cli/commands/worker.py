import asyncio
import logging
import signal
from typing import Any

import click

from threadlog.cli.output import plain
from threadlog.cli.workers import worker_for, worker_options


@click.command("worker")
@click.argument("graphs", nargs=-1, required=True, metavar="[NAME=]MODULE:GRAPH...")
@click.option(
    "--drain-seconds", type=float, default=10, show_default=True, help="Time to finish runs on a stop."
)
@worker_options
def command(graphs: tuple[str, ...], drain_seconds: float, **options: Any) -> None:
    """Keep finishing the runs of workers that died, until SIGTERM or Ctrl-C.

    A graph goes by NAME, or else by its attribute's name; that must be the name its runs were started with.
    """

    async def work() -> None:
        stopping = asyncio.Event()
        async with worker_for(graphs, **options) as worker:
            for number in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(number, stopping.set)
            click.echo(f"Worker {worker.worker_id} is sweeping for orphans.")
            worker.start_sweeping(
                lambda run: click.echo(plain(f"{run.run_id} {run.status} {run.stop_reason or ''}"))
            )
            await stopping.wait()
            await worker.shutdown(drain_seconds)

    logging.basicConfig(format="%(levelname)s %(message)s")
    logging.getLogger("kafka").setLevel(logging.CRITICAL)
    asyncio.run(work())
