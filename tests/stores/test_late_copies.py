"""Appends that the network holds back or repeats, as the simulation found them."""

import asyncio

import pytest

import threadlog
from tests.audit.support import entry, forge, record_erasure, stamp_at
from tests.support import put


def before_appends(log, monkeypatch, *steps):
    """Each step takes the place of one append. It gets the real `append` and the records."""
    raw, remaining = log.engine.log, list(steps)
    append = raw.append

    def replaced(records):
        if not remaining:
            return append(records)
        with monkeypatch.context() as inside:
            inside.setattr(raw, "append", append)
            return remaining.pop(0)(append, records)

    monkeypatch.setattr(raw, "append", replaced)


async def contents(log):
    return [row["content"] for row in await log.events.list_messages("t1")]


async def test_a_late_copy_of_an_interleaved_batch_does_not_store_it_twice(log, monkeypatch):
    copies = []

    def interleaved(append, records):
        copies.extend(records)
        first = append(records[:1])
        forge(log, entry("between"))
        return first + append(records[1:])

    def after_the_copy(append, records):
        append(copies)
        return append(records)

    before_appends(log, monkeypatch, interleaved, after_the_copy)
    fields = {"thread_id": "t1", "run_id": "r1", "event_type": "note", "category": "message"}
    rows = await log.events.put_batch([fields | {"content": text} for text in "ab"])

    assert await contents(log) == ["between", "a", "b"]
    assert rows == (await log.events.list_messages("t1"))[1:]


@pytest.fixture
def hold_back(log, monkeypatch):
    """The next append goes unconfirmed. Its records wait in the returned list."""

    def begin():
        held = []

        def unconfirmed(append, records):
            held.extend(records)
            raise threadlog.WriteOutcomeUnknown("no acknowledgement")

        before_appends(log, monkeypatch, unconfirmed)
        return held

    return begin


async def test_an_unconfirmed_write_is_sent_again_and_its_late_copy_is_void(log, hold_back):
    held = hold_back()
    await put(log, "once")
    log.engine.log.append(held)

    assert (len(held), await contents(log)) == (1, ["once"])


async def test_an_unconfirmed_erasure_is_reported_as_unknown_since_it_may_yet_count(log, hold_back):
    await put(log, "doomed")
    held = hold_back()
    with pytest.raises(threadlog.WriteOutcomeUnknown):
        await record_erasure(log)
    assert await contents(log) == ["doomed"]

    log.engine.log.append(held)
    assert await contents(log) == []


async def test_an_erasure_shares_no_group_with_the_writes_queued_before_it(log):
    """They would escape fencing as it does, and removing them would break its group up."""
    await put(log)
    with log.engine.projector.lock:  # Holds the committer until all are queued.
        writes = [asyncio.ensure_future(write) for write in (put(log), put(log), record_erasure(log))]
        await asyncio.sleep(0)
    *_, erased_seq = await asyncio.gather(*writes, return_exceptions=True)

    assert (await stamp_at(log, erased_seq)).group_size == 1
