"""Just enough of DeerFlow's names and habits to test the adapter where DeerFlow is not installed."""

import asyncio
import sys
from contextlib import asynccontextmanager
from contextvars import ContextVar
from types import ModuleType, SimpleNamespace

import sqlalchemy as sa

from threadlog.producers.rules.rows import COUNTERS

AUTO = object()
current_user = ContextVar("current_user", default=None)
ACTIVE_ONLY = sa.text("status IN ('pending', 'running')")

RUNS = sa.Table(
    "runs",
    sa.MetaData(),
    sa.Column("run_id", sa.String(64), primary_key=True),
    *(sa.Column(name, sa.String(64)) for name in ("thread_id", "user_id", "status", "stop_reason")),
    sa.Column("idempotency_key", sa.String(255), unique=True),
    sa.Column("error", sa.Text),
    sa.Column("metadata_json", sa.JSON),
    sa.Column("lease_expires_at", sa.DateTime(timezone=True)),
    sa.Column("column_of_a_later_version", sa.Integer, nullable=False, default=7),
    *(sa.Column(name, sa.Integer) for name in COUNTERS),
    sa.Index("one_active", "thread_id", unique=True, sqlite_where=ACTIVE_ONLY, postgresql_where=ACTIVE_ONLY),
)


def _resolve_user_id(value, *, method_name):
    if value is AUTO and current_user.get() is None:
        raise RuntimeError(f"{method_name} has no user")
    return current_user.get() if value is AUTO else value


class Value(SimpleNamespace):
    pass


class StreamEvent(SimpleNamespace):
    def __init__(self, id, event, data):
        super().__init__(id=id, event=event, data=data)


class Busy(Exception):
    pass


class KeyUsed(Exception):
    pass


class Manager:
    """Remembers runs for good, and prefers its memory to the store."""

    def __init__(self, store):
        self.memory = {}

    async def get(self, run_id):
        return self.memory.get(run_id)

    async def list_by_thread(self, thread_id):
        return [record for record in self.memory.values() if record.thread_id == thread_id]

    async def cleanup(self, run_id, *, delay):
        del self.memory[run_id]


class Journal:
    """Starts a write when its buffer is full, unless one is under way or its thread has no event loop."""

    def __init__(self, write, flush_threshold=20):
        self._write, self._threshold, self._buffer, self._task = write, flush_threshold, [], None

    def _put(self, **event):
        self._buffer.append(event)
        if len(self._buffer) >= self._threshold:
            self._flush_sync()

    def _flush_sync(self):
        if self._buffer and not self._task and asyncio._get_running_loop():
            batch, self._buffer = self._buffer, []
            self._task = asyncio.create_task(self._flush_async(batch))
            self._task.add_done_callback(self._on_flush_done)

    async def _flush_async(self, batch):
        try:
            await self._write(batch)
        except OSError:
            self._buffer[:0] = batch

    def _on_flush_done(self, task):
        self._task = None

    async def flush(self):
        if self._task:
            await self._task
        while self._buffer:
            await self._write([self._buffer.pop(0)])


@asynccontextmanager
async def _runtime(app, config):
    """Looks each factory up as it starts, except for those that `app.own` says it has stopped calling."""
    for service in app.services:
        await service.start(None)
    at = sys.modules
    async with (
        at["deerflow.runtime"].make_stream_bridge(config) as bridge,
        at["deerflow.runtime.checkpointer.async_provider"].make_checkpointer(config) as checkpointer,
    ):
        runs = (
            at["deerflow.persistence.run"].RunRepository(app.sessions)
            if app.sessions
            else at["deerflow.runtime.runs.store.memory"].MemoryRunStore()
        )
        made = {
            "stream_bridge": bridge,
            "checkpointer": checkpointer,
            "run_store": runs,
            "run_event_store": at["deerflow.runtime.events.store"].make_run_event_store(config.run_events),
            "run_manager": at["app.gateway.deps"].RunManager(store=runs),
        }
        app.state = SimpleNamespace(**made | dict.fromkeys(app.own, "stock"))
        yield


class App:
    """Is also the registry that plugins are given."""

    def __init__(self, sessions=None, own=()):
        self.sessions, self.own, self.services = sessions, own, []
        self.service = self.services.append

    @asynccontextmanager
    async def running(self):
        config = SimpleNamespace(run_events=SimpleNamespace(backend="db", max_trace_content=100))
        async with sys.modules["app.gateway.app"].langgraph_runtime(self, config):
            yield self.state


def modules():
    names = {
        "app.gateway.app": {"langgraph_runtime": _runtime},
        "app.gateway.deps": {"RunManager": Manager},
        "deerflow.persistence.run": {"RunRepository": "stock"},
        "deerflow.persistence.run.model": {"RunRow": SimpleNamespace(__table__=RUNS)},
        "deerflow.runtime": {"make_stream_bridge": "stock"},
        "deerflow.runtime.checkpointer.async_provider": {"make_checkpointer": "stock"},
        "deerflow.runtime.events.store": {"make_run_event_store": "stock"},
        "deerflow.runtime.events.store.base": {"RunEventStore": type("RunEventStore", (), {})},
        "deerflow.runtime.journal": {"RunJournal": Journal},
        "deerflow.runtime.runs.manager": {"ConflictError": Busy},
        "deerflow.runtime.runs.store.base": {
            "RunStore": type("RunStore", (), {}),
            "RunIdempotencyConflict": KeyUsed,
            **dict.fromkeys(("LeaseRenewal", "StatusFinalization"), Value),
        },
        "deerflow.runtime.runs.store.memory": {"MemoryRunStore": "stock"},
        "deerflow.runtime.runs.worker": {"_SubagentEventBuffer": SimpleNamespace(FLUSH_THRESHOLD=25)},
        "deerflow.runtime.stream_bridge.base": {
            "StreamBridge": type("StreamBridge", (), {}),
            "StreamEvent": StreamEvent,
            "StreamGap": Value,
            "HEARTBEAT_SENTINEL": "heartbeat",
            "END_SENTINEL": "end",
        },
        "deerflow.runtime.user_context": {
            "AUTO": AUTO,
            "resolve_user_id": _resolve_user_id,
            "get_current_user": lambda: current_user.get() and SimpleNamespace(id=current_user.get()),
        },
    }
    made = {name: ModuleType(name) for name in names}
    for name, module in made.items():
        vars(module).update(names[name])
    return made
