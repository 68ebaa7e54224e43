"""What an import did and found."""

import threading
from dataclasses import dataclass, field
from typing import Literal

MAX_PROBLEMS = 1000

Kind = Literal["runs", "events", "checkpoints", "writes"]
LeftOut = Literal["deleted_in_source", "deleted_in_log", "erased_in_log"]


@dataclass
class Tally:
    """Of one kind of record, in the threads that were not left out."""

    in_source: int = 0
    in_log: int = 0
    """Of the source's records. What the log holds besides is not counted."""
    deleted_in_log: int = 0
    added: int = 0
    """By this call."""


@dataclass
class ImportReport:
    sources: list[str]
    threads: int = 0
    left_out: dict[LeftOut, int] = field(default_factory=dict)
    """Threads, by the reason."""
    counts: dict[Kind, Tally] = field(
        default_factory=lambda: {
            "runs": Tally(),
            "events": Tally(),
            "checkpoints": Tally(),
            "writes": Tally(),
        }
    )
    states_compared: int = 0
    unproven_runs: int = 0
    """Successes that have no delivery receipt."""
    active_runs: int = 0
    warnings: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """What could not be imported, and what differs. At most `MAX_PROBLEMS`."""

    @property
    def ok(self) -> bool:
        return not self.problems


class Reporter:
    """Fills one report from several threads."""

    def __init__(self) -> None:
        self.report = ImportReport([])
        self._lock = threading.Lock()

    def problem(self, text: str) -> None:
        with self._lock:
            problems = self.report.problems
            if len(problems) < MAX_PROBLEMS and text not in problems:
                problems.append(text)

    def count(self, kind: Kind, **amounts: int) -> None:
        self._increase(self.report.counts[kind], amounts)

    def total(self, **amounts: int) -> None:
        self._increase(self.report, amounts)

    def leave_out(self, reason: LeftOut) -> None:
        with self._lock:
            self.report.left_out[reason] = self.report.left_out.get(reason, 0) + 1

    def _increase(self, totals: object, amounts: dict[str, int]) -> None:
        with self._lock:
            for name, amount in amounts.items():
                setattr(totals, name, getattr(totals, name) + amount)
