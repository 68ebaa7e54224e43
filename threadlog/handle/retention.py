"""A handle's erasure and copying. These can run long, so they keep off the threads that serve reads."""

import os
from collections.abc import Mapping
from contextlib import closing
from datetime import timedelta
from typing import Any

from threadlog.handle.core import Core
from threadlog.log.connect import connect
from threadlog.producers import erasing
from threadlog.producers.copying import Copied, copy_log
from threadlog.producers.erasing import Erasure
from threadlog.projections.progress import Progress
from threadlog.projections.waiting import off_loop
from threadlog.schemas.base import check_thread_id
from threadlog.schemas.errors import NotFound


class Retention(Core):
    async def erase(
        self, thread_id: str, *, by: str | None = None, reason: str | None = None, dry_run: bool = False
    ) -> Erasure:
        """Remove a thread's bytes for good, leaving one event that says when, by whom and how much."""

        def erase() -> Erasure:
            due = erasing.survey(self.engine, check_thread_id(thread_id))
            if not dry_run:
                erasing.erase(self.engine, due, by, reason, if_unchanged=False)
            if not due:
                raise NotFound(f"there is nothing to erase of thread {thread_id}")
            return due[0]

        return await off_loop(None, erase)

    async def erase_expired(
        self,
        *,
        deleted_for: timedelta | None = None,
        idle_for: timedelta | None = None,
        by: str | None = None,
        reason: str | None = "retention",
        dry_run: bool = False,
    ) -> list[Erasure]:
        """Erase the threads that have been wholly deleted, or have had no event, for the given time."""

        def erase() -> list[Erasure]:
            due = erasing.expired(self.engine, deleted_for, idle_for)
            return due if dry_run else erasing.erase(self.engine, due, by, reason, if_unchanged=True)

        return await off_loop(None, erase)

    async def copy_to(
        self,
        target: str | os.PathLike[str],
        progress: Progress | None = None,
        *,
        kafka: Mapping[str, Any] | None = None,
    ) -> Copied:
        """Copy the log to another folder or topic with every seq unchanged. Run again, it copies the rest."""

        def copy() -> Copied:
            log = self.engine.log
            options: dict[str, Any] = {"timeout_seconds": log.timeout_seconds, "kafka": kafka}
            with closing(connect(target, create_as=log.identity, **options)) as opened:
                return copy_log(self.engine.reads, opened, progress)

        return await off_loop(None, copy)
