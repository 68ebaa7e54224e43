"""Keeping leases alive from a thread of its own, so that a tool may block the event loop."""

import asyncio
import logging
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Literal

from threadlog.producers.command import Command
from threadlog.producers.engine import Engine
from threadlog.producers.rules.fencing import Fence
from threadlog.producers.rules.leases import MICROS, later
from threadlog.projections.state import Thread
from threadlog.projections.waiting import blocking
from threadlog.schemas.base import Event, Fact
from threadlog.schemas.errors import OwnershipLost, ThreadlogError
from threadlog.schemas.runs import LeaseRenewed

StopReason = Literal["cancel", "hold", "lost", "shutdown", "timeout"]

POLL_SECONDS = 0.1
_RENEWALS_PER_LEASE = 3

logger = logging.getLogger("threadlog")


class Lease:
    """One owner's hold on a run, and the signal that tells its graph to stop. Made on the run's loop."""

    def __init__(self, fence: Fence, seconds: float, asked_at: float) -> None:
        self.fence = fence
        self.seconds = seconds
        self.confirmed_at = asked_at
        """When the last renewal that the log confirmed was decided, by the monotonic clock."""
        self.is_renewing = False
        self.stop_reason: StopReason | None = None
        self.stopped = asyncio.Event()
        self._loop = asyncio.get_running_loop()

    @property
    def seconds_left(self) -> float:
        return self.confirmed_at + self.seconds - time.monotonic()

    def stop(self, reason: StopReason) -> None:
        """From any thread. The first reason stands, unless the run is then lost."""
        if self.stop_reason is None or reason == "lost":
            self.stop_reason = reason
            with suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self.stopped.set)


class Keeper:
    """Renews each lease, and watches its run for a cancel request or another owner."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._leases: set[Lease] = set()
        self._lock = threading.Lock()
        self._is_running = False

    def keep(self, lease: Lease) -> None:
        with self._lock:
            self._leases.add(lease)
            if not self._is_running:
                self._is_running = True
                threading.Thread(target=self._work, name="threadlog-lease", daemon=True).start()

    def drop(self, lease: Lease) -> None:
        with self._lock:
            self._leases.discard(lease)

    def _work(self) -> None:
        while True:
            time.sleep(POLL_SECONDS)
            with self._lock:
                leases = list(self._leases)
                if not leases:
                    self._is_running = False
                    return
            try:
                for lease in leases:
                    self._renew_if_due(lease)
                reads = self._engine.reads
                partitions = sorted({reads.partition_of(lease.fence.thread_id) for lease in leases})
                blocking(reads.current(partitions, partial(self._inspect, leases)))
            except ThreadlogError as error:
                logger.debug("cannot keep leases: %s", error)  # Each run stops by itself at its deadline.

    def _renew_if_due(self, lease: Lease) -> None:
        is_due = lease.seconds_left <= lease.seconds * (1 - 1 / _RENEWALS_PER_LEASE)
        if lease.is_renewing or lease.stop_reason == "lost" or not is_due:
            return
        decided_at = 0.0

        def decide(thread: Thread, now: int) -> list[Event]:
            nonlocal decided_at
            decided_at = time.monotonic() - (self._engine.clock() - now) / MICROS
            expiry = later(now, lease.seconds)
            is_active = thread.runs[lease.fence.run_id].is_active
            return [LeaseRenewed(run_id=lease.fence.run_id, lease_expires_at=expiry)] if is_active else []

        def confirmed(thread: Thread, facts: Sequence[Fact]) -> None:
            lease.confirmed_at, lease.is_renewing = decided_at, False

        def failed(error: BaseException) -> None:
            lease.is_renewing = False
            if isinstance(error, OwnershipLost):
                lease.stop("lost")

        lease.is_renewing = True
        try:
            self._engine.committer.enqueue(
                Command(lease.fence.thread_id, decide, confirmed, (lease.fence,)), failed
            )
        except ThreadlogError as error:
            failed(error)

    def _inspect(self, leases: Sequence[Lease]) -> None:
        for lease in leases:
            run = self._engine.projector.cache.get(lease.fence.thread_id).runs.get(lease.fence.run_id)
            if run is None or run.epoch != lease.fence.epoch or not run.is_active:
                lease.stop("lost")
            elif run.cancel_action is not None:
                lease.stop("cancel")
