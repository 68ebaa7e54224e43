import re
from typing import Any

import click

from threadlog.cli.feeds import START_HELP, feed_options, run_until_stopped
from threadlog.cli.options import log_option, open_log
from threadlog.cli.output import plain
from threadlog.producers.rules.summaries import summary_of
from threadlog.projections.feeds.flat import as_json, flat_record
from threadlog.schemas.base import Fact
from threadlog.schemas.journal import JournalEntry
from threadlog.schemas.values import load_json

_SUMMARY_CHARS = 160
_TELLING_FIELDS = (
    "status",
    "outcome",
    "action",
    "name",
    "owner_worker_id",
    "model_name",
    "total_tokens",
    "checkpoint_id",
    "erased_by",
    "reason",
    "stop_reason",
    "error",
)
# JSON lets these stand unescaped, but a terminal obeys them.
_STEERING = re.compile(r"[\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


@click.command("tail")
@click.option(
    "--start",
    help=f"One of {START_HELP}, or the seq after which to show one --thread. "
    "Default: end, but beginning with --name or --no-follow.",
)
@click.option("--name", help="Read as this subscription, and move its position.")
@click.option("--limit", type=click.IntRange(min=1), help="End after this many events.")
@feed_options
@click.option("--json", "json_lines", is_flag=True, help="Print one JSON object a line.")
@log_option
def command(start: str | None, name: str | None, limit: int | None, json_lines: bool, **options: Any) -> None:
    """Print events as they happen, until SIGTERM or Ctrl-C."""
    log = open_log()
    start = start or ("end" if options["follow"] and name is None else "beginning")
    begin = int(start) if re.fullmatch(r"[0-9]{1,19}", start) else start

    async def show() -> None:
        shown = 0
        async with log.subscribe(name, start=begin, mark_caught_up=options["follow"], **options) as events:
            async for item in events:
                if not isinstance(item, Fact):
                    click.echo("Caught up; waiting for new events.", err=True)
                    continue
                click.echo(_json_line(log.engine.log.identity.log_id, item) if json_lines else _line(item))
                shown += 1
                if shown == limit:
                    events.acknowledge()
                    return

    run_until_stopped(show())


def _json_line(log_id: str, fact: Fact) -> str:
    return _STEERING.sub(lambda match: f"\\u{ord(match[0]):04x}", as_json(flat_record(log_id, fact)))


def _line(fact: Fact) -> str:
    event = fact.event
    if isinstance(event, JournalEntry):
        summary = f"{event.event_type}: {summary_of(load_json(event.content))}"
    else:
        fields = vars(event)
        summary = " ".join(
            f"{name}={fields[name]}" for name in _TELLING_FIELDS if fields.get(name) is not None
        )
    if len(summary) > _SUMMARY_CHARS:
        summary = summary[: _SUMMARY_CHARS - 1] + "…"
    cells = (fact.at, fact.thread_id, fact.seq, f"{fact.kind:<18}", fact.run_id or "-", summary)
    return "  ".join(map(plain, cells)).rstrip()
