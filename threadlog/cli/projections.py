"""`--projection`, for the commands that run SQL."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from threadlog.cli.options import Mistake, load_object, open_log

if TYPE_CHECKING:
    from threadlog.handle import ThreadLog
    from threadlog.projections.derived import Projection

projection_option = click.option(
    "--projection",
    "references",
    metavar="MODULE:NAME",
    multiple=True,
    envvar="THREADLOG_PROJECTIONS",
    help="A custom projection that the query reads. Default: those in THREADLOG_PROJECTIONS.",
)


def load_projection(reference: str) -> "Projection":
    from threadlog.projections.derived import Projection

    if not isinstance(found := load_object(reference), Projection):
        raise Mistake(f"{reference} is not a threadlog.Projection")
    return found


def open_log_with(references: Sequence[str]) -> "ThreadLog":
    """A projection is caught up only if a query reads it, so that a failing one stops no other."""
    projections = list(map(load_projection, references))
    log = open_log()
    for projection in projections:
        log.engine.queries.offer(projection)
    return log
