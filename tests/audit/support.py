"""Ways to put into a log what no correct writer would, and to take things out of it."""

import itertools
import sqlite3
import time
from contextlib import closing
from pathlib import Path

from threadlog.log.connect import connect
from threadlog.log.facts import register_schemas
from threadlog.log.groups import lay_out, record_key
from threadlog.log.interface import Outgoing
from threadlog.log.kafka.clients import Sender
from threadlog.log.partitioning import partition_of
from threadlog.producers.command import Command
from threadlog.projections.audit.fixed_log import batches
from threadlog.schemas.base import Stamp
from threadlog.schemas.codec import encode_body
from threadlog.schemas.control import ThreadErased
from threadlog.schemas.journal import JournalEntry

_numbers = itertools.count(1)


def partition(log, thread_id="t1"):
    return partition_of(thread_id, log.engine.log.identity.partitions)


def neighbour_of(log, thread_id="t1"):
    """Another thread in the same partition."""
    names = (f"neighbour-{number}" for number in itertools.count())
    return next(name for name in names if partition(log, name) == partition(log, thread_id))


def entry(text="", run_id="r1"):
    return JournalEntry(run_id=run_id, event_type="note", category="message", content=f'"{text}"')


def forge(log, *events, thread_id="t1", epoch=0, **stamped):
    """Append events as one group, past every rule. Returns the last seq."""
    raw, number = log.engine.log, partition(log, thread_id)
    register_schemas(raw)
    raw.sync([number])
    now, role = time.time_ns() // 1000, events[-1].role
    stamp = Stamp(thread_id, now, 7, next(_numbers), 0, 0, raw.ends()[number], role, 0)._replace(**stamped)
    records = lay_out([(event, encode_body(event), epoch) for event in events], stamp)
    return raw.append([Outgoing(number, record_key(stamp), value) for stamp, _, value in records])[-1]


async def stamp_at(log, seq, thread_id="t1"):
    [fact] = await log.engine.reads.facts(thread_id, [seq])
    return fact.stamp


async def record_erasure(log, thread_id="t1"):
    """Only the event: the thread's records are all still there. Returns its seq."""
    erased = ThreadErased(erased_by="dpo", reason="asked to", record_count=5, byte_count=500)
    return await log.engine.committer.run(
        Command(thread_id, lambda thread, now: [erased], lambda thread, facts: facts[0].seq)
    )


async def seqs_of(log, thread_id="t1"):
    rows = await log.sql("SELECT seq FROM facts WHERE thread_id = ? ORDER BY seq", [thread_id])
    return [row["seq"] for row in rows]


def in_file(path, statement, *parameters):
    with closing(sqlite3.connect(path)) as file, file:
        assert file.execute(statement, parameters).rowcount


def row_id(log, seq, thread_id="t1"):
    return partition(log, thread_id) << 48 | seq


def log_file(log):
    return Path(log.engine.log.address) / "log.sqlite"


def copy_to(log, address, edit=lambda records: None):
    """The same log at another address. `edit` may change the records, by seq, of the partition of t1."""
    source = log.engine.log
    partitions = range(source.identity.partitions)
    source.sync(partitions)
    with closing(connect(address, create_as=source.identity)) as target:
        register_schemas(target)
        for number, end in enumerate(source.ends()):
            records = dict(itertools.chain(*batches(source, number, 0, end)))
            if number == partition(log):
                edit(records)
            end = max(end, *records, 0)
            if target.is_local:
                target.file.place([(number, *record) for record in sorted(records.items())], {number: end})
            elif end:
                with closing(Sender(target.kafka, 30)) as sender:
                    sent = [(number, seq.to_bytes(8), records.get(seq)) for seq in range(1, end + 1)]
                    sender.send(target.kafka.name, sent)
    return address


def found(report, part="findings"):
    return [(finding["check"], finding["thread_id"], finding["seq"]) for finding in report[part]]
