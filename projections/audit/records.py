"""Checking the records as they are stored: none unreadable, none missing, and the mirror the same."""

import json

from threadlog.log.erasing import thread_of
from threadlog.log.facts import writer_schemas
from threadlog.log.interface import Log
from threadlog.log.partitioning import partition_of
from threadlog.projections.audit.fixed_log import SalvagedLog, batches
from threadlog.projections.audit.report import Finding, Report
from threadlog.schemas.codec import fingerprint_of


def check_records(log: SalvagedLog, mirror: Log | None, report: Report) -> None:
    # Nothing is left to say whose an erased record was. Only a seal can tell it from one that was stolen.
    with_erasure = {partition_of(thread_id, log.identity.partitions) for thread_id in report.erased}
    for partition, end in enumerate(log.ends()):
        reached = 0
        for records in batches(log, partition, 0, end):
            report.checked["records"] += len(records)
            if mirror is not None:
                _compare(partition, dict(records), mirror, range(reached, records[-1][0]), report)
            if partition not in with_erasure and records[-1][0] - reached > len(records):
                for seq, _ in records:
                    _note_gap(log, partition, range(reached + 1, seq), report)
                    reached = seq
            reached = records[-1][0]
        if mirror is not None:
            _compare(partition, {}, mirror, range(reached, end), report)
        if partition not in with_erasure:
            _note_gap(log, partition, range(reached + 1, end + 1), report)
    for partition, seq in sorted(log.damaged):
        report.findings.add(Finding("records", "the record fails its checksum", None, partition, seq))


def check_schemas(log: Log, report: Report) -> None:
    """Another schema under the same name would change what records say without touching them."""
    for name, text in writer_schemas(log).items():
        try:
            is_intact = fingerprint_of(json.loads(text)) == name
        except Exception:  # On arbitrary text fastavro raises errors of every kind.
            is_intact = False
        if not is_intact:
            report.findings.add(Finding("records", f"the log's schema {name} does not match its fingerprint"))


def _note_gap(log: SalvagedLog, partition: int, gap: range, report: Report) -> None:
    first = next((seq for seq in gap if (partition, seq) not in log.damaged), None)
    if first is not None:
        what = "the record is" if first == gap[-1] else f"the records from here to offset {gap[-1] - 1} are"
        report.findings.add(Finding("records", f"{what} missing, with no erasure", None, partition, first))


def _compare(partition: int, stored: dict[int, bytes], mirror: Log, offsets: range, report: Report) -> None:
    def differs(seq: int, record: bytes, message: str) -> None:
        if not report.is_erased(thread_id := thread_of(record), seq):
            report.findings.add(Finding("mirror", message, thread_id, partition, seq))

    for records in batches(mirror, partition, offsets.start, offsets.stop):
        for seq, mirrored in records:
            original = stored.pop(seq, None)
            if original is None:
                differs(seq, mirrored, "this machine's mirror holds a record that the broker does not")
            elif original != mirrored:
                differs(seq, original, "the broker's record is not the one in this machine's mirror")
    for seq, original in stored.items():
        differs(seq, original, "this machine's mirror lacks the broker's record")
