import asyncio
from dataclasses import asdict
from typing import Any

import click

from threadlog.cli.options import Mistake, json_option, open_log
from threadlog.cli.output import plain, print_json, print_rows
from threadlog.cli.workers import worker_for, worker_options

_COLUMNS = ("run_id", "thread_id", "status", "stop_reason", "error")


@click.command("recover")
@click.argument("graphs", nargs=-1, metavar="[[NAME=]MODULE:GRAPH]...")
@click.option("--dry-run", is_flag=True, help="Explain each orphan and change nothing. Needs no graph.")
@json_option
@worker_options
def command(graphs: tuple[str, ...], dry_run: bool, as_json: bool, **options: Any) -> None:
    """Finish the runs whose workers died, once. Exits with 1 if any orphan is left."""
    if dry_run:
        from threadlog.producers.recovery import find_orphans
        from threadlog.projections.waiting import blocking

        engine = open_log(follow=options["follow"]).engine
        orphans = blocking(find_orphans(engine, options["grace_seconds"], options["max_attempts"]))
        _explain([asdict(orphan) for orphan in orphans], as_json)
        return
    if not graphs:
        raise Mistake("name the graphs, as in `threadlog recover app:graph`, or pass --dry-run")

    async def recover() -> None:
        async with worker_for(graphs, **options) as worker:
            rows = [{name: getattr(run, name) for name in _COLUMNS} for run in await worker.recover()]
            print_rows(rows, as_json, empty="No run was recovered.")
            if left := await worker.orphans():
                names = ", ".join(f"{orphan.run_id} of graph {orphan.graph}" for orphan in left[:5])
                raise click.ClickException(plain(f"left {len(left)} unfinished ({names}); see --dry-run"))

    asyncio.run(recover())


def _explain(orphans: list[dict[str, Any]], as_json: bool) -> None:
    if as_json:
        print_json(orphans)
        return
    for orphan in orphans:
        click.echo(plain(f"Run {orphan.pop('run_id')} on thread {orphan.pop('thread_id')}"))
        orphan["action"] = orphan.pop("explanation")
        for name, value in orphan.items():
            click.echo(f"  {name.replace('_', ' '):<20}{plain(value) if value not in (None, []) else 'none'}")
    click.echo(f"{len(orphans)} orphaned, and nothing was changed." if orphans else "No orphans.")
