"""What `tail`, `relay`, `subscriptions` and `status` share."""

import asyncio
import logging
import signal
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])

SUBSCRIPTION_COLUMNS = ("name", "members", "lag", "oldest_waiting_at", "error")
START_HELP = "beginning, end, a position or an ISO-8601 time"


def _none_if_empty(ctx: click.Context, parameter: click.Parameter, names: tuple[str, ...]) -> object:
    return names or None


def feed_options(command: F) -> F:
    """They go by the names that `subscribe` takes."""
    repeatable: dict[str, Any] = {"multiple": True, "callback": _none_if_empty}
    options = (
        click.option(
            "--kind", "kinds", help="Only this kind, such as 'run.*'; may be repeated.", **repeatable
        ),
        click.option("--thread", "threads", help="Only this thread; may be repeated.", **repeatable),
        click.option(
            "--follow/--no-follow", default=True, help="Wait for new events, or end on catching up."
        ),
    )
    for option in reversed(options):
        command = option(command)
    return command


def run_until_stopped(work: Coroutine[Any, Any, None]) -> None:
    """SIGTERM and Ctrl-C cancel the work, which then saves its position."""

    async def main() -> None:
        task = asyncio.create_task(work)
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        with suppress(asyncio.CancelledError):
            await task

    logging.getLogger("kafka").setLevel(logging.CRITICAL)
    asyncio.run(main())
