"""One thread's queued commands, and deciding the next group of records from them.

A thread has one group in flight at a time. That keeps its writes in order when some are sent again,
and whatever queues up meanwhile goes out together in the next.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice

from threadlog.log.groups import Member
from threadlog.producers.command import Ticket
from threadlog.producers.rules.fencing import require_owner
from threadlog.projections.state import Thread
from threadlog.schemas.base import Fact, Role, Stamp
from threadlog.schemas.codec import encode_body
from threadlog.schemas.control import Barrier
from threadlog.schemas.errors import LimitExceeded

MAX_WRITE_BYTES = 256 * 2**20
MAX_GROUP_COMMANDS = 512
_MAX_REMEMBERED_WRITERS = 16
_STRENGTH: dict[Role, int] = {"data": 0, "decision": 1, "exclusive": 2, "erasure": 3}


@dataclass(slots=True)
class Group:
    role: Role = "data"
    members: list[Member] = field(default_factory=list)
    shares: list[tuple[Ticket, int]] = field(default_factory=list)
    """Each command, and how many of the events are its own."""
    size: int = 0
    basis: int = 0
    stamp: Stamp = field(init=False)
    """What its records share, once it is sent."""
    has_counted: bool = False
    is_void: bool = False
    """For good: no copy of it that is still on its way can count."""

    def counted(self, thread: Thread, facts: Sequence[Fact]) -> None:
        start = 0
        for ticket, count in self.shares:
            ticket.answer(thread, facts[start : start + count])
            start += count
        self.has_counted = True


@dataclass(slots=True)
class Lane:
    thread_id: str
    partition: int
    tickets: deque[Ticket] = field(default_factory=deque)
    unsettled: Group | None = None
    """Sent, and not yet known to count or to be void."""
    needs_sync: bool = False
    needs_barrier: bool = False
    losses: int = 0

    def next_group(self, thread: Thread, now: int, finished: list[Ticket]) -> Group | None:
        """Decide queued commands in order. Those that write nothing move to `finished`."""
        if self.unsettled is not None or self.needs_barrier:
            return Group("decision", [(Barrier(), encode_body(Barrier()), 0)])
        group = Group()
        while self.tickets and not group.members and not self.needs_sync:
            self._decide_first(group, thread, now, finished)
        if not group.members:
            return None
        for ticket in islice(self.tickets, 1, MAX_GROUP_COMMANDS):
            command = ticket.command
            # A decision ends the group, since the next command has to see what it changed.
            if group.role != "data" or command.index or group.size >= command.joins_below_bytes:
                break
            try:
                if not _add(group, ticket, thread, now):
                    break
            except Exception:
                break  # It will be first in the next group, and get its refusal there.
        if group.role == "data" and len(thread.head.gate.writers) >= _MAX_REMEMBERED_WRITERS:
            group.role = "decision"  # Lets every reader forget those writers.
        return group

    def _decide_first(self, group: Group, thread: Thread, now: int, finished: list[Ticket]) -> None:
        ticket, refusal = self.tickets[0], None
        if ticket.command.index and getattr(thread, f"{ticket.command.index}_from"):
            self.needs_sync = True  # It has only just come to the front; the next round loads its index.
            return
        try:
            if _add(group, ticket, thread, now):
                return
        except Exception as error:
            refusal = error
        # Stale state can only make a write void, but it could make a refusal wrong.
        if not ticket.is_fresh:
            self.needs_sync = True
            return
        ticket.error = refusal
        if refusal is None:
            ticket.answer(thread, ())
        finished.append(self.tickets.popleft())
        # Its caller may have to act on a failure before the next command is decided.
        self.needs_sync = ticket.on_failure is not None and refusal is not None


def require_writable(size: int) -> None:
    if size > MAX_WRITE_BYTES:
        raise LimitExceeded(f"a write of {size} bytes is past the limit of {MAX_WRITE_BYTES}")


def _add(group: Group, ticket: Ticket, thread: Thread, now: int) -> bool:
    command = ticket.command
    for fence in command.fences:
        require_owner(thread, fence)
    events = command.decide(thread, now)
    if not events:
        return False
    epochs = {fence.run_id: fence.epoch for fence in command.fences}
    role: Role = "exclusive" if command.index else group.role
    members, size = [], 0
    for event in events:
        body = encode_body(event)
        members.append((event, body, epochs.get(vars(event).get("run_id", ""), 0) if epochs else 0))
        size += len(body.fields)
        if _STRENGTH[event.role] > _STRENGTH[role]:
            role = event.role
    if role == "erasure" and group.members:
        # They would share its leave to be stale, and compacting them would break up its group.
        return False
    require_writable(size)
    group.role = role
    group.members += members
    group.shares.append((ticket, len(members)))
    group.size += size
    return True
