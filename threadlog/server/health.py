"""Whether the log can be reached and the projection keeps up, found out by trying both."""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Generic, TypeVar

from threadlog.log.embedded import EmbeddedLog
from threadlog.producers.engine import Engine
from threadlog.projections.waiting import off_loop
from threadlog.schemas.errors import LogUnavailable, ThreadlogError
from threadlog.server.models import Check, Health, State

T = TypeVar("T")

PROBE_SECONDS = 3.0


class Probe(Generic[T]):
    """Callers share the attempt in progress, so that asking a stuck server does not pile up threads."""

    def __init__(self, attempt: Callable[[], Coroutine[Any, Any, T]]) -> None:
        self._attempt = attempt
        self._task: asyncio.Task[T] | None = None

    async def result(self) -> T:
        """Raises `TimeoutError` after `PROBE_SECONDS`."""
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._attempt())
            self._task.add_done_callback(lambda task: task.cancelled() or task.exception())
        return await asyncio.wait_for(asyncio.shield(self._task), PROBE_SECONDS)


class Doctor:
    def __init__(self, engine: Engine) -> None:
        self._log, self._reads, self._projector = engine.log, engine.reads, engine.projector
        self._file = engine.log.file.path if isinstance(engine.log, EmbeddedLog) else None
        self._inode = _inode_of(self._file)
        # Requests that wait for a stalled projection fill the shared threads, and the log would be blamed.
        threads = ThreadPoolExecutor(2, "threadlog-health")
        self._log_probe = Probe(lambda: off_loop(threads, self._reach_log))
        self._projection_probe = Probe(lambda: off_loop(threads, self._use_projection))

    def _reach_log(self) -> None:
        # An open file still reads well after it has been deleted or replaced.
        if _inode_of(self._file) != self._inode:
            raise LogUnavailable(f"{self._file} has been removed or replaced")
        self._log.sync(self._reads.partitions)
        self._log.ends()

    def _use_projection(self) -> None:
        def advance_and_query() -> None:
            self._projector.catch_up()
            self._projector.flush()
            self._projector.database.query("SELECT count(*) FROM replay.positions")

        self._projector.locked(advance_and_query)

    async def examine(self) -> Health:
        log, projection = await asyncio.gather(
            self._check(self._log_probe, self._known_records, "unreachable", "unreachable"),
            self._check(self._projection_probe, self._projected_records, "stalled", "failed"),
        )
        return Health(
            status="ok" if log.state == projection.state == "ok" else "unhealthy",
            log=log,
            projection=projection,
            lag_records=max(0, self._known_records() - self._projected_records()),
        )

    @staticmethod
    async def _check(
        probe: Probe[None], progress: Callable[[], int], if_silent: State, if_failed: State
    ) -> Check:
        before = progress()
        try:
            await probe.result()
        except TimeoutError:
            state: State = "catching_up" if progress() > before else if_silent
            return Check(state=state, detail=f"not done within {PROBE_SECONDS:g} s")
        except ThreadlogError as error:
            return Check(state=if_failed, detail=str(error))
        return Check(state="ok")

    def _known_records(self) -> int:
        try:
            return sum(self._log.ends())
        except ThreadlogError:
            return 0

    def _projected_records(self) -> int:
        return sum(self._projector.positions)


def _inode_of(path: Path | None) -> int | None:
    return path.stat().st_ino if path and path.exists() else None
