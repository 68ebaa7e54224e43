import asyncio
from datetime import UTC, datetime

import pytest

import threadlog
from tests.feeds.support import THREADS, contents, drain, fill, in_thread_order, keys, raw_group, take
from tests.support import admit, put, succeed
from threadlog.log.interface import Outgoing
from threadlog.projections.feeds.subscription import CaughtUp
from threadlog.schemas.runs import RunAdmitted


async def test_stored_events_come_typed_and_in_order_and_then_live_ones(log, open_log):
    await admit(log, idempotency_key="claimed on an internal thread")
    await fill(log, 3)
    stored = [(row["thread_id"], row["seq"]) for row in await log.sql("FROM facts")]
    async with open_log().subscribe("billing") as subscription:
        facts = await take(subscription, len(stored))
        assert sorted(keys(facts)) == sorted(stored)
        assert in_thread_order(keys(facts))
        assert [type(fact.event) for fact in facts if fact.kind == "run.admitted"] == [RunAdmitted]
        waiting = asyncio.ensure_future(anext(subscription))
        await put(log, "live")
        assert contents([await waiting]) == ["live"]


async def test_a_loop_that_stops_repeats_only_the_event_in_hand_even_inside_a_group(log):
    await fill(log, 6, ["t1"])
    with pytest.raises(RuntimeError):
        async for fact in log.subscribe("billing"):
            if contents([fact]) == ["2"]:
                raise RuntimeError
    async for fact in log.subscribe("billing"):
        if contents([fact]) != ["2"]:
            break
    assert contents(await drain(log, "billing")) == ["3", "4", "5"]
    assert await drain(log, "billing") == []


def test_sync_code_subscribes_and_closing_the_handle_saves_the_position(open_log):
    with open_log() as log:
        asyncio.run(fill(log, 4, ["t1"]))
        facts = log.sync.subscribe("billing")
        assert contents([next(facts), next(facts), next(facts)]) == ["0", "1", "2"]
    with pytest.raises(threadlog.LogClosed):
        next(facts)
    with open_log().subscribe("billing", follow=False) as subscription:
        assert contents(subscription) == ["2", "3"]


async def test_a_position_is_safe_where_groups_of_two_threads_overlap(open_log):
    log = open_log(partitions=1)
    await put(log, "first", thread_id="c")
    a, b = raw_group(log, "a", ["a1", "a2"], writer=1), raw_group(log, "b", ["b1", "b2"], writer=2)
    log.engine.log.append([a[0], b[0], b[1]])
    assert contents(await drain(log, "billing")) == ["first", "b1", "b2"]
    log.engine.log.append([a[1]])
    assert contents(await drain(log, "billing")) == ["a1", "a2"]

    async with log.subscribe() as subscription:
        expected = ["first", "b1", "b2", "a1", "a2"]
        for handed_out in range(len(expected)):
            await anext(subscription)
            assert contents(await drain(log, start=subscription.position)) == expected[handed_out:]


async def test_void_records_junk_and_fragments_never_show(log):
    await admit(log)
    stale = raw_group(log, "t1", ["stale"], writer=1)
    unfinished = raw_group(log, "t2", ["half", "other half"], writer=2)[:1]
    log.engine.log.append([*stale, *unfinished, Outgoing(stale[0].partition, b"key", b"junk")])
    large = "x" * 2_000_000
    await put(log, large)
    admitted, entry = await drain(log)
    assert (admitted.kind, contents([entry])) == ("run.admitted", [large])


async def test_filters_by_kind_and_thread(log):
    await succeed(log, "r1", thread_id="t1")
    await succeed(log, "r2", thread_id="t2")
    statuses = await drain(log, kinds="run.status", threads=["t2"])
    assert [(fact.run_id, fact.event.status) for fact in statuses] == [("r2", "running"), ("r2", "success")]
    assert {fact.kind for fact in await drain(log, kinds=["run.*"])} == {"run.admitted", "run.status"}


async def test_starting_at_the_end_a_time_or_a_seq(log):
    seqs = sorted(seq for _, seq in await fill(log, 3, ["t1"]))
    between = datetime.now(UTC)
    assert await drain(log, "billing", start="end") == []
    await put(log, "later")
    assert contents(await drain(log, "billing", start="end")) == ["later"]
    assert contents(await drain(log, start=between)) == ["later"]
    assert contents(await drain(log, threads="t1", start=seqs[0])) == ["1", "2", "later"]


async def test_an_empty_log_says_that_it_has_caught_up(log):
    async with log.subscribe("billing", mark_caught_up=True) as subscription:
        assert not subscription.is_caught_up
        assert await anext(subscription) == CaughtUp(subscription.position)
        assert subscription.is_caught_up
        await put(log, "live")
        assert contents(await take(subscription, 1)) == ["live"]


async def test_catching_up_means_the_end_as_it_was_however_fast_others_write(log):
    stored, seen = await fill(log), []
    async for fact in log.subscribe(follow=False):
        seen.append(fact)
        await fill(log, threads=THREADS[:3])
    assert sorted(keys(seen)) == sorted(stored)


async def test_a_subscriber_that_pauses_through_a_burst_misses_and_repeats_nothing(log):
    written = await fill(log)
    async with log.subscribe() as subscription:
        facts = await take(subscription, 1)
        written |= await fill(log, 850)
        facts += [await anext(subscription) for _ in range(len(written) - 1)]
        await put(log, "live")
        assert contents(await take(subscription, 1)) == ["live"]
    assert set(keys(facts)) == written
    assert in_thread_order(keys(facts))


async def test_a_cancelled_wait_loses_nothing(log):
    written, seen = await fill(log, 2), []
    async with log.subscribe() as subscription:
        while len(seen) < len(written):
            waiting = asyncio.ensure_future(anext(subscription))
            await asyncio.sleep(0)
            seen.append(await anext(subscription) if waiting.cancel() else waiting.result())
    assert sorted(keys(seen)) == sorted(written)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"name": "../billing"}, "name"),
        ({"kinds": "run.finished"}, "run.status"),
        ({"kinds": []}, "empty"),
        ({"threads": "@threadlog/changes"}, "reserved"),
        ({"start": "yesterday"}, "ISO-8601"),
        ({"start": 5}, "one thread"),
        ({"start": 5, "threads": "t1"}, "past the end"),
        ({"takeover_seconds": 0}, "takeover_seconds"),
    ],
)
async def test_bad_arguments_name_their_cause(tmp_path, options, cause):
    async with threadlog.open(tmp_path / "log") as log:
        with pytest.raises(threadlog.InvalidInput, match=cause):
            await drain(log, **options)
