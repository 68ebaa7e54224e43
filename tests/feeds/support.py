import asyncio

from threadlog.log.groups import lay_out, record_key
from threadlog.log.interface import Outgoing
from threadlog.log.partitioning import partition_of
from threadlog.producers.command import Command
from threadlog.schemas.base import Stamp
from threadlog.schemas.codec import encode_body
from threadlog.schemas.control import ThreadErased
from threadlog.schemas.journal import JournalEntry
from threadlog.schemas.values import load_json

THREADS = [f"t{number}" for number in range(12)]


async def fill(log, each=1, threads=THREADS):
    """Write `each` entries to every thread, as one group per thread. Return their (thread, seq)."""
    entry = {"run_id": "r", "event_type": "note", "category": "message"}
    batches = [[{**entry, "thread_id": thread, "content": str(n)} for n in range(each)] for thread in threads]
    written = await asyncio.gather(*map(log.events.put_batch, batches))
    return {(row["thread_id"], row["seq"]) for rows in written for row in rows}


async def drain(log, name=None, **options):
    return [fact async for fact in log.subscribe(name, follow=False, **options)]


async def take(subscription, count):
    return [await asyncio.wait_for(anext(subscription), 60) for _ in range(count)]


def keys(facts):
    return [(fact.thread_id, fact.seq) for fact in facts]


def contents(facts):
    return [load_json(fact.event.content) for fact in facts]


def in_thread_order(pairs):
    return sorted(pairs, key=lambda pair: pair[0]) == sorted(pairs)


async def status_of(log, name):
    return next(row for row in (await log.status())["subscriptions"] if row["name"] == name)


async def record_erasure(log, thread_id):
    event = ThreadErased(erased_by="test", record_count=0, byte_count=0)
    await log.engine.committer.run(Command(thread_id, lambda *_: [event], lambda *_: None))


def raw_group(log, thread_id, texts, *, writer, basis=0):
    """The records of one group, for a test that decides which of them land, and in what order."""
    events = [
        JournalEntry(run_id="r", event_type="note", category="message", content=f'"{t}"') for t in texts
    ]
    template = Stamp(thread_id, 1, writer, 1, 0, 0, basis, "data", 0)
    partition = partition_of(thread_id, log.engine.log.identity.partitions)
    laid_out = lay_out([(event, encode_body(event), 0) for event in events], template)
    return [Outgoing(partition, record_key(stamp), value) for stamp, _, value in laid_out]
