"""What `log.at` returns: a read-only handle on an earlier moment."""

from collections.abc import Callable
from itertools import islice
from typing import Any, NoReturn, TypeVar

from threadlog.handle.analytics import Analytics
from threadlog.handle.core import Core
from threadlog.producers.command import Command
from threadlog.producers.committer import Committer
from threadlog.producers.engine import Engine
from threadlog.producers.rules.telling import history_item
from threadlog.projections.audit.moments import Moment
from threadlog.projections.audit.past_log import PastLog
from threadlog.projections.audit.story import Story, find_subject
from threadlog.projections.projector import Projector
from threadlog.projections.waiting import blocking
from threadlog.schemas.base import check_thread_id
from threadlog.schemas.errors import InvalidInput

T = TypeVar("T")


class Recollection(Core):
    """The audit calls that the present and the past both answer."""

    async def history(
        self,
        thread_or_run: str | None = None,
        *,
        thread_id: str | None = None,
        run_id: str | None = None,
        deleted: bool = False,
        routine: bool = False,
        after_seq: int = 0,
        limit: int | None = None,
    ) -> list[dict[str, Any]]:
        """A thread's or run's story in order, as plain JSON. Raises `NotFound` if there is no such id.

        Each item has `seq`, `at`, `kind`, `event_type`, `thread_id`, `run_id`, `owner`, `summary`,
        `deleted` and `details`.

        Args:
            deleted: Include deleted items, whose `deleted` then says why.
            routine: Include lease renewals, usage totals, pending writes and the like.
            after_seq: With `limit`, a page: the first items after this seq.
        """
        if type(after_seq) is not int or not (limit is None or (type(limit) is int and limit >= 0)):
            raise InvalidInput("after_seq must be a whole number, and limit one of 0 or more")
        reads = self.engine.reads
        thread, run = await find_subject(reads, thread_or_run, thread_id, run_id)
        story = await reads.stored(lambda: Story(reads, thread, run, after_seq, routine))
        shown = (step for step in story.steps() if deleted or not step.deleted)
        return await reads.call(lambda: [history_item(*step) for step in islice(shown, limit)])

    async def state(
        self, thread_id: str, *, checkpoint_id: str | None = None, checkpoint_ns: str = ""
    ) -> dict[str, Any] | None:
        """The thread's latest or named checkpoint as plain JSON, read without any code that it names."""
        engine = self.engine
        place = {"thread_id": thread_id, "checkpoint_ns": checkpoint_ns, "checkpoint_id": checkpoint_id}

        def read() -> dict[str, Any] | None:
            from threadlog.producers.checkpoints.plain import plain_state  # Brings in LangGraph.

            return blocking(plain_state(engine, self._serde, {"configurable": place}))

        check_thread_id(thread_id)
        return await engine.reads.call(read)


class Past(Analytics, Recollection):
    """Has `runs`, `events`, `effects`, `checkpointer`, `sql`, `history` and `state`, and refuses writes."""

    def __init__(
        self,
        connect_log: Callable[[], PastLog],
        moment: Moment,
        on_close: Callable[["Past"], None],
        **settings: Any,
    ) -> None:
        super().__init__(connect_log, **settings)
        self.moment = moment
        """How the moment was understood: a seq, a time in UTC, or a seq for each partition."""
        self._connect_past, self._on_close = connect_log, on_close

    @property
    def engine(self) -> Engine:
        with self._lock:
            if self._engine is None and not self._is_closed:
                try:
                    log = self._connect_past()
                except InvalidInput:
                    self.close()  # A `with` that fails to enter never exits.
                    raise
                self._engine = _ReadOnlyEngine(log, **self._settings)
                log.on_erasure = self._start_over
            return super().engine

    def forget_erased(self) -> None:
        """Drop this view's copies of threads erased since it was opened. Every read does so first, too."""
        if self._engine is not None and not self._is_closed:
            self._engine.log.sync(())

    def _start_over(self) -> None:
        self.engine.projector.rebuild()
        if self._checkpointer is not None:
            self._checkpointer.store.forget()

    def worker(self, *arguments: Any, **options: Any) -> NoReturn:
        assert isinstance(self.engine.log, PastLog)
        self.engine.log.refuse_write()

    def close(self) -> None:
        try:
            super().close()
        finally:
            self._on_close(self)


class _ReadOnlyEngine(Engine):
    def __init__(self, log: PastLog, **settings: Any) -> None:
        super().__init__(log, **settings)
        self._follower.stop()  # Only the partitions that are asked about need replaying.
        self.committer.close()
        self.committer = _Refuser(self.projector, log)


class _Refuser(Committer):
    def __init__(self, projector: Projector, log: PastLog) -> None:
        super().__init__(projector)
        self._refuse = log.refuse_write

    async def run(self, command: Command[T]) -> T:
        self._refuse()

    def enqueue(self, command: Command[Any], on_failure: Callable[[BaseException], None]) -> None:
        self._refuse()
