"""Printing a history for people."""

from collections.abc import Mapping, Sequence
from typing import Any

import click

from threadlog.cli.output import plain


def print_history(items: Sequence[Mapping[str, Any]]) -> None:
    """One line for each item, under a heading whenever the run changes."""
    if not items:
        click.echo("Nothing happened.")
        return
    click.echo(plain(f"Thread {items[0]['thread_id']} (times in UTC)"))
    seq_width, kind_width = len(str(items[-1]["seq"])), max(len(item["kind"]) for item in items)
    run_id = None
    for item in items:
        if item["run_id"] != run_id:
            run_id = item["run_id"]
            click.echo(plain(f"Run {run_id}" if run_id else "Outside any run"))
        mark = f"[{item['deleted'].replace('_', ' ')}] " if item["deleted"] else ""
        when = item["at"][:19].replace("T", " ")
        click.echo(
            plain(
                f"  {item['seq']:>{seq_width}}  {when}  {item['kind']:<{kind_width}}  {mark}{item['summary']}"
            )
        )
