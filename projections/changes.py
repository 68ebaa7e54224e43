"""Rows that replay has produced and DuckDB has not received yet."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from threadlog.projections.state import Thread


class Place(NamedTuple):
    """The columns that every counted event has."""

    thread_id: str
    partition: int
    seq: int
    commit_seq: int
    """The seq of its group's last record, at which it became visible."""
    kind: str
    at: int
    size: int


class Transition(NamedTuple):
    thread_id: str
    seq: int
    run_id: str
    kind: str
    at: int
    from_status: str | None
    to_status: str | None
    owner_worker_id: str | None
    error: str | None
    stop_reason: str | None


class Hidden(NamedTuple):
    thread_id: str
    seq: int
    hidden_seq: int
    reason: str


class SetAside(NamedTuple):
    """A record that does not count: a void one, or junk, which has no thread."""

    thread_id: str | None
    partition: int
    seq: int
    reason: str


@dataclass(slots=True)
class Changes:
    threads: dict[str, Thread] = field(default_factory=dict)
    """Those that changed. They stay in memory until DuckDB has them."""
    runs: set[tuple[str, str]] = field(default_factory=set)
    receipts: set[tuple[str, str]] = field(default_factory=set)
    effects: set[tuple[str, str]] = field(default_factory=set)
    erasures: dict[str, int] = field(default_factory=dict)
    # Plain tuples, as these are made for each event: a `Place`, then the columns of its table.
    journal: list[tuple[Any, ...]] = field(default_factory=list)
    checkpoints: list[tuple[Any, ...]] = field(default_factory=list)
    other_facts: list[tuple[Any, ...]] = field(default_factory=list)
    transitions: list[Transition] = field(default_factory=list)
    hidden: list[Hidden] = field(default_factory=list)
    set_aside: list[SetAside] = field(default_factory=list)
    weight: int = 0
    """Records folded, and kilobytes of run rows held."""

    def places(self, partition: int, after: int, through: int) -> list[Place]:
        """Those of a partition whose `commit_seq` is in a range. Reads from the newest back."""
        found = []
        for rows in (self.journal, self.checkpoints, self.other_facts):
            for row in reversed(rows):
                if row[1] == partition:
                    if row[3] <= after:
                        break
                    if row[3] <= through:
                        found.append(Place._make(row[: len(Place._fields)]))
        return found
