"""What the log should mean, worked out from its whole history. It shares only the codec with the product."""

import json
from collections import defaultdict
from copy import copy
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import NamedTuple

from threadlog.schemas.codec import Decoder, NotAnEvent, current_schemas

ACTIVE = ("pending", "running")


@cache
def _decoder():
    schemas = {name: json.dumps(schema) for name, schema in current_schemas().items()}
    return Decoder(lambda wanted: schemas)


@lru_cache(2048)
def decode(value):
    """The processes share this too: decoding each record once saves a third of a seed's time."""
    return _decoder().decode(value)


def decoded(value):
    try:
        return decode(value)
    except NotAnEvent:
        return None


class Group(NamedTuple):
    seq: int
    """Of its last record."""
    stamp: object
    events: list
    """Each with its seq."""


def counted_groups(history):
    """The groups that count, in the order in which they came to."""
    counted, since_counted = defaultdict(list), defaultdict(list)
    for _, seq, value in history:
        if (record := decoded(value)) is None:
            continue
        stamp, event = record
        since_counted[stamp.thread_id].append((seq, stamp, event))
        members = _completed_by(since_counted[stamp.thread_id])
        unseen = [group.stamp for group in counted[stamp.thread_id] if group.seq > stamp.basis]
        if members and not any(_voids(other, stamp) for other in unseen):
            since_counted[stamp.thread_id].clear()
            counted[stamp.thread_id].append(group := Group(seq, stamp, _joined(members)))
            yield group


def _completed_by(records):
    """The group that the last record completes, if it does. Records out of turn are passed over."""
    last, members = records[-1][1], []
    for record in records:
        if len(members) == last.group_size:
            members = []
        if (record[1].writer, record[1].number, record[1].position) == (
            last.writer,
            last.number,
            len(members),
        ):
            members.append(record)
    return members if len(members) == last.group_size else []


def _voids(unseen, stamp):
    if stamp.role == "erasure":
        return unseen.role == "erasure"
    return unseen.role != "data" or stamp.role == "exclusive" or unseen.writer == stamp.writer


def _joined(members):
    events, parts = [], []
    for seq, _, event in members:
        if event.kind != "log.fragment":
            events.append((seq, event))
            continue
        parts.append(event.data)
        if len(parts) == event.parts:
            events.append((seq, decoded(b"".join(parts))[1]))
            parts = []
    return events


class Run(NamedTuple):
    status: str
    owner: str
    lease: object
    key: str | None
    holder: int
    """The writer that admitted it or last took it over."""
    tokens: int = 0
    cancel: str | None = None


@dataclass
class Thread:
    """A thread just after `seq`."""

    seq: int = 0
    runs: dict = field(default_factory=dict)
    journal: dict = field(default_factory=dict)
    receipts: dict = field(default_factory=dict)
    """Each run's standing receipt: its seq, and whether it is satisfied."""
    saved: dict = field(default_factory=dict)
    """Checkpoints and pending writes, by seq."""

    def copy(self):
        return Thread(**{name: copy(value) for name, value in vars(self).items()})

    def active(self):
        return [run_id for run_id, run in self.runs.items() if run.status in ACTIVE]

    def apply(self, seq, writer, event):
        def change(**fields):
            self.runs[event.run_id] = self.runs[event.run_id]._replace(**fields)

        match event.kind:
            case "run.admitted":
                self.runs[event.run_id] = Run(
                    event.status, event.owner_worker_id, event.lease_expires_at, event.idempotency_key, writer
                )
            case "run.status":
                change(status=event.status)
            case "run.usage":
                change(tokens=event.total_tokens)
            case "run.cancel_requested":
                change(cancel=event.action)
            case "lease.renewed":
                change(lease=event.lease_expires_at)
            case "lease.taken_over":
                change(owner=event.owner_worker_id, lease=event.lease_expires_at, holder=writer)
            case "run.deleted":
                del self.runs[event.run_id]
            case "journal.entry":
                self.journal[seq] = event
            case "delivery.recorded":
                self.journal[seq] = event
                self.receipts.setdefault(event.run_id, (seq, event.satisfied))
            case "journal.deleted":
                self.journal = {at: entry for at, entry in self.journal.items() if at not in event.seqs}
                self.receipts = {
                    run: held for run, held in self.receipts.items() if held[0] not in event.seqs
                }
            case "checkpoint.saved" | "checkpoint.writes":
                self.saved[seq] = event
            case "checkpoint.deleted":
                self.saved = {at: saved for at, saved in self.saved.items() if at not in event.seqs}
            case "thread.erased":
                self.runs, self.journal, self.receipts, self.saved = {}, {}, {}, {}
