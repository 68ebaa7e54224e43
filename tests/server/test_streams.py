"""Server-sent events: what the log holds, and a run's live frames."""

import math

import pytest

from tests.server.support import serving
from tests.streams.support import publish
from tests.support import admit, all_tables, eventually, put, succeed
from threadlog.demo.agent import build_agent, outbox_of
from threadlog.server import sse

EVENTS, FRAMES = "/api/runs/r1/events/stream", "/api/runs/r1/stream"
AWKWARD = "a\u2028b\u2029c\x85d\r\n\nid: 7\nevent: end\n\n\x00"


def shown(messages):
    """An entry as its content, a frame as its data, and any other message as its name."""
    return [m.event if m.id is None else m.data["content"] if m.event == "item" else m.data for m in messages]


async def test_events_are_followed_across_a_restart_of_the_server_with_none_lost_or_repeated(log, open_log):
    await admit(log)
    await put(log, "stored")
    async with serving(open_log()) as api, api.follow(EVENTS) as stream:
        assert shown(await stream.until("caught_up")) == ["stored", "caught_up"]
        written = await put(log, "live")
        [last] = await stream.until("item")
        assert (last.id, last.data) == (str(written["seq"]), written)
    await put(log, "missed")
    # A browser asks for the same address again, so the header must win over the parameter.
    async with serving(open_log()) as api, api.follow(EVENTS, last.id, after_seq=1) as stream:
        assert shown(await stream.until("caught_up")) == ["missed", "caught_up"]
        await put(log, "last")
        await log.runs.update_status("r1", "error")
        assert shown(await stream.until(None)) == ["last", "end"]


async def test_a_long_history_arrives_whole_and_a_threads_stream_outlives_its_runs(log, api):
    await succeed(log)
    await log.events.put_batch(
        [{"thread_id": "t1", "run_id": "r1", "event_type": "note", "content": n} for n in range(450)]
    )
    async with api.follow("/api/threads/t1/history/stream") as stream:
        *items, _ = await stream.until("caught_up")
        assert [item.data for item in items] == await log.history("t1")
        await admit(log, "r2")
        [item] = await stream.until("item")
        assert (item.data["kind"], item.data["run_id"]) == ("run.admitted", "r2")


async def test_frames_resume_after_the_last_id(log, api):
    await admit(log)
    await publish(log.stream, 0, 1)
    async with api.follow(FRAMES) as stream:
        first = await stream.until("caught_up")
    assert shown(first) == [0, 1, "caught_up"]
    await publish(log.stream, 2)
    async with api.follow(FRAMES, after_id=first[0].id) as stream:
        assert shown(await stream.until("caught_up")) == [1, 2, "caught_up"]
    async with api.follow(FRAMES, first[1].id) as stream:
        assert shown(await stream.until("caught_up")) == [2, "caught_up"]
        await publish(log.stream, 3, end=True)
        assert shown(await stream.until(None)) == [3, "end"]


async def test_missing_frames_and_a_garbage_cursor_are_a_gap_that_can_be_passed(log, api):
    await admit(log)
    endless = []
    endless.append(endless)
    await publish(log.stream, "before", endless, "after", end=True)
    before, gap = await api.whole_stream(FRAMES)
    assert shown([before, gap]) == ["before", "gap"]
    assert (gap.data["code"], gap.data["requested_event_id"]) == ("stream_replay_gap", before.id)
    assert shown(await api.whole_stream(FRAMES, gap.data["latest_available_event_id"]))[-1] == "end"
    for garbage in ("garbage", before.id + "9" * 2000):
        [gap] = await api.whole_stream(FRAMES, garbage)
        assert (gap.event, gap.data["requested_event_id"]) == ("gap", garbage)

    await log.stream.cleanup("r1")
    [gap] = await api.whole_stream(FRAMES, before.id)
    assert (gap.event, gap.data["latest_available_event_id"]) == ("gap", None)


async def test_a_garbage_cursor_for_stored_events_is_refused_and_skips_nothing(log, api):
    await succeed(log)
    for garbage in ("garbage", "-1", "1.5", "999", "9" * 5000, "²".encode("latin-1")):
        response = await api.get(EVENTS, headers={"Last-Event-ID": garbage})
        assert response.status_code == 400
        assert "Last-Event-ID" in response.json()["message"]


async def test_no_text_or_number_breaks_the_framing(log, api):
    await succeed(log)
    data = {"text": AWKWARD, "numbers": [math.nan, -math.inf, 2**64]}
    expected = data | {"numbers": ["NaN", "-Infinity", 2**64]}
    await put(log, data)
    await log.stream.publish("r1", "two\nlines", data)
    await log.stream.publish_end("r1")
    assert shown(await api.whole_stream(EVENTS, event_type="note")) == [expected, "caught_up", "end"]
    *_, item, _, _ = await api.whole_stream("/api/runs/r1/history/stream")
    assert item.data["details"]["content"] == expected
    [frame] = [message for message in await api.whole_stream(FRAMES) if message.id]
    assert (frame.event, frame.data) == (r"two\u000alines", expected)


async def test_reconnecting_reruns_nothing(log, api, tmp_path):
    worker = log.worker({"reporter": build_agent()}, outputs=tmp_path / "outputs")
    await worker.start("reporter", {"messages": [("user", "Report!")]}, thread_id="t1", run_id="r1")
    live = [message for message in await api.whole_stream(FRAMES) if message.id]
    assert (await worker.wait("r1")).status == "success"
    before = await all_tables(log)
    assert [message.event for message in live] == ["metadata", *["updates"] * 7]
    for place, cursor in [(0, None), (3, live[2].id), (8, live[7].id)]:
        assert [message for message in await api.whole_stream(FRAMES, cursor) if message.id] == live[place:]
    assert await all_tables(log) == before
    assert len(outbox_of(tmp_path / "outputs" / "t1").read_text().splitlines()) == 1


async def test_a_runs_streams_end_when_it_is_erased(log, api):
    await admit(log, lease=-60)
    async with api.follow(EVENTS) as events, api.follow(FRAMES) as frames:
        for stream in (events, frames):
            await stream.until("caught_up")
        await log.runs.update_status("r1", "error")
        await log.erase("t1")
        for stream in (events, frames):
            assert shown(await stream.until(None)) == ["end"]


@pytest.mark.parametrize("address", ["embedded"], indirect=True)
async def test_streams_are_limited_and_a_client_that_leaves_frees_its_place(log, api, monkeypatch):
    monkeypatch.setattr(sse, "MAX_OPEN_STREAMS", 2)
    await admit(log)
    async with api.follow(EVENTS), api.follow(FRAMES):
        assert await api.refusal(EVENTS) == (503, "Busy")

    async def none_is_open():
        return "threadlog_open_streams 0\n" in (await api.get("/metrics")).text

    await eventually(none_is_open)
