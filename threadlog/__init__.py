"""Persistence and recovery for AI agent runs, on an append-only log."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from threadlog.schemas.errors import *  # noqa: F403

if TYPE_CHECKING:
    from threadlog.handle import ThreadLog as ThreadLog
    from threadlog.handle import open as open
    from threadlog.producers.stream.items import CAUGHT_UP_SENTINEL as CAUGHT_UP_SENTINEL
    from threadlog.producers.stream.items import CUT_SENTINEL as CUT_SENTINEL
    from threadlog.producers.stream.items import END_SENTINEL as END_SENTINEL
    from threadlog.producers.stream.items import HEARTBEAT_SENTINEL as HEARTBEAT_SENTINEL
    from threadlog.producers.stream.items import StreamEvent as StreamEvent
    from threadlog.producers.stream.items import StreamGap as StreamGap
    from threadlog.producers.worker.context import RunContext as RunContext
    from threadlog.producers.worker.context import current_run as current_run
    from threadlog.producers.worker.effects import effect as effect
    from threadlog.producers.worker.effects import effect_key as effect_key
    from threadlog.producers.worker.result import RunResult as RunResult
    from threadlog.producers.worker.tools import present_files as present_files
    from threadlog.producers.worker.worker import Worker as Worker
    from threadlog.projections.analytics.tables import Tables as Tables
    from threadlog.projections.derived import HandlerFailed as HandlerFailed
    from threadlog.projections.derived import Projection as Projection
    from threadlog.projections.feeds.subscription import CaughtUp as CaughtUp
    from threadlog.schemas.base import Fact as Fact

# Imported on first use: DuckDB and LangGraph take most of a second, and many programs need only one.
_MODULES = {
    "CAUGHT_UP_SENTINEL": "threadlog.producers.stream.items",
    "CUT_SENTINEL": "threadlog.producers.stream.items",
    "CaughtUp": "threadlog.projections.feeds.subscription",
    "END_SENTINEL": "threadlog.producers.stream.items",
    "Fact": "threadlog.schemas.base",
    "HEARTBEAT_SENTINEL": "threadlog.producers.stream.items",
    "HandlerFailed": "threadlog.projections.derived",
    "Projection": "threadlog.projections.derived",
    "RunContext": "threadlog.producers.worker.context",
    "RunResult": "threadlog.producers.worker.result",
    "StreamEvent": "threadlog.producers.stream.items",
    "StreamGap": "threadlog.producers.stream.items",
    "Tables": "threadlog.projections.analytics.tables",
    "ThreadLog": "threadlog.handle",
    "Worker": "threadlog.producers.worker.worker",
    "current_run": "threadlog.producers.worker.context",
    "effect": "threadlog.producers.worker.effects",
    "effect_key": "threadlog.producers.worker.effects",
    "open": "threadlog.handle",
    "present_files": "threadlog.producers.worker.tools",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'threadlog' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(_MODULES[name]), name)
        return value
