from contextlib import suppress
from typing import Any

import click

from threadlog.cli.options import at_option, json_option, log_option, open_log
from threadlog.cli.output import print_json
from threadlog.cli.stories import print_history
from threadlog.cli.subjects import subject_as_of
from threadlog.schemas.errors import NotFound


@click.command("history")
@click.argument("thread_or_run", required=False)
@click.option("--thread", help="A thread's id.")
@click.option("--run", help="A run's id.")
@click.option("--deleted", is_flag=True, help="Also show deleted items, marked as such.")
@click.option("--routine", is_flag=True, help="Also show lease renewals, usage and pending writes.")
@click.option("--after", "after_seq", type=int, default=0, metavar="SEQ", help="Only items after this seq.")
@click.option("--limit", type=click.IntRange(min=0), help="Only the first so many items.")
@at_option
@json_option
@log_option
def command(
    thread_or_run: str | None,
    thread: str | None,
    run: str | None,
    at: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Tell the story of a thread or run, in order. With neither, that of the latest run."""
    log, thread_id, run_id = subject_as_of(open_log(), at, thread_or_run, thread, run)
    items = []
    if thread_id is not None:
        with suppress(NotFound):  # It exists now, but had not begun at that moment.
            items = log.sync.history(thread_id=thread_id, run_id=run_id, **options)
    if as_json:
        print_json(items)
    else:
        print_history(items)
