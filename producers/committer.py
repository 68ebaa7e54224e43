"""The path of every write: decide, append, read up to the record, and decide again if it was void."""

import asyncio
import itertools
import logging
import random
import secrets
import threading
import time
from collections.abc import Callable, Sequence
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from threadlog.log.facts import register_schemas
from threadlog.log.groups import lay_out, record_key
from threadlog.log.interface import Outgoing
from threadlog.log.partitioning import partition_of
from threadlog.producers.command import MAX_GROUP_BYTES, Command, Ticket, notify
from threadlog.producers.lane import Group, Lane, require_writable
from threadlog.projections.projector import Projector
from threadlog.projections.reads import thread_with
from threadlog.projections.waiting import is_blocking
from threadlog.schemas.base import Fact, Stamp
from threadlog.schemas.control import Fragment
from threadlog.schemas.errors import (
    LogClosed,
    LogUnavailable,
    ThreadlogError,
    WriteContended,
    WriteOutcomeUnknown,
)

T = TypeVar("T")
MAX_QUEUED_COMMANDS = 100_000
MAX_QUEUED_BYTES = 512 * 2**20
MAX_ROUND_GROUPS = 1024
CLOSE_SECONDS = 10.0
_LOSSES_BEFORE_BARRIER = 2

logger = logging.getLogger("threadlog")


def wall_clock() -> int:
    return time.time_ns() // 1000


class Committer:
    """One thread works in rounds. A round appends the next group of every waiting lane in one commit."""

    def __init__(self, projector: Projector, clock: Callable[[], int] = wall_clock) -> None:
        self.clock = clock
        self._projector = projector
        self._log = projector.log
        self._writer = secrets.randbits(63)
        self._numbers = itertools.count(1)
        self._inbox: SimpleQueue[Ticket | None] = SimpleQueue()
        self._lanes: dict[str, Lane] = {}
        self._waiting: set[Ticket] = set()
        self._waiting_bytes = 0
        self._has_registered = False
        self._is_closed = False
        self._submit_lock = threading.Lock()
        self._thread = threading.Thread(target=self._work, name="threadlog-commit", daemon=True)
        self._thread.start()

    async def run(self, command: Command[T]) -> T:
        """Cancelling the caller does not recall the command: it lands whole or not at all."""
        ticket = Ticket(command, time.monotonic())
        if is_blocking.get():
            ticket.done = threading.Event()
            self._submit(ticket)
            ticket.done.wait()
        else:
            ticket.future = asyncio.get_running_loop().create_future()
            self._submit(ticket)
            await ticket.future
        if ticket.error is not None:
            raise ticket.error
        result: T = ticket.result
        return result

    def enqueue(self, command: Command[Any], on_failure: Callable[[BaseException], None]) -> None:
        """Write without waiting. The thread's later commands land after this one, or after `on_failure`."""
        ticket = Ticket(command, time.monotonic())
        ticket.on_failure = on_failure
        self._submit(ticket)

    def _submit(self, ticket: Ticket) -> None:
        size = ticket.command.size
        require_writable(size)
        # Asked before taking the lock, which another thread may have held at the moment of a fork.
        if not self._thread.is_alive():
            raise LogClosed("the log is closed, or was opened before this process forked")
        with self._submit_lock:
            if self._is_closed:
                raise LogClosed("the log is closed")
            if len(self._waiting) >= MAX_QUEUED_COMMANDS or self._waiting_bytes + size > MAX_QUEUED_BYTES:
                # No fault of this write, so a worker leaves the run for another attempt.
                raise LogUnavailable(
                    f"the queue for {self._log.address} is full, with {len(self._waiting)} writes of "
                    f"{self._waiting_bytes} bytes waiting"
                )
            self._waiting_bytes += size
            self._waiting.add(ticket)
            self._inbox.put(ticket)

    def close(self) -> None:
        """Let queued writes finish, and report those that the log has not confirmed in time."""
        with self._submit_lock:
            self._is_closed = True
            self._inbox.put(None)
        self._thread.join(CLOSE_SECONDS)
        if unconfirmed := list(self._waiting):
            error = WriteOutcomeUnknown(f"the log was closed with {len(unconfirmed)} writes unconfirmed")
            self._finish(unconfirmed, error)
            raise error

    def _work(self) -> None:
        is_draining = False
        while self._lanes or not is_draining:
            try:
                while True:
                    if ticket := self._inbox.get(block=not self._lanes and not is_draining):
                        self._lane(ticket.command.thread_id).tickets.append(ticket)
                    else:
                        is_draining = True
            except Empty:
                pass
            lanes = list(itertools.islice(self._lanes.values(), MAX_ROUND_GROUPS))
            try:
                self._round(lanes)
            except Exception as error:
                self._handle_failure(lanes, error)
            for lane in lanes:
                del self._lanes[lane.thread_id]
                if lane.tickets:
                    self._lanes[lane.thread_id] = lane  # To the back, so that every thread gets its turn.

    def _lane(self, thread_id: str) -> Lane:
        lane = self._lanes.get(thread_id)
        if lane is None:
            partition = partition_of(thread_id, self._log.identity.partitions)
            lane = self._lanes[thread_id] = Lane(thread_id, partition)
        return lane

    def _round(self, lanes: Sequence[Lane]) -> None:
        if not self._has_registered and lanes:
            register_schemas(self._log)
            self._has_registered = True
        self._refresh([lane for lane in lanes if lane.needs_sync or self._log.is_local])
        finished: list[Ticket] = []
        now = self.clock()
        try:
            groups = self._projector.locked(lambda: self._decide(lanes, now, finished))
        finally:
            self._finish(finished)
        if groups:
            self._append(groups, now)
            self._conclude(groups)

    def _refresh(self, lanes: Sequence[Lane]) -> None:
        if lanes:
            self._log.sync({lane.partition for lane in lanes})
        for lane in lanes:
            lane.needs_sync = False
            for ticket in reversed(lane.tickets):
                if ticket.is_fresh:
                    break
                ticket.is_fresh = True

    def _decide(self, lanes: Sequence[Lane], now: int, finished: list[Ticket]) -> list[tuple[Lane, Group]]:
        projector = self._projector
        projector.catch_up({lane.partition for lane in lanes})
        projector.cache.load([lane.thread_id for lane in lanes])
        groups, size = [], 0
        for lane in lanes:
            if lane.unsettled is not None and lane.unsettled.has_counted:
                finished += self._settle(lane)
            if not lane.tickets or size > 4 * MAX_GROUP_BYTES:
                continue
            thread = thread_with(projector, lane.thread_id, lane.tickets[0].command.index)
            if group := lane.next_group(thread, now, finished):
                group.basis = projector.positions[lane.partition]
                groups.append((lane, group))
                size += group.size
        return groups

    def _append(self, groups: Sequence[tuple[Lane, Group]], now: int) -> None:
        projector = self._projector
        laid_out, outgoing = [], []
        for lane, group in groups:
            number = next(self._numbers)
            group.stamp = Stamp(lane.thread_id, now, self._writer, number, 0, 0, group.basis, group.role, 0)
            for stamp, event, value in lay_out(group.members, group.stamp):
                laid_out.append((stamp, event))
                outgoing.append(Outgoing(lane.partition, record_key(stamp), value))
        sent = [(lane, group) for lane, group in groups if group.shares]
        for lane, group in sent:
            lane.unsettled = group
            projector.watchers[self._writer, group.stamp.number] = group.counted
        try:
            seqs = self._log.append(outgoing)
        except LogUnavailable:
            for lane, _ in sent:
                self._settle(lane)
            raise
        by_partition: dict[int, list[Fact]] = {}
        for seq, (stamp, event), (partition, _, value) in zip(seqs, laid_out, outgoing, strict=True):
            fact = Fact(seq, stamp, event, len(value))
            by_partition.setdefault(partition, []).append(fact)
            if type(event) is not Fragment:
                projector.reader.remember(partition, fact)

        def read_back() -> None:
            for partition, facts in by_partition.items():
                projector.take_own(partition, facts)
            for lane, _ in groups:
                if (group := lane.unsettled) is not None and not group.has_counted:
                    gate = projector.cache.get(lane.thread_id).head.gate
                    group.is_void = gate.objection(group.stamp) is not None

        projector.locked(read_back)

    def _conclude(self, groups: Sequence[tuple[Lane, Group]]) -> None:
        """Every group is now in the log and read. A barrier settles the group that was sent before it."""
        finished: list[Ticket] = []
        most_losses = 0
        for lane, group in groups:
            lane.needs_barrier = False
            if (sent := lane.unsettled) is None:
                continue
            if sent.has_counted:
                finished += self._settle(lane)
                lane.losses = 0
                continue
            if sent is group:
                lane.losses += 1
                most_losses = max(most_losses, lane.losses)
                # A stream of data beats these every time, unless a barrier makes its writer start over.
                is_fragile = group.role == "exclusive" or len(group.members) > 1
                lane.needs_barrier = is_fragile and lane.losses >= _LOSSES_BEFORE_BARRIER
            # One that was only interleaved stays unsettled until a barrier: a late copy could still count.
            if sent.is_void:
                finished += self._settle(lane)
                if lane.losses and self._is_overdue(lane):
                    self._fail(lane, WriteContended(f"thread {lane.thread_id} is too busy to write to"))
            elif sent is not group:
                self._abandon(lane, "the log did not confirm it")  # No barrier stops an erasure.
        self._finish(finished)
        if most_losses > _LOSSES_BEFORE_BARRIER and len(groups) == 1:
            time.sleep(random.uniform(0, min(most_losses, 20) / 1000))

    def _settle(self, lane: Lane) -> list[Ticket]:
        """Stop watching the lane's group. Its commands are finished if it counted, and stay queued if not."""
        group, lane.unsettled = lane.unsettled, None
        assert group is not None
        if not group.has_counted:
            with self._projector.lock:  # Another thread may be in the middle of counting it.
                self._projector.watchers.pop((self._writer, group.stamp.number), None)
        return [lane.tickets.popleft() for _ in group.shares] if group.has_counted else []

    def _abandon(self, lane: Lane, cause: object) -> None:
        """Stop waiting to learn whether the lane's group counts, and tell its callers what is known."""
        group = lane.unsettled
        assert group is not None
        self._finish(self._settle(lane))
        if not group.has_counted:
            unknown = WriteOutcomeUnknown(f"the write may or may not have landed: {cause}")
            self._finish([lane.tickets.popleft() for _ in group.shares], unknown)

    def _handle_failure(self, lanes: Sequence[Lane], error: Exception) -> None:
        if not isinstance(error, ThreadlogError) and not self._is_closed:
            logger.exception("a round of writes failed")
        may_pass = isinstance(error, LogUnavailable | WriteOutcomeUnknown)
        unsent = LogUnavailable(str(error)) if isinstance(error, WriteOutcomeUnknown) else error
        for lane in lanes:
            group = lane.unsettled
            if group is not None and not group.has_counted and may_pass and not self._is_overdue(lane):
                lane.needs_sync = True
                continue
            if group is not None:
                self._abandon(lane, error)
            if group is None and isinstance(error, WriteOutcomeUnknown) and not self._is_overdue(lane):
                continue  # The failure was another thread's.
            self._fail(lane, unsent)
        if any(lane.tickets for lane in lanes):
            time.sleep(0.02)

    def _is_overdue(self, lane: Lane) -> bool:
        limit = 2 * self._log.timeout_seconds
        return bool(lane.tickets) and time.monotonic() - lane.tickets[0].queued_at > limit

    def _fail(self, lane: Lane, error: BaseException) -> None:
        self._finish(list(lane.tickets), error)
        lane.tickets.clear()

    def _finish(self, tickets: Sequence[Ticket], error: BaseException | None = None) -> None:
        if not tickets:
            return
        with self._submit_lock:
            tickets = [ticket for ticket in tickets if ticket in self._waiting]
            self._waiting.difference_update(tickets)
            self._waiting_bytes -= sum([ticket.command.size for ticket in tickets])
        if error is not None:
            for ticket in tickets:
                ticket.error = error
        notify(tickets)
