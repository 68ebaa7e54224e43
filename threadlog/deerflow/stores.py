"""One Gateway's stores, and the hooks at which each goes in."""

from contextlib import nullcontext
from typing import Any

from threadlog.deerflow.bridge import GatewayBridge
from threadlog.deerflow.deletion import ForgetfulManager, GatewayCheckpointer
from threadlog.deerflow.events import GatewayEvents
from threadlog.deerflow.host import Hook, HooksMoved, Host, extending
from threadlog.deerflow.journal import PromptJournal
from threadlog.deerflow.runs import GatewayRuns
from threadlog.deerflow.runs_table import RunsTable
from threadlog.deerflow.settings import Settings
from threadlog.handle import ThreadLog

# DeerFlow stores `interrupted` first, and rolls back before it ends the stream.
_END_GRACE_SECONDS = 10.0


class Stores:
    def __init__(self, log: ThreadLog, host: Host, settings: Settings, config: Any) -> None:
        self._log, self._host = log, host
        max_trace_bytes = config.run_events.max_trace_content if config.run_events.backend == "db" else None
        stream = log.open_stream(
            retention_seconds=settings.stream_retention_seconds,
            retention_bytes=settings.stream_retention_bytes,
            end_grace_seconds=_END_GRACE_SECONDS,
        )
        self._bridge = extending(host.StreamBridge, GatewayBridge)(stream, host)
        self._events = extending(host.RunEventStore, GatewayEvents)(log, host, max_trace_bytes)
        self._checkpointer = GatewayCheckpointer(log)
        self._runs_type = extending(host.RunStore, GatewayRuns)
        self._manager_type = extending(host.run_manager.stock, ForgetfulManager)
        self.table: RunsTable | None = None

    def replacements(self) -> list[tuple[Hook, object]]:
        host = self._host
        return [
            (host.make_bridge, lambda config: nullcontext(self._bridge)),
            (host.make_checkpointer, lambda config: nullcontext(self._checkpointer)),
            (host.make_event_store, lambda config: self._events),
            (host.sql_run_store, self._run_store),
            (host.memory_run_store, self._run_store),
            (host.run_manager, self._manager_type),
            (host.journal, extending(host.journal.stock, PromptJournal)),
            (host.subagent_batch, 1),
        ]

    def _run_store(self, sessions: Any = None) -> Any:
        if sessions is not None and self.table is None:
            self.table = RunsTable(self._log, sessions, self._host.runs_table)
        return self._runs_type(self._log, self._host, self._events, self.table)

    def check(self, state: object) -> None:
        """A name can still be there although the Gateway no longer calls it."""
        expected = {
            "run_store": self._runs_type,
            "run_event_store": GatewayEvents,
            "checkpointer": GatewayCheckpointer,
            "stream_bridge": GatewayBridge,
            "run_manager": self._manager_type,
        }
        if stock := [
            name for name, ours in expected.items() if not isinstance(getattr(state, name, None), ours)
        ]:
            raise HooksMoved(f"the Gateway made its own {', '.join(stock)}")
