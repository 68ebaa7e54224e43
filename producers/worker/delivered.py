"""Checking the files that runs delivered against their receipts."""

import hashlib
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from threadlog.producers.worker.outputs import folder_of_thread
from threadlog.projections.audit.ledger import rows_of
from threadlog.projections.audit.report import Finding, Report
from threadlog.projections.database import Database

_CLAIMS = """
SELECT thread_id, partition, seq, run_id, folder, path, sha256,
    satisfied AND (thread_id, seq) NOT IN (SELECT (thread_id, deleted_seq) FROM ledger.deletions),
    thread_id IN (
        SELECT thread_id FROM ledger.statuses GROUP BY ALL HAVING sum(is_active::INT - was_active::INT) > 0
    )
FROM ledger.files LEFT JOIN (
    SELECT thread_id, run_id, arg_max(folder, seq) AS folder FROM ledger.folders GROUP BY ALL
) USING (thread_id, run_id)
ORDER BY coalesce(folder, thread_id), path, seq"""


class _Claim(NamedTuple):
    """What one receipt says of one file."""

    thread_id: str
    partition: int
    seq: int
    run_id: str
    folder: str | None
    path: str
    sha256: str | None
    was_delivered: bool
    is_thread_busy: bool

    def finding(self, check: str, message: str) -> Finding:
        return Finding(check, f"{self.path} {message}", self.thread_id, self.partition, self.seq, self.run_id)


def check_files(root: Path, database: Database, report: Report) -> None:
    claims = map(_Claim._make, rows_of(database, _CLAIMS))
    for _, same_file in groupby(claims, lambda claim: (claim.folder or claim.thread_id, claim.path)):
        _check_file(root, list(same_file), report)


def _check_file(root: Path, claims: Sequence[_Claim], report: Report) -> None:
    delivered = [claim for claim in claims if claim.was_delivered]
    if not delivered:
        return
    last = delivered[-1]
    folder = _folder_under(root, last)
    if last.sha256 is None:
        report.notes.add(last.finding("unproven", "has no digest in its receipt"))
        return
    if folder is None:
        report.notes.add(last.finding("not_checked", f"was written to {last.folder}, not under {root}"))
        return
    report.checked["files"] += 1
    sha256, fault = _digest_of(folder, last.path)
    # A later run may write over a file. Threads that share a folder have no order among them.
    latest = {claim.thread_id: claim for claim in claims}.values()
    if writer := next((claim for claim in latest if sha256 and claim.sha256 == sha256), None):
        for claim in delivered:
            if claim.sha256 != sha256:
                report.notes.add(claim.finding("overwritten", f"now holds what run {writer.run_id} wrote"))
    elif any(claim.is_thread_busy for claim in claims):
        report.notes.add(last.finding("not_checked", f"{fault}, but a run is at work on the thread"))
    else:
        report.findings.add(last.finding("files", fault))


def _folder_under(root: Path, claim: _Claim) -> Path | None:
    """The worker's layout, wherever its root has been moved, or the run's own folder if that is inside."""
    usual = folder_of_thread(root, claim.thread_id)
    recorded = Path(claim.folder or usual)
    if recorded.resolve().is_relative_to(root):
        return recorded.resolve()
    return usual if recorded.name == usual.name else None


def _digest_of(folder: Path, path: str) -> tuple[str | None, str]:
    """The file's digest, and what to say if that is the wrong one. A path from the log stays inside."""
    try:
        file = (folder / path).resolve()
        if not file.is_relative_to(folder.resolve()):
            return None, "leads out of the output folder"
        if not file.is_file():
            return None, "is missing"
        with file.open("rb") as content:
            return hashlib.file_digest(content, "sha256").hexdigest(), "differs from its receipt"
    except (OSError, ValueError, RuntimeError) as error:
        return None, f"cannot be read: {error}"
