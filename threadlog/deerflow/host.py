"""Every name that the plugin takes from DeerFlow. Nothing else here imports it."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from importlib import import_module
from typing import Any, NamedTuple

from threadlog.schemas.errors import ThreadlogError

CURRENT_USER: Any = object()
"""The default of `user_id`, as DeerFlow's `AUTO` is in its SQL stores."""


class HooksMoved(ThreadlogError):
    """This DeerFlow is not put together as the plugin expects."""

    def __init__(self, finding: str) -> None:
        super().__init__(f"{finding}. The plugin is made for DeerFlow 2.1; this version's hooks have moved")


def find(module: str, name: str) -> Any:
    try:
        return reduce(getattr, name.split("."), import_module(module))
    except (ImportError, AttributeError) as error:
        raise HooksMoved(f"cannot find {module}.{name} ({error})") from None


class Hook(NamedTuple):
    """A name that DeerFlow looks up when it needs it, so that another value can stand there."""

    holder: Any
    name: str
    stock: Any

    @classmethod
    def at(cls, module: str, path: str) -> "Hook":
        stock = find(module, path)
        holder, _, name = path.rpartition(".")
        return cls(find(module, holder) if holder else import_module(module), name, stock)

    @contextmanager
    def replaced_by(self, value: object) -> Iterator[None]:
        setattr(self.holder, self.name, value)
        try:
            yield
        finally:
            setattr(self.holder, self.name, self.stock)


class Contract:
    """The types and values that cross DeerFlow's store interfaces. It compares them by identity."""

    def __init__(self) -> None:
        runs, stream = "deerflow.runtime.runs.store.base", "deerflow.runtime.stream_bridge.base"
        users = "deerflow.runtime.user_context"
        self.RunStore = find(runs, "RunStore")
        self.LeaseRenewal = find(runs, "LeaseRenewal")
        self.StatusFinalization = find(runs, "StatusFinalization")
        self.RunIdempotencyConflict = find(runs, "RunIdempotencyConflict")
        self.ConflictError = find("deerflow.runtime.runs.manager", "ConflictError")
        self.RunEventStore = find("deerflow.runtime.events.store.base", "RunEventStore")
        self.StreamBridge = find(stream, "StreamBridge")
        self.StreamEvent = find(stream, "StreamEvent")
        self.StreamGap = find(stream, "StreamGap")
        self.heartbeat = find(stream, "HEARTBEAT_SENTINEL")
        self.end = find(stream, "END_SENTINEL")
        self._auto = find(users, "AUTO")
        self._resolve_user_id = find(users, "resolve_user_id")
        self._get_current_user = find(users, "get_current_user")

    def user(self, user_id: Any, method: str) -> str | None:
        """Whose data a call is about: None for everyone's. Raises if it needs a user and none is set."""
        given = self._auto if user_id is CURRENT_USER else user_id
        resolved: str | None = self._resolve_user_id(given, method_name=method)
        return resolved

    def user_if_any(self) -> str | None:
        user = self._get_current_user()
        return None if user is None else str(user.id)


class Host(Contract):
    """The contract, and the places where the Gateway is entered."""

    def __init__(self) -> None:
        super().__init__()
        self.runtime = Hook.at("app.gateway.app", "langgraph_runtime")
        self.run_manager = Hook.at("app.gateway.deps", "RunManager")
        self.make_bridge = Hook.at("deerflow.runtime", "make_stream_bridge")
        self.make_checkpointer = Hook.at("deerflow.runtime.checkpointer.async_provider", "make_checkpointer")
        self.make_event_store = Hook.at("deerflow.runtime.events.store", "make_run_event_store")
        self.sql_run_store = Hook.at("deerflow.persistence.run", "RunRepository")
        self.memory_run_store = Hook.at("deerflow.runtime.runs.store.memory", "MemoryRunStore")
        self.journal = Hook.at("deerflow.runtime.journal", "RunJournal")
        self.subagent_batch = Hook.at("deerflow.runtime.runs.worker", "_SubagentEventBuffer.FLUSH_THRESHOLD")
        self.runs_table = find("deerflow.persistence.run.model", "RunRow.__table__")
        for method in ("_put", "_flush_sync", "_flush_async", "_on_flush_done", "flush"):
            find("deerflow.runtime.journal", f"RunJournal.{method}")
        for method in ("get", "list_by_thread", "cleanup"):
            find("app.gateway.deps", f"RunManager.{method}")


def extending(base: type, ours: type) -> Any:
    """Our methods over DeerFlow's class, which cannot be named before DeerFlow is found."""
    joined = type(base)(ours.__name__, (ours, base), {"__module__": ours.__module__})
    if missing := sorted(getattr(joined, "__abstractmethods__", ())):
        raise HooksMoved(f"{base.__name__} asks for {', '.join(missing)}")
    return joined
