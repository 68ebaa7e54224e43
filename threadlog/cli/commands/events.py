from typing import Any

import click

from threadlog.cli.options import at_option, json_option, log_option, open_log
from threadlog.cli.output import print_json, print_rows
from threadlog.cli.subjects import subject_as_of
from threadlog.producers.rules.summaries import summary_of


@click.command("events")
@click.argument("thread_or_run", required=False)
@click.option("--thread", help="A thread's id.")
@click.option("--run", help="A run's id.")
@click.option("--type", "event_types", multiple=True, help="Only this event type; may be repeated.")
@click.option("--category", help="Only this category, such as message.")
@click.option("--after", type=int, metavar="SEQ", help="The first events after this seq, not the last ones.")
@click.option("--limit", type=click.IntRange(min=0), default=200, show_default=True)
@at_option
@json_option
@log_option
def command(
    thread_or_run: str | None,
    thread: str | None,
    run: str | None,
    event_types: tuple[str, ...],
    category: str | None,
    after: int | None,
    limit: int,
    at: str | None,
    as_json: bool,
) -> None:
    """List the journal of a thread or run, in order. With neither, that of the latest run."""
    log, thread_id, run_id = subject_as_of(open_log(), at, thread_or_run, thread, run)
    rows: list[dict[str, Any]] = []
    if thread_id is not None:
        rows = log.sync.events.list_by_thread(
            thread_id, run_id=run_id, event_types=event_types, category=category, after_seq=after, limit=limit
        )
    if as_json:
        return print_json(rows)
    shown = [
        row | {"at": row["created_at"][:19].replace("T", " "), "content": summary_of(row["content"])}
        for row in rows
    ]
    return print_rows(shown, False, ("seq", "at", "event_type", "content"), "No events.")
