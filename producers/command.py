"""A request to write to one thread, and its way back to the caller."""

import asyncio
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from threadlog.producers.rules.fencing import Fence
from threadlog.projections.reads import Index
from threadlog.projections.state import Thread
from threadlog.schemas.base import Event, Fact

T = TypeVar("T")
MAX_GROUP_BYTES = 8 * 2**20


@dataclass(slots=True)
class Command(Generic[T]):
    thread_id: str
    decide: Callable[[Thread, int], Sequence[Event]]
    """From the thread's state and the time, to events. Called again each time that they are void."""
    answer: Callable[[Thread, Sequence[Fact]], T]
    """The caller's result, from the state just after the events counted."""
    fences: Sequence[Fence] = ()
    index: Index = None
    """The index that `decide` reads. Its events then count only if nothing at all came between."""
    joins_below_bytes: int = MAX_GROUP_BYTES
    """Earlier commands share a group with this one, and `decide` does not see them, up to this size."""
    size: int = 0
    """About how many bytes the command holds while it waits. A small one may leave this out."""


def no_answer(thread: Thread, facts: Sequence[Fact]) -> None:
    return None


class Ticket:
    """A command in the queue. Its caller, if it has one, waits on `future` or `done`."""

    __slots__ = ("command", "done", "error", "future", "is_fresh", "on_failure", "queued_at", "result")

    def __init__(self, command: Command[Any], queued_at: float) -> None:
        self.command = command
        self.queued_at = queued_at
        self.is_fresh = False
        self.result: Any = None
        self.error: BaseException | None = None
        self.future: asyncio.Future[None] | None = None
        self.done: threading.Event | None = None
        self.on_failure: Callable[[BaseException], None] | None = None

    def answer(self, thread: Thread, facts: Sequence[Fact]) -> None:
        try:
            self.result = self.command.answer(thread, facts)
        except Exception as error:
            self.error = error


def notify(tickets: Sequence[Ticket]) -> None:
    """Wake the callers, each event loop once."""
    by_loop: dict[asyncio.AbstractEventLoop, list[asyncio.Future[None]]] = {}
    for ticket in tickets:
        if ticket.future is not None:
            by_loop.setdefault(ticket.future.get_loop(), []).append(ticket.future)
        elif ticket.done is not None:
            ticket.done.set()
        elif ticket.error is not None and ticket.on_failure is not None:
            ticket.on_failure(ticket.error)
    for loop, futures in by_loop.items():
        with suppress(RuntimeError):  # The loop has closed, and its callers with it.
            loop.call_soon_threadsafe(_complete, futures)


def _complete(futures: Sequence[asyncio.Future[None]]) -> None:
    for future in futures:
        if not future.done():
            future.set_result(None)
