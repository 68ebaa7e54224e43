"""Takeovers, outages and retried writes."""

import asyncio
import sqlite3
from contextlib import closing

import pytest
from langgraph.graph import START, MessagesState, StateGraph

import threadlog
from tests.streams.support import drain, publish, received, shown, take
from tests.support import admit, eventually
from threadlog.log.frames.chunks import Chunk, Mark, encode_frame
from threadlog.log.frames.connect import connect_frames
from threadlog.log.frames.store import Retention
from threadlog.producers.rules.leases import fence_out
from threadlog.producers.stream import HEARTBEAT_SENTINEL, StreamGap


def graph_of(node):
    return StateGraph(MessagesState).add_node("node", node).add_edge(START, "node").compile()


def own_frames(items):
    """Without those that the worker itself publishes."""
    return [shown(item) for item in items if not getattr(item, "id", "") or isinstance(item.data, str)]


async def test_a_recovered_run_continues_its_stream_whatever_the_old_owner_still_sends(log, open_log):
    heir, watcher = open_log(), open_log().stream
    has_begun, has_resumed, may_finish = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def stuck(state):
        has_begun.set()
        await may_finish.wait()

    async def resumed(state):
        await publish(heir.stream, "heir", run_id=run_id)
        has_resumed.set()
        await may_finish.wait()
        await publish(heir.stream, "heir again", run_id=run_id)

    first = log.worker({"g": graph_of(stuck)}, lease_seconds=600, worker_id="first")
    running = asyncio.create_task(first.run("g", {"messages": []}, thread_id="t1"))
    await has_begun.wait()
    [run_id] = [row["run_id"] for row in await log.runs.list_by_thread("t1")]
    await publish(log.stream, "first", run_id=run_id)
    await log.runs.update_lease(run_id, owner_worker_id="first", lease_expires_at="2001-01-01")
    recovering = asyncio.create_task(heir.worker({"g": graph_of(resumed)}).recover())
    await has_resumed.wait()

    await publish(log.stream, "fenced", run_id=run_id, end=True)
    await log.stream.cleanup(run_id)
    following = asyncio.create_task(drain(watcher.subscribe(run_id, notices=True)))
    may_finish.set()
    await recovering
    await heir.stream.publish_end(run_id)
    frames = [frame for frame in own_frames(await following) if frame != "caught_up"]
    assert frames == ["first", "cut", "heir", "heir again", "end"]
    await asyncio.gather(running, return_exceptions=True)


async def test_an_end_from_a_replaced_owner_leaves_an_active_run_open(log, open_log):
    await admit(log)
    await publish(log.stream, "first")
    await open_log().engine.change_runs(
        "t1", lambda thread, now: [fence_out(thread.runs["r1"], "heir")], lambda *_: None
    )
    await log.stream.publish_end("r1")
    items = log.stream.subscribe("r1", heartbeat_interval=0.01)
    assert [shown(await anext(items)) for _ in range(3)] == ["first", "heartbeat", "heartbeat"]


async def test_a_locked_store_never_fails_a_publisher_and_what_overflowed_is_a_gap(tmp_path):
    async with threadlog.open(tmp_path, timeout_seconds=0.1) as log:
        stream = log.open_stream(buffer_bytes=1000)
        await publish(stream, 0)
        with closing(sqlite3.connect(tmp_path / "frames.sqlite")) as holder:
            holder.execute("BEGIN IMMEDIATE")
            await publish(stream, *range(1, 5000))
            assert not await stream.flush()
            await admit(log, "r2")
        await eventually(stream.flush)
        await publish(stream, "after", end=True)
        *frames, gap = await drain(stream.subscribe("r1"))
        assert 1 < len(frames) < 20
        assert [frame.data for frame in frames] == list(range(len(frames)))
        assert gap.requested_event_id == frames[-1].id
        assert gap.earliest_available_event_id == frames[0].id.removesuffix("0") + "5000"


async def test_a_ruined_store_costs_only_the_frames(tmp_path):
    (tmp_path / "frames.sqlite").write_bytes(b"not a database" * 100)
    async with threadlog.open(tmp_path) as log:
        stream = log.open_stream(end_grace_seconds=0.01)
        await admit(log)
        await publish(stream, 1, end=True)
        assert await anext(stream.subscribe("r1", heartbeat_interval=0.01)) is HEARTBEAT_SENTINEL
        await log.runs.update_status("r1", "error")
        assert await received(stream) == ["end"]
        assert await received(stream, last_event_id="1-1") == ["gap"]


async def test_the_oldest_frames_make_room_when_the_store_is_full(tmp_path):
    async with threadlog.open(tmp_path) as log:
        await publish(log.stream, "oldest")
        [oldest] = await take(log.stream.subscribe("r1"))
        await publish(log.stream, *["x" * 200_000] * 10, "newest", end=True)
        small = log.open_stream(retention_bytes=1_000_000)
        assert await small.stream_exists("r1")
        assert await received(small, last_event_id=oldest.id) == ["gap"]
        kept = await received(small)
        assert 2 < len(kept) < 8
        assert kept[-2:] == ["newest", "end"]


async def test_a_write_that_landed_twice_is_delivered_once(log):
    first, second = (Chunk("r1", 7, 0, n, 1, at=2**62, body=encode_frame("e", n)) for n in range(2))
    end = Chunk("r1", 7, 0, 2, marks=Mark.ENDS, at=2**62)
    with closing(connect_frames(log.engine.log, Retention())) as store:
        store.append([first, first, second, first, end, second, end])
    assert await received(log.stream) == [0, 1, "end"]


@pytest.mark.parametrize("address", ["kafka"], indirect=True)
async def test_frames_that_the_broker_dropped_are_a_gap(log, open_log, kafka_admin, topic):
    from kafka import TopicPartition

    await publish(log.stream, 0)
    [first] = await take(log.stream.subscribe("r1"))
    await publish(log.stream, 1)
    await publish(log.stream, 2, end=True)
    kafka_admin.delete_records({TopicPartition(f"{topic}.frames", log.engine.reads.partition_of("r1")): 2})
    stream = open_log().stream
    [kept, _] = await drain(stream.subscribe("r1"))
    assert kept.data == 2
    assert await drain(stream.subscribe("r1", last_event_id=first.id)) == [
        StreamGap(first.id, kept.id, kept.id)
    ]
