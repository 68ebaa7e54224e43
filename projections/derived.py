"""Declaring a projection that is built on request from the counted events, with tables of its own."""

import hashlib
import inspect
import re
from collections.abc import Callable, Collection
from dataclasses import KW_ONLY, dataclass
from functools import cached_property

from threadlog.projections.analytics.tables import Tables
from threadlog.schemas.base import Fact
from threadlog.schemas.control import Fragment, ThreadErased
from threadlog.schemas.errors import InvalidInput, ProjectionFailed
from threadlog.schemas.events import EVENT_TYPES

_NAME = re.compile(r"[a-z][a-z0-9_]{0,62}")
_KINDS = sorted(event.kind for event in EVENT_TYPES if event not in (Fragment, ThreadErased))


@dataclass(frozen=True)
class Projection:
    """DuckDB tables in a schema called `name`, and the handler that fills them from the log.

    Args:
        tables: CREATE statements for tables and views.
        handler: A function of a `Fact` and the `Tables`, or SQL that reads new events from `batch`.
        version: Change it when a Python handler changes. Any other change is noticed without it.
        kinds: The kinds of event to handle.
        event_types: The types of journal entry to handle. With neither filter, every event is handled.
        after_batch: SQL to run after the handler has had a batch, in the same transaction.
    """

    name: str
    _: KW_ONLY
    tables: str
    handler: Callable[[Fact, Tables], object] | str
    version: int | str = 1
    kinds: Collection[str] = ()
    event_types: Collection[str] = ()
    after_batch: str = ""

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not _NAME.fullmatch(self.name):
            raise InvalidInput(f"a projection's name must match {_NAME.pattern}, and {self.name!r} does not")
        if not isinstance(self.tables, str) or not isinstance(self.after_batch, str):
            raise InvalidInput("tables and after_batch must be SQL text")
        if not isinstance(self.handler, str) and not _is_plain_function(self.handler):
            raise InvalidInput("handler must be SQL text or a function, and neither async nor a generator")
        for field in ("kinds", "event_types"):
            names = getattr(self, field)
            is_list = isinstance(names, Collection) and not isinstance(names, str)
            if not is_list or not all(isinstance(name, str) for name in names):
                raise InvalidInput(f"{field} must be a list of names, not {names!r}")
            object.__setattr__(self, field, tuple(sorted(names)))
        if unknown := set(self.kinds) - set(_KINDS):
            raise InvalidInput(
                f"a projection cannot handle {min(unknown)!r}; the kinds are {', '.join(_KINDS)}"
            )

    @cached_property
    def whole_kinds(self) -> frozenset[str]:
        """The kinds of which the handler gets every event."""
        return frozenset(self.kinds if self.kinds or self.event_types else _KINDS)

    @cached_property
    def schema(self) -> str:
        """Where this version keeps its tables. The schema called `name` holds views of the current one."""
        sql = self.handler if isinstance(self.handler, str) else None
        parts = (str(self.version), self.tables, sql, self.after_batch, self.kinds, self.event_types)
        return f"{self.name}@{hashlib.sha256(ascii(parts).encode()).hexdigest()[:12]}"


@dataclass(frozen=True, kw_only=True)
class BuiltIn(Projection):
    views: tuple[str, ...]
    """Those that SQL can name without a schema."""


class HandlerFailed(ProjectionFailed):
    """A projection's handler failed on `fact`. The projection stands just before that event."""

    def __init__(self, message: str, fact: Fact | None = None) -> None:
        super().__init__(message)
        self.fact = fact


def _is_plain_function(handler: object) -> bool:
    deferred = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
    return callable(handler) and not any(is_kind(handler) for is_kind in deferred)
