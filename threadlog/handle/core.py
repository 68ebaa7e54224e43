"""A handle's connection and stores."""

import atexit
import inspect
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from threadlog.log.forking import never_free, watch_forks
from threadlog.log.interface import Log
from threadlog.log.kafka.leaving import leave_in_time
from threadlog.producers.engine import Engine
from threadlog.producers.event_store import EventStore
from threadlog.producers.recovery import Effects
from threadlog.producers.run_store import RunStore
from threadlog.projections import upkeep
from threadlog.projections.progress import Progress
from threadlog.projections.waiting import blocking, blocking_iterator, off_loop
from threadlog.schemas.errors import LogClosed

if TYPE_CHECKING:
    from langgraph.checkpoint.serde.base import SerializerProtocol

    from threadlog.producers.checkpoints.saver import Checkpointer


class Core:
    """Connects on first use, and closes what was opened through it."""

    def __init__(
        self, connect_log: Callable[[], Log], *, serde: "SerializerProtocol | None" = None, **settings: Any
    ) -> None:
        self._connect_log, self._serde, self._settings = connect_log, serde, settings
        self._lock = threading.RLock()
        self._engine: Engine | None = None
        self._checkpointer: Checkpointer | None = None
        self.resources = ExitStack()
        """Closed before the engine is."""
        self._is_closed = False
        watch_forks(self)

    @contextmanager
    def across_fork(self) -> Iterator[None]:
        """A handle that had not connected yet serves a child too. One that had is left to the parent."""
        process_id = os.getpid()
        yield
        if os.getpid() != process_id:
            self._lock = threading.RLock()
            if self._engine is not None:
                self._is_closed = True
                never_free(self)

    @property
    def engine(self) -> Engine:
        """For threadlog's own modules."""
        with self._lock:
            if self._engine is None:
                if self._is_closed:
                    raise LogClosed("the log is closed")
                self._engine = Engine(self._connect_log(), **self._settings)
                atexit.register(self.close)
            self._engine.reads.birthplace.require_here()
            return self._engine

    @cached_property
    def runs(self) -> RunStore:
        return RunStore(self.engine)

    @cached_property
    def events(self) -> EventStore:
        return EventStore(self.engine)

    @cached_property
    def effects(self) -> Effects:
        return Effects(self.engine, lambda result: self.checkpointer.serializer.pack("the result", result))

    @property
    def checkpointer(self) -> "Checkpointer":
        from threadlog.producers.checkpoints.saver import Checkpointer  # Brings in LangGraph.

        with self._lock:
            if self._checkpointer is None:
                self._checkpointer = Checkpointer(self.engine, self._serde)
                self.engine.purger.forgetters.append(self._checkpointer.store.forget)
            return self._checkpointer

    @property
    def sync(self) -> Any:
        """The same calls without `await`, as in `log.sync.runs.get(run_id)`."""
        return _Blocking(self)

    def partition_of(self, thread_id: str) -> int:
        """For sending a thread's requests to a worker that follows its partition."""
        return self.engine.reads.partition_of(thread_id)

    async def rebuild(self, progress: Progress | None = None) -> None:
        """Discard the projections and replay the log. `progress` gets the records done and their total."""
        await self.engine.reads.call(lambda: upkeep.rebuild(self.engine.projector, progress))

    async def status(self) -> dict[str, Any]:
        return await upkeep.status(self.engine.reads)

    def close(self) -> None:
        """Finish queued writes and let go of the log. Raises if some could not be confirmed."""
        with self._lock:
            was_closed, self._is_closed = self._is_closed, True
        if not was_closed and self._engine is not None:
            atexit.unregister(self.close)
            try:
                if self._engine.log.is_local:
                    self.resources.close()
                else:
                    leave_in_time(self._engine.log.address, self.resources.close)
            finally:
                self._engine.close()

    async def aclose(self) -> None:
        await off_loop(None, self.close)

    def __enter__(self) -> Self:
        _ = self.engine
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return await off_loop(None, self.__enter__)

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()


class _Blocking:
    def __init__(self, target: Any) -> None:
        self._target = target

    def __getattr__(self, name: str) -> Any:
        return _Blocking(getattr(self._target, name))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        result = self._target(*args, **kwargs)
        if inspect.iscoroutine(result):
            return blocking(result)
        return blocking_iterator(aiter(result)) if hasattr(result, "__aiter__") else result
