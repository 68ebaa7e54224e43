"""What `threadlog worker` and `threadlog recover` share: making a worker from the user's graphs."""

import re
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any, TypeVar

import click

import threadlog
from threadlog.cli.options import Mistake, load_object, log_option, required_address
from threadlog.producers.rules.leases import (
    DEFAULT_GRACE_SECONDS,
    DEFAULT_LEASE_SECONDS,
    DEFAULT_MAX_ATTEMPTS,
)

if TYPE_CHECKING:
    from threadlog.producers.worker.worker import Worker

F = TypeVar("F", bound=Callable[..., Any])


def _partitions(ctx: click.Context, parameter: click.Parameter, text: str | None) -> list[int] | None:
    if text is None:
        return None
    spans = [re.fullmatch(r" *([0-9]{1,4})(?:-([0-9]{1,4}))? *", part) for part in text.split(",")]
    if not all(spans):
        raise Mistake(f"{text!r} is not a list of partitions such as 0-3,8")
    return [n for span in spans if span for n in range(int(span[1]), int(span[2] or span[1]) + 1)]


_OPTIONS = (
    click.option("--lease-seconds", type=float, default=DEFAULT_LEASE_SECONDS, show_default=True),
    click.option("--grace-seconds", type=float, default=DEFAULT_GRACE_SECONDS, show_default=True),
    click.option("--max-attempts", type=int, default=DEFAULT_MAX_ATTEMPTS, show_default=True),
    click.option("--serde", metavar="MODULE:NAME", help="The checkpoints' serializer, if not the default."),
    click.option("--context", metavar="MODULE:NAME", help="A function from the run to the graph's context."),
    click.option("--follow", metavar="0-3,8", callback=_partitions, help="Only runs in these partitions."),
    log_option,
)


def worker_options(command: F) -> F:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


@asynccontextmanager
async def worker_for(
    references: Sequence[str],
    *,
    serde: str | None,
    context: str | None,
    follow: list[int] | None,
    **options: Any,
) -> AsyncIterator["Worker"]:
    graphs: dict[str, Any] = {}
    for reference in references:
        graphs |= _graphs_at(reference)
    serializer = load_object(serde) if serde else None
    async with threadlog.open(required_address(), create=False, serde=serializer, follow=follow) as log:
        yield log.worker(graphs, context=load_object(context) if context else None, **options)


def _graphs_at(reference: str) -> Mapping[str, Any]:
    """`[name=]module:attribute` is a graph, a mapping of them, or a function that gives either."""
    from langgraph.graph import StateGraph
    from langgraph.pregel import Pregel

    name, _, location = reference.rpartition("=")
    found = load_object(location)
    if callable(found):
        found = found()
    named = found if isinstance(found, Mapping) else {name or location.partition(":")[2]: found}
    graphs = {
        name: graph.compile() if isinstance(graph, StateGraph) else graph for name, graph in named.items()
    }
    if not all(isinstance(graph, Pregel) for graph in graphs.values()):
        raise Mistake(f"{location} is not a LangGraph graph, or a mapping of names to graphs")
    # The module may have compiled them against a handle of its own.
    return {name: graph.copy({"checkpointer": None}) for name, graph in graphs.items()}
