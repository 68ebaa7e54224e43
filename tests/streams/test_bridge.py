"""Publishing and subscribing, on both logs."""

import asyncio
import math
import os
from pathlib import Path

import pytest

import threadlog
from tests.streams.support import drain, publish, received, shown, take
from tests.support import admit, eventually, succeed
from threadlog.producers.stream import (
    CAUGHT_UP_SENTINEL,
    HEARTBEAT_SENTINEL,
    StreamGap,
    erase_frames,
)


async def test_a_subscriber_elsewhere_gets_every_frame_of_its_run_from_before_the_first(log, open_log):
    items = open_log().stream.subscribe("r1", notices=True)
    assert await take(items) == [CAUGHT_UP_SENTINEL]
    await publish(log.stream, "other", run_id="r2")
    await log.stream.publish("r1", "metadata", {"run_id": "r1"})
    [first] = await take(items)
    assert (first.event, first.data) == ("metadata", {"run_id": "r1"})
    await publish(log.stream, 1, 2, end=True)
    await log.stream.publish_end("r1")
    assert [shown(item) for item in await drain(items)] == [1, 2, "end"]
    assert await received(log.stream) == [{"run_id": "r1"}, 1, 2, "end"]


async def test_each_cursor_resumes_exactly_after_a_restart_and_an_unknown_one_is_a_gap(log, open_log):
    await publish(log.stream, 0, 1)
    await publish(log.stream, 2, 3, end=True)
    ids = [item.id for item in await drain(log.stream.subscribe("r1"))][:-1]
    await log.aclose()
    stream = open_log().stream
    for number, cursor in enumerate(["-1", *ids]):
        assert await received(stream, last_event_id=cursor) == [*range(number, 4), "end"]
    for cursor in ["garbage", ids[-1] + "0", "1-1", ids[0] + "9" * 5000]:
        assert await drain(stream.subscribe("r1", last_event_id=cursor)) == [
            StreamGap(cursor, ids[0], ids[-1])
        ]


async def test_any_data_arrives_as_it_was_when_published(log):
    changing, large = {"n": 1}, os.urandom(700_000).hex()
    data = ["a\u2028b\u2029c\x85\n\t\r\x00", 2**64, -math.inf, None, large]
    await log.stream.publish("r1", "line\nbreak\t", changing)
    changing["n"] = 2
    await publish(log.stream, *data, "\ud83d", Path("a"), end=True)
    items = await drain(log.stream.subscribe("r1"))
    assert items[0].event == "line\nbreak\t"
    assert [shown(item) for item in items] == [{"n": 1}, *data, "\ufffd", "a", "end"]


async def test_a_paused_subscriber_misses_nothing_of_a_burst_through_a_small_buffer(log):
    stream = log.open_stream(buffer_bytes=50_000)
    items = stream.subscribe("r1")
    await publish(stream, "first")
    await take(items)
    await publish(stream, *range(10_000), end=True)
    assert [shown(item) for item in await drain(items)] == [*range(10_000), "end"]


async def test_heartbeats_follow_the_default_interval_unless_one_is_given(log):
    assert await anext(log.open_stream(heartbeat_interval=0.01).subscribe("r1")) is HEARTBEAT_SENTINEL
    slow = log.open_stream(heartbeat_interval=3600)
    assert await anext(slow.subscribe("r1", heartbeat_interval=0.01)) is HEARTBEAT_SENTINEL


@pytest.mark.parametrize(("before", "after"), [([], [1]), ([0], [1]), ([0], [])])
async def test_a_frame_that_cannot_be_stored_is_a_gap_that_one_can_resume_past(log, before, after):
    endless = []
    endless.append(endless)
    await publish(log.stream, *before, endless, *after, end=True)
    *frames, gap = await drain(log.stream.subscribe("r1"))
    assert [frame.data for frame in frames] == before
    assert gap.requested_event_id == (frames[-1].id if frames else None)
    assert gap.earliest_available_event_id == (gap.latest_available_event_id if after else None)
    assert await received(log.stream, last_event_id=gap.latest_available_event_id) == ["end"]


async def test_frames_past_retention_are_a_gap_for_a_cursor_and_for_a_slow_reader(log):
    await publish(log.stream, 0)
    slow = log.stream.subscribe("r1")
    [first] = await take(slow)
    await publish(log.stream, 1)
    brief = log.open_stream(retention_seconds=0.2)

    async def has_expired():
        return not await brief.stream_exists("r1")

    await eventually(has_expired)
    assert await drain(brief.subscribe("r1", last_event_id=first.id)) == [StreamGap(first.id, None, None)]
    if log.engine.log.is_local:  # On Kafka, each bridge trims a copy of its own.
        await publish(log.stream, 2, end=True)
        [gap] = await drain(slow)
        [kept, _] = await drain(log.stream.subscribe("r1"))
        assert (kept.data, gap) == (2, StreamGap(first.id, kept.id, kept.id))


async def test_cleanup_drops_a_stream_for_every_process(log, open_log):
    other = open_log().stream
    await publish(log.stream, 0, end=True)
    await publish(log.stream, 0, run_id="r2")
    [first, _] = await drain(other.subscribe("r1"))
    assert await other.stream_exists("r1")
    await log.stream.cleanup("r1", delay=0.01)
    assert [await other.stream_exists(run_id) for run_id in ("r1", "r2")] == [False, True]
    assert await received(other, last_event_id=first.id) == ["gap"]


async def test_frames_sent_just_after_the_terminal_status_still_arrive(log):
    stream = log.open_stream(end_grace_seconds=600)
    await succeed(log)
    items = stream.subscribe("r1", heartbeat_interval=0.01)
    assert [await anext(items) for _ in range(3)] == [HEARTBEAT_SENTINEL] * 3
    await publish(stream, "late", end=True)
    assert [shown(item) for item in await drain(items)] == ["late", "end"]


async def test_a_finished_or_deleted_run_ends_its_stream_with_nothing_published(log):
    stream = log.open_stream(end_grace_seconds=0.05)
    await succeed(log)
    assert await received(stream) == ["end"]
    await admit(log, "r2")
    items = stream.subscribe("r2", heartbeat_interval=0.01)
    assert await anext(items) is HEARTBEAT_SENTINEL
    await log.runs.delete("r2")
    assert [shown(item) for item in await drain(items)] == ["end"]


PUBLISH_AND_HANG = """
import sys, time, threadlog
log = threadlog.open(sys.argv[1]).sync
log.runs.create_thread_operation_atomic("r1", thread_id="t1", owner_worker_id="w1", lease_expires_at=None)
log.stream.publish("r1", "messages", "last words")
time.sleep(600)
"""


async def test_the_stream_of_a_killed_publisher_ends_once_its_run_is_closed(log, address, spawn):
    stream = log.open_stream(end_grace_seconds=0.05)
    items = stream.subscribe("r1", notices=True)
    await take(items)
    process = spawn("-c", PUBLISH_AND_HANG, address)
    [frame] = await take(items)
    process.kill()
    assert await log.runs.claim_for_takeover("r1", grace_seconds=0, error="its worker died")
    assert [shown(item) for item in await drain(items)] == ["cut", "end"]
    assert await received(stream, last_event_id=frame.id) == ["end"]
    assert await received(stream, last_event_id="-1") == ["last words", "end"]


async def test_erased_frames_are_gone_for_readers_and_from_local_files(log, open_log, tmp_path):
    await publish(log.stream, *["a-secret" * 50] * 200, end=True)
    await publish(log.stream, "kept", run_id="r2", end=True)
    assert await log.stream.stream_exists("r1")
    await asyncio.to_thread(erase_frames, open_log().engine.log, ["r1"])
    assert not await log.stream.stream_exists("r1")
    assert await received(log.stream, "r2") == ["kept", "end"]
    await log.aclose()
    assert not [path for path in tmp_path.rglob("frames*") if b"a-secret" in path.read_bytes()]


def test_sync_callers_publish_and_subscribe_and_closing_stores_what_is_queued(open_log):
    first = open_log()
    first.sync.stream.publish("r1", "custom", 1)
    first.close()
    with pytest.raises(threadlog.LogClosed):
        first.sync.stream.publish("r1", "custom", 2)
    stream = open_log().sync.stream
    stream.close()
    stream.publish_end("r1")
    assert [shown(item) for item in stream.subscribe("r1")] == [1, "end"]


async def test_bad_arguments_are_refused_and_an_unused_bridge_makes_no_file(tmp_path):
    async with threadlog.open(tmp_path) as log:
        for arguments in [(None, "e"), ("", "e"), ("\ud83d", "e"), ("r1", 1)]:
            with pytest.raises(threadlog.InvalidInput):
                await log.stream.publish(*arguments, {})
        for options in [{"last_event_id": 1}, {"heartbeat_interval": 0}, {"heartbeat_interval": math.nan}]:
            with pytest.raises(threadlog.InvalidInput):
                log.stream.subscribe("r1", **options)
    assert not list(tmp_path.glob("frames*"))


async def test_a_deleted_runs_frames_are_hidden_with_it(log, open_log):
    await succeed(log)
    await publish(log.stream, "private", end=True)
    assert await received(open_log().stream) == ["private", "end"]

    await log.runs.delete("r1")

    stream = open_log().stream
    assert (await received(stream), await stream.stream_exists("r1")) == (["end"], False)
