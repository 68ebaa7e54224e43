import asyncio
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import threadlog
from tests.feeds.support import drain, fill, record_erasure, take
from threadlog.log.embedded import LOG_FILE
from threadlog.projections.feeds.feed import SAVE_INTERVAL_SECONDS


def remove_records(log, seqs):
    """From the file that reads are served from. The log has one partition, so a row's id is its seq."""
    stored = log.engine.log
    path = Path(stored.address, LOG_FILE) if stored.is_local else stored.slot.path / "mirror.sqlite"
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.executemany("DELETE FROM records WHERE id = ?", [(seq,) for seq in seqs])


def outline(facts):
    return [(fact.thread_id, fact.kind) for fact in facts]


@pytest.mark.parametrize("cache_rows", [1, 10_000])
async def test_a_paused_subscriber_gets_the_erasure_and_no_more_of_the_thread(open_log, cache_rows):
    log = open_log(partitions=1, cache_rows=cache_rows)
    await fill(log, 600, ["gone"])
    await fill(log, 1, ["kept"])
    async with log.subscribe(mark_caught_up=True) as subscription:
        await take(subscription, 1)
        await record_erasure(log, "gone")
        await fill(log, 1, ["kept"])
        await log.status()
        await asyncio.sleep(SAVE_INTERVAL_SECONDS)
        kept, _, erased = await take(subscription, 3)
    assert outline([kept, erased]) == [("kept", "journal.entry"), ("gone", "thread.erased")]


async def test_records_may_vanish_between_listing_and_loading(open_log, monkeypatch):
    log, eraser = open_log(partitions=1), open_log()
    seqs = [seq for _, seq in await fill(log, 3, ["gone"])]
    await fill(log, 1, ["kept"])
    reader = log.engine.projector.reader

    def load_just_after_an_erasure(*arguments):
        monkeypatch.undo()
        asyncio.run(record_erasure(eraser, "gone"))
        remove_records(log, seqs)
        return reader.load(*arguments)

    monkeypatch.setattr(reader, "load", load_just_after_an_erasure)
    assert outline(await drain(log, "billing")) == [("kept", "journal.entry")]
    assert outline(await drain(log, "billing")) == [("gone", "thread.erased")]


async def test_a_record_that_vanishes_with_no_erasure_is_damage(open_log):
    log = open_log(partitions=1)
    seqs = sorted(seq for _, seq in await fill(log, 3, ["t1"]))
    remove_records(log, seqs[:1])
    with pytest.raises(threadlog.LogDamaged, match="missing"):
        await drain(log)


async def test_after_a_real_erasure_a_replay_yields_only_its_evidence(log, open_log):
    await fill(log, 3, ["gone", "kept"])
    await drain(log, "billing")
    await open_log().erase("gone")
    assert outline(await drain(log, "billing")) == [("gone", "thread.erased")]
    await log.reset_subscription("billing")
    replayed = outline(await drain(open_log(), "billing"))
    assert sorted(replayed) == [("gone", "thread.erased"), *[("kept", "journal.entry")] * 3]
