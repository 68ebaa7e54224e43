"""How a run stands when a worker is done with it."""

from dataclasses import dataclass
from typing import Any

from threadlog.projections.state import Run


@dataclass(frozen=True)
class RunResult:
    """A run that is still `running` was handed over or is held, as `stop_reason` says."""

    run_id: str
    thread_id: str
    status: str
    error: str | None
    stop_reason: str | None
    output: Any = None
    """What the graph returned, if it ran in this process."""
    interrupts: tuple[Any, ...] = ()
    """What the graph asks of a person, when `stop_reason` is `awaiting_input`."""

    @classmethod
    def of(
        cls, thread_id: str, run: Run, output: Any = None, interrupts: tuple[Any, ...] = ()
    ) -> "RunResult":
        return cls(run.run_id, thread_id, run.status, run.error, run.stop_reason, output, interrupts)
