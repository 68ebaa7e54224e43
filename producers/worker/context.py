"""What code inside a run can know and do about it."""

import os
import threading
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from langgraph.config import get_config

from threadlog.producers.checkpoints.serializing import Serializer
from threadlog.producers.command import Command, no_answer
from threadlog.producers.engine import Engine
from threadlog.producers.rules.delivery import PRESENTED_EVENT_TYPE
from threadlog.producers.rules.effects import Ledger
from threadlog.producers.rules.fencing import Fence
from threadlog.producers.rules.journal import journal_entry
from threadlog.producers.worker import outputs
from threadlog.producers.worker.lease import Lease
from threadlog.projections.state import Run
from threadlog.schemas.base import Event, size_of
from threadlog.schemas.errors import InvalidInput
from threadlog.schemas.values import load_json

running: ContextVar["RunScope | None"] = ContextVar("threadlog_running", default=None)


class RunScope:
    """The parts of a run in progress that its journal and effects share."""

    def __init__(
        self, engine: Engine, serializer: Serializer, lease: Lease, run: Run, output_dir: Path | None
    ) -> None:
        self.engine, self.serializer, self.lease, self.run = engine, serializer, lease, run
        self.fence: Fence = lease.fence
        self.output_dir = output_dir
        self.lock = threading.RLock()
        self.ledgers: dict[str, dict[str, Ledger]] = {}
        """By step of the graph, then by action."""
        self.replayed_failures: set[str] = set()
        self.compensations: dict[str, Callable[..., Any]] = {}
        self.effects_in_flight = 0
        self.context = RunContext(self)

    def record(self, events: Sequence[Event]) -> None:
        """Queue the events without waiting. They land before the run's next checkpoint, or it fails."""
        command = Command(
            self.fence.thread_id, lambda thread, now: events, no_answer, (self.fence,), size=size_of(events)
        )
        self.engine.committer.enqueue(command, self.halt)

    def halt(self, error: BaseException) -> None:
        """Refuse the graph's further checkpoints, even if a node swallows the error."""
        self.fence.halted_by = self.fence.halted_by or error

    def entry(self, event_type: str, category: str, content: object, metadata: object = None) -> Event:
        run_id, user_id = self.run.run_id, self.run.user_id
        try:
            return journal_entry(run_id, event_type, category, content, metadata, user_id=user_id)
        except InvalidInput as error:  # A value that JSON cannot hold is no reason to lose the run.
            return journal_entry(
                run_id, event_type, category, "", {"not_recorded": str(error)}, user_id=user_id
            )


class RunContext:
    """The run that the calling node or tool belongs to."""

    def __init__(self, scope: RunScope) -> None:
        self._scope = scope
        self.run_id = scope.run.run_id
        self.thread_id = scope.fence.thread_id
        self.user_id = scope.run.user_id

    @property
    def metadata(self) -> dict[str, Any]:
        metadata: dict[str, Any] = load_json(self._scope.run.metadata)
        return metadata

    @property
    def output_dir(self) -> Path:
        """Where the run puts files for its user. Each one has to be presented."""
        if self._scope.output_dir is None:
            raise InvalidInput(
                "this run has no output folder: give the worker `outputs` or the run `output_dir`"
            )
        self._scope.output_dir.mkdir(parents=True, exist_ok=True)
        return self._scope.output_dir

    def present(self, *paths: str | os.PathLike[str], tool: str = "present_files") -> list[str]:
        """Hand files or folders of `output_dir` to the user. Returns their paths inside it."""
        inside = [outputs.path_inside(self.output_dir, path) for path in paths]
        self.note(PRESENTED_EVENT_TYPE, {"paths": inside, "tool": tool}, category="outputs")
        return inside

    def note(self, event_type: str, content: object = "", *, category: str = "trace") -> None:
        """Add an entry of your own to the run's journal."""
        self._scope.record([self._scope.entry(event_type, category, content)])


def current_scope() -> RunScope:
    scope = running.get()
    if scope is None:
        raise InvalidInput("this works only inside a graph that a threadlog worker is running")
    return scope


def current_run() -> RunContext:
    """The run of the calling node or tool."""
    return current_scope().context


def current_step() -> str:
    """Names the node's task, the same each time that it is tried."""
    return str(get_config()["metadata"]["langgraph_checkpoint_ns"])
