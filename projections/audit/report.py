"""What `verify` found."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

MAX_LISTED = 1000
"""Of each check. Further ones are counted."""


class Finding(NamedTuple):
    check: str
    message: str
    thread_id: str | None = None
    partition: int | None = None
    seq: int | None = None
    run_id: str | None = None

    def as_json(self) -> dict[str, Any]:
        return self._asdict() | {"offset": None if self.seq is None else self.seq - 1}


@dataclass
class Findings:
    listed: list[Finding] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)

    def add(self, finding: Finding) -> None:
        self.counts[finding.check] += 1
        if self.counts[finding.check] <= MAX_LISTED:
            self.listed.append(finding)


@dataclass
class Report:
    log_id: str
    positions: list[int] = field(default_factory=list)
    seal_digest: str | None = None
    checked: Counter[str] = field(default_factory=Counter)
    """How many records, events, projections, files and sealed records were looked at."""
    findings: Findings = field(default_factory=Findings)
    """Broken promises."""
    notes: Findings = field(default_factory=Findings)
    """What an auditor should know though no promise is broken: erasures, and what could not be proved."""
    erased: dict[str, int] = field(default_factory=dict)
    """The seq of each erased thread's last erasure."""

    def is_erased(self, thread_id: str | None, seq: int) -> bool:
        return thread_id is not None and seq < self.erased.get(thread_id, 0)

    def as_json(self) -> dict[str, Any]:
        return {
            "ok": not self.findings.counts,
            "log_id": self.log_id,
            "positions": self.positions,
            "seal_digest": self.seal_digest,
            "checked": dict(self.checked),
            "findings": [finding.as_json() for finding in self.findings.listed],
            "finding_counts": dict(self.findings.counts),
            "notes": [note.as_json() for note in self.notes.listed],
            "note_counts": dict(self.notes.counts),
        }
