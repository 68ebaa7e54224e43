"""The present, or a past moment that several requests share, since opening one is a replay."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from threadlog.handle import ThreadLog
from threadlog.handle.past import Past
from threadlog.projections.audit.moments import Moment, moment_of
from threadlog.schemas.values import from_micros, to_micros

KEPT_PASTS = 2
MAX_READERS = 4
_MINUTE_MICROS = 60 * 10**6


class _Subject(NamedTuple):
    moment: Moment
    thread_id: str | None
    positions: tuple[int, ...] | None
    """The log's end, if the moment is so recent that writes stamped before it may still land."""


@dataclass(eq=False)
class _Shared:
    subject: _Subject
    past: Past
    opening: asyncio.Task[Past]
    opened_at: int
    users: int = 0

    @property
    def has_failed(self) -> bool:
        return self.opening.done() and self.opening.exception() is not None


class Pasts:
    def __init__(self, log: ThreadLog) -> None:
        self._log = log
        self._open: list[_Shared] = []
        self._readers = asyncio.Semaphore(MAX_READERS)

    @asynccontextmanager
    async def view(self, at: str | None, thread_id: str | None = None) -> AsyncIterator[ThreadLog | Past]:
        if at is None:
            yield self._log
            return
        subject = await self._subject(at, thread_id)
        async with self._readers:
            shared = self._share(subject)
            shared.users += 1
            try:
                yield await asyncio.shield(shared.opening)
            finally:
                shared.users -= 1
                await self._close_unused()

    async def _subject(self, at: str, thread_id: str | None) -> _Subject:
        reads, now = self._log.engine.reads, self._log.engine.clock()
        moment, positions = moment_of(at, from_micros(now)), None
        if isinstance(moment, datetime) and to_micros(moment) > now - _MINUTE_MICROS:
            positions = await reads.current(reads.partitions, lambda: tuple(reads.projector.positions))
        return _Subject(moment, thread_id, positions)

    def _share(self, subject: _Subject) -> _Shared:
        now = self._log.engine.clock()
        for shared in self._open:
            # An import can add to any moment, so no replay is used for long.
            if (
                shared.subject == subject
                and now - shared.opened_at < _MINUTE_MICROS
                and not shared.has_failed
            ):
                return shared
        past = self._log.at(subject.moment, thread_id=subject.thread_id)
        self._open.append(_Shared(subject, past, asyncio.create_task(past.__aenter__()), now))
        return self._open[-1]

    async def _close_unused(self) -> None:
        unused = [shared for shared in self._open if not shared.users]
        kept = [shared for shared in unused if not shared.has_failed][-KEPT_PASTS:]
        surplus = [shared for shared in unused if shared not in kept]
        self._open = [shared for shared in self._open if shared not in surplus]
        for shared in surplus:
            await shared.past.aclose()
