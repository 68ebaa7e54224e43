"""Printing rows as JSON or as a table."""

import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any

import click
from pydantic_core import to_json
from rich.cells import cell_len, set_cell_size

from threadlog.projections.progress import Progress

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_PIPED_CELL_WIDTH = 200
_LEAST_CELL_WIDTH = 36  # A UUID stays whole, so that it can be copied.
_GAP = "  "


def json_text(value: object, indent: int | None = None) -> str:
    """Valid JSON always: NaN and the infinities are written as strings."""
    return to_json(value, indent=indent, inf_nan_mode="strings", bytes_mode="base64", fallback=str).decode()


def print_json(value: object) -> None:
    click.echo(json_text(value, indent=2))


def plain(value: object) -> str:
    """One line in which an agent's text cannot steer the terminal."""
    if value is None:
        return ""
    if isinstance(value, datetime):
        return value.strftime("%Y-%m-%d %H:%M:%S")
    text = json_text(value) if isinstance(value, dict | list | tuple | bool) else str(value)
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


def print_rows(
    rows: Sequence[Mapping[str, Any]],
    as_json: bool,
    columns: Sequence[str] | None = None,
    empty: str = "No rows.",
) -> None:
    """JSON has every column; a table has `columns`."""
    if as_json:
        print_json(rows)
    elif not rows:
        click.echo(empty)
    else:
        names = list(columns or rows[0])
        print_table(names, ([row[name] for name in names] for row in rows))


def print_table(names: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [[plain(cell) for cell in row] for row in [names, *rows]]
    widths = _fitted([max(map(cell_len, column)) for column in zip(*lines, strict=True)])
    lines.insert(1, ["-" * width for width in widths])
    click.echo("\n".join(_GAP.join(map(_cell, line, widths)).rstrip() for line in lines))


def _fitted(widths: list[int]) -> list[int]:
    """Narrow the widest columns until the table fits the terminal."""
    cap = _PIPED_CELL_WIDTH
    if sys.stdout.isatty():
        room = shutil.get_terminal_size().columns - len(_GAP) * (len(widths) - 1)
        while cap > _LEAST_CELL_WIDTH and sum(min(width, cap) for width in widths) > room:
            cap -= 1
    return [min(width, cap) for width in widths]


def _cell(text: str, width: int) -> str:
    return set_cell_size(text, width) if cell_len(text) <= width else set_cell_size(text, width - 1) + "…"


@contextmanager
def progress_bar(label: str) -> Iterator[Progress]:
    """On stderr: a bar in a terminal, and a line for each tenth elsewhere."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn
    from rich.progress import Progress as Bar

    console = Console(stderr=True)
    columns = (*Bar.get_default_columns(), MofNCompleteColumn())
    with Bar(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task, shown = bar.add_task(label, total=None), 0

        def report(done: int, total: int) -> None:
            nonlocal shown
            bar.update(task, completed=done, total=total)
            if not console.is_terminal and total and (tenths := 10 * done // total) > shown:
                shown = tenths
                click.echo(f"{label}: {done:,} of {total:,}", err=True)

        yield report
