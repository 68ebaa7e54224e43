"""Writes that another one overtakes between their decision and their append."""

import pytest

import threadlog
from tests.stores.test_late_copies import before_appends, contents
from tests.support import admit, from_now, put


def overtaken_by(write):
    def step(append, records):
        write()
        return append(records)

    return step


async def test_a_takeover_that_a_renewal_overtakes_is_void_and_then_refused(open_log, monkeypatch):
    owner, sweeper = open_log(), open_log()
    await admit(owner, lease=-60)
    assert len(await sweeper.runs.list_inflight_with_expired_lease()) == 1
    lease = {"owner_worker_id": "w1", "lease_expires_at": from_now(60)}
    before_appends(sweeper, monkeypatch, overtaken_by(lambda: owner.sync.runs.update_lease("r1", **lease)))

    assert not await sweeper.runs.claim_for_takeover("r1", grace_seconds=0, error="orphaned")

    assert await owner.runs.start_run("r1")
    await sweeper.rebuild()
    assert await sweeper.sql("SELECT status, takeovers FROM runs") == [{"status": "running", "takeovers": 0}]
    assert await sweeper.sql("SELECT DISTINCT reason FROM set_aside") == [{"reason": "stale"}]


async def test_a_put_and_a_delete_that_cross_take_effect_in_log_order(open_log, monkeypatch):
    writer, deleter = open_log(), open_log()
    old = await put(writer, "old")
    late = {"thread_id": "t1", "run_id": "r1", "event_type": "note", "category": "message"}
    before_appends(deleter, monkeypatch, overtaken_by(lambda: writer.sync.events.put(**late)))
    assert await deleter.events.delete_by_thread("t1") == 2

    await put(writer, "older than the second delete")
    before_appends(writer, monkeypatch, overtaken_by(lambda: deleter.sync.events.delete_by_thread("t1")))
    reused = await put(writer, "new")

    await deleter.rebuild()
    assert await contents(deleter) == await contents(writer) == ["new"]
    assert await deleter.events.list_messages("t1", after_seq=old["seq"]) == [reused]


async def test_a_batch_whose_acknowledgement_is_lost_is_stored_once(log, monkeypatch):
    def unacknowledged(append, records):
        append(records)
        raise threadlog.WriteOutcomeUnknown("no acknowledgement")

    before_appends(log, monkeypatch, unacknowledged)
    fields = {"thread_id": "t1", "run_id": "r1", "event_type": "note", "category": "message"}

    rows = await log.events.put_batch([fields | {"content": text} for text in "abc"])

    assert await log.events.list_messages("t1") == rows
    assert await contents(log) == ["a", "b", "c"]


async def test_an_append_that_arrives_after_its_retry_and_a_takeover_is_void(open_log, monkeypatch):
    old, new, delayed = open_log(), open_log(), []
    await admit(old, lease=-60)

    def timed_out(append, records):
        delayed.extend(records)
        raise threadlog.WriteOutcomeUnknown("no acknowledgement")

    before_appends(old, monkeypatch, timed_out)
    await put(old, "once")
    assert await new.runs.claim_for_takeover("r1", grace_seconds=0, error="orphaned")
    [seq] = new.engine.log.append(delayed)

    assert await contents(new) == ["once"]
    assert await new.sql("SELECT seq FROM set_aside") == [{"seq": seq}]
    with pytest.raises(threadlog.OwnershipLost):
        await put(old)
