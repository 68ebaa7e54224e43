import re
from dataclasses import asdict
from datetime import timedelta
from typing import TYPE_CHECKING

import click

from threadlog.cli.options import Mistake, json_option, log_option, open_log
from threadlog.cli.output import plain, print_rows
from threadlog.schemas.errors import NotFound

if TYPE_CHECKING:
    from threadlog.producers.erasing import Erasure

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_COLUMNS = ("thread_id", "events", "bytes", "last_event_at")


def _period(ctx: click.Context, parameter: click.Parameter, text: str | None) -> timedelta | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"([0-9]{1,6}) ?([smhdw])", text.strip())):
        raise Mistake(f"{text!r} is not a period such as 30d, 12h or 90m (minutes)")
    return timedelta(seconds=int(match[1]) * _UNIT_SECONDS[match[2]])


@click.command("erase")
@click.argument("thread", required=False)
@click.option("--deleted", is_flag=True, help="Threads that were deleted, longer ago than --older-than.")
@click.option("--older-than", metavar="PERIOD", callback=_period, help="Such as 30d.")
@click.option("--idle-for", metavar="PERIOD", callback=_period, help="Threads with no event for this long.")
@click.option("--pending", is_flag=True, help="Only finish erasures that were cut short.")
@click.option("--dry-run", is_flag=True, help="List what would be erased.")
@click.option("--yes", is_flag=True, help="Do not ask first.")
@click.option("--by", help="Who erases, for the record. Default: your user name.")
@click.option("--reason", help="Why, for the record. It is kept for good.")
@json_option
@log_option
def command(
    thread: str | None,
    deleted: bool,
    older_than: timedelta | None,
    idle_for: timedelta | None,
    pending: bool,
    dry_run: bool,
    yes: bool,
    by: str | None,
    reason: str | None,
    as_json: bool,
) -> None:
    """Remove the bytes of THREAD, or of expired threads, for good. One event stays as evidence."""
    from threadlog.producers import erasing

    is_retention = deleted or idle_for is not None
    if deleted != (older_than is not None) or (thread is not None) + is_retention + pending != 1:
        raise Mistake("give a thread, or --deleted --older-than PERIOD, or --idle-for PERIOD, or --pending")
    engine = open_log().engine
    due: list[Erasure] = []
    if is_retention:
        due = erasing.expired(engine, older_than, idle_for)
    elif thread is not None:
        due = erasing.survey(engine, thread)
    if not dry_run:
        if due and not yes:
            what = f"thread {plain(due[0].thread_id)}" if len(due) == 1 else f"{len(due):,} threads"
            click.confirm(
                f"Erase {what}, {sum(one.events for one in due):,} events, for good?", abort=True, err=True
            )
        due = erasing.erase(
            engine, due, by, reason or ("retention" if is_retention else None), if_unchanged=is_retention
        )
    if thread is not None and not due:
        raise NotFound(f"there is nothing to erase of thread {thread}")
    print_rows([asdict(erasure) for erasure in due], as_json, _COLUMNS, "No erasure is left to do.")
    if due and not as_json:
        later = "" if engine.log.is_local else " The broker drops the bytes when it next compacts the topic."
        click.echo("Nothing was changed." if dry_run else f"Erased.{later}")
