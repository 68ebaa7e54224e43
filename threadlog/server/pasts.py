"""The present, or a past moment that several requests share, since opening one is a replay."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from threadlog.handle import ThreadLog
from threadlog.handle.past import Past
from threadlog.projections.audit.moments import Moment, moment_of
from threadlog.schemas.values import from_micros
from threadlog.server.responses import Busy

KEPT_PASTS = 2
MAX_PASTS = 8
_REUSE_MICROS = 60 * 10**6


@dataclass(eq=False)
class _Shared:
    past: Past
    subject: tuple[Moment, str | None]
    opened_at: int
    users: int = 0


class Pasts:
    def __init__(self, log: ThreadLog) -> None:
        self._log = log
        self._open: list[_Shared] = []

    @asynccontextmanager
    async def view(self, at: str | None, thread_id: str | None = None) -> AsyncIterator[ThreadLog | Past]:
        if at is None:
            yield self._log
            return
        shared = self._share(at, thread_id)
        shared.users += 1
        try:
            yield await shared.past.__aenter__()
        finally:
            shared.users -= 1
            await self._close_unused()

    def _share(self, at: str, thread_id: str | None) -> _Shared:
        now = self._log.engine.clock()
        subject = (moment_of(at, from_micros(now)), thread_id)
        for shared in self._open:
            if shared.subject == subject and now - shared.opened_at < _REUSE_MICROS:
                return shared
        if len(self._open) >= MAX_PASTS:
            raise Busy(f"{MAX_PASTS} past moments are being read; try again shortly")
        self._open.append(_Shared(self._log.at(subject[0], thread_id=thread_id), subject, now))
        return self._open[-1]

    async def _close_unused(self) -> None:
        surplus = [shared for shared in self._open if not shared.users][:-KEPT_PASTS]
        self._open = [shared for shared in self._open if shared not in surplus]
        for shared in surplus:
            await shared.past.aclose()
