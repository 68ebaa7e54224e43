"""A handle's audit calls."""

import shutil
from functools import cached_property
from pathlib import Path

from threadlog.handle.past import Past, Recollection
from threadlog.projections.audit.moments import When, moment_of
from threadlog.projections.audit.past_log import PastLog
from threadlog.schemas.base import check_thread_id
from threadlog.schemas.errors import LimitExceeded, LogClosed
from threadlog.schemas.values import from_micros

MAX_OPEN_PASTS = 64


class Audit(Recollection):
    def at(self, when: When, *, thread_id: str | None = None) -> Past:
        """The log as it stood then, read-only. Use it with `async with` or `with`.

        Args:
            when: A time, as a datetime or as text such as "14:05" or "2h ago" (UTC unless it names a
                zone); a seq of the thread; or a seq for each partition, as in `status()["positions"]`.
            thread_id: Show this thread alone, which replays only its own records.
        """
        engine = self.engine
        moment = moment_of(when, from_micros(engine.clock()))
        if thread_id is not None:
            check_thread_id(thread_id)
        with self._lock:
            if self._is_closed:
                raise LogClosed("the log is closed")
            if len(self._pasts) >= MAX_OPEN_PASTS:
                raise LimitExceeded(f"{MAX_OPEN_PASTS} views of the past are open; close some first")
            folder = self._scratch
            past = Past(
                lambda: PastLog(engine.reads, moment, thread_id, folder),
                moment,
                self._pasts.discard,
                serde=self._serde,
                **self._settings,
            )
            self._pasts.add(past)
        return past

    def forget_erased_pasts(self) -> None:
        """For erasure: have every open view of the past drop its copies of erased threads. It blocks."""
        for past in list(self._pasts):
            past.forget_erased()

    @cached_property
    def _pasts(self) -> set[Past]:
        pasts: set[Past] = set()
        self.resources.callback(lambda: [past.close() for past in list(pasts)])
        return pasts

    @cached_property
    def _scratch(self) -> Path:
        """Inside this handle's slot, so that whatever a killed process left there goes with the slot."""
        folder = self.engine.log.slot.path / "audit"
        shutil.rmtree(folder, ignore_errors=True)
        return folder
