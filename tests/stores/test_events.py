import asyncio
import math
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from langchain_core.messages import AIMessage

import threadlog
from tests.support import admit, put, put_receipt


def contents(rows):
    return [row["content"] for row in rows]


def batch(*items, **fields):
    shared = {"thread_id": "t1", "run_id": "r1", "event_type": "note", "category": "message"}
    return [shared | fields | {"content": item} for item in items]


async def test_a_record_has_deerflows_shape(log):
    written = await put(
        log, {"a": [1]}, metadata={"k": "v"}, created_at="2026-01-02T03:04:05+02:00", user_id="ada"
    )
    assert written == {
        "thread_id": "t1",
        "run_id": "r1",
        "user_id": "ada",
        "event_type": "note",
        "category": "message",
        "content": {"a": [1]},
        "metadata": {"k": "v", "content_is_json": True, "content_is_dict": True},
        "seq": 1,
        "created_at": "2026-01-02T01:04:05+00:00",
    }
    written["content"]["a"].append("changed by the caller")
    assert contents(await log.events.list_messages("t1")) == [{"a": [1]}]


async def test_paging_by_exclusive_cursors(log):
    await put(log, "a trace", category="trace")
    seq = {row["content"]: row["seq"] for row in await log.events.put_batch(batch(*"abcdef"))}

    async def page(**arguments):
        whole = await log.events.list_messages("t1", **arguments)
        assert whole == await log.events.list_messages_by_run("t1", "r1", **arguments)
        return "".join(contents(whole))

    assert await page() == "abcdef"
    assert await page(limit=2) == "ef"
    assert await page(limit=2, before_seq=seq["e"]) == "cd"
    assert await page(limit=2, after_seq=seq["a"]) == "bc"
    assert await page(limit=2, after_seq=seq["a"], before_seq=seq["f"]) == "bc"
    assert await page(after_seq=seq["b"], before_seq=seq["e"]) == "cd"
    assert await page(after_seq=seq["f"]) == await page(limit=0) == ""
    assert await log.events.count_messages("t1") == 6
    assert await log.events.list_messages("unknown") == []
    with pytest.raises(threadlog.InvalidInput):
        await page(limit=-1)


async def test_list_events_filters_before_the_limit(log):
    await log.events.put_batch(
        batch(*range(300), event_type="step", category="subagent", metadata={"task_id": "a"})
    )
    await put(log, "other run", run_id="r2", event_type="step", metadata={"task_id": "b"})
    await log.events.put_batch(batch("b1", "b2", event_type="step", metadata={"task_id": "b"}))
    end = await put(log, "end", event_type="end", category="outputs")
    assert contents(await log.events.list_events("t1", "r1", task_id="b", limit=1)) == ["b1"]
    assert await log.events.list_events("t1", "r1", event_types=["end"], limit=1) == [end]
    assert contents(await log.events.list_events("t1", "r1", event_types=[], limit=2)) == [0, 1]
    assert contents(await log.events.list_events("t1", "r1", after_seq=end["seq"] - 2)) == ["b2", "end"]
    assert await log.events.list_events("t1", "r1", task_id="b", limit=0) == []


async def test_a_batch_may_span_runs_and_is_all_or_nothing(log):
    assert await log.events.put_batch([]) == []
    rows = await log.events.put_batch(
        [*batch("a"), {"thread_id": "t1", "run_id": "r2", "event_type": "note"}]
    )
    assert [(row["run_id"], row["category"]) for row in rows] == [("r1", "message"), ("r2", "trace")]
    for spoiler in (batch("x", thread_id="t2"), batch("x", run_id=""), [{"thread_id": "t1"}]):
        with pytest.raises(threadlog.InvalidInput):
            await log.events.put_batch(batch("never") + spoiler)
    assert contents(await log.events.list_messages("t1")) == ["a"]


async def test_put_if_absent_returns_the_earliest_whoever_wrote_it(log):
    first = await put(log, "first", event_type="once", user_id="ada")
    await put(log, "second", event_type="once")
    arguments = {"thread_id": "t1", "event_type": "once", "category": "message", "content": "third"}
    assert await log.events.put_if_absent(run_id="r1", user_id="bob", **arguments) == (first, False)
    row, created = await log.events.put_if_absent(run_id="r2", **arguments)
    assert (row["content"], created) == ("third", True)


async def test_each_user_sees_and_deletes_only_their_own(log):
    for user_id in ("ada", "bob", None):
        await put(log, {"id": str(user_id), "type": "ai"}, event_type="llm.ai.response", user_id=user_id)
    events, ada = log.events, {"user_id": "ada"}
    [own] = await events.list_messages("t1", **ada)
    assert (
        await events.list_events("t1", "r1", **ada)
        == await events.list_messages_by_run("t1", "r1", **ada)
        == [own]
    )
    assert await events.count_messages("t1", **ada) == 1
    assert await events.get_last_visible_ai_seq_by_run("t1", ["r1"], **ada) == {"r1": own["seq"]}
    assert await events.get_message_seqs("t1", ["message:ada", "message:bob"], **ada) == {
        "message:ada": own["seq"]
    }
    assert await events.find_latest_ai_message_run_ids("t1", ["ada", "bob"], **ada) == {"ada": "r1"}
    assert await events.delete_by_run("t1", "r1", **ada) == 1
    assert await events.delete_by_thread("t1", user_id="bob") == 1
    assert await events.delete_by_thread("t1", user_id="bob") == 0
    assert [row["user_id"] for row in await events.list_messages("t1")] == [None]


async def test_a_sweepers_receipt_is_readable_by_the_runs_owner(log):
    await admit(log, user_id="ada")
    receipt, _ = await put_receipt(log)
    assert await log.events.list_events("t1", "r1", user_id="ada") == [receipt]


async def test_the_last_visible_ai_message_skips_middleware(log):
    visible = await put(log, event_type="ai_message", metadata={"caller": "lead_agent"})
    await put(log, event_type="llm.ai.response", metadata={"caller": "middleware:title"})
    await put(log, event_type="llm.ai.response", category="trace")
    await put(log, run_id="r2", event_type="llm.ai.response", metadata={"caller": "middleware:title"})
    assert await log.events.get_last_visible_ai_seq_by_run("t1", {"r1", "r2", "r3"}) == {"r1": visible["seq"]}


async def test_messages_are_found_by_identity(log):
    human = await put(log, {"type": "human", "id": "h__user"})
    tool = await put(log, {"type": "tool", "id": "x", "tool_call_id": "c1"})
    first_ai = await put(log, AIMessage("hello", id="a"))
    await put(log, AIMessage("hello", id="a"), run_id="r2")
    await put(log, {"type": "human", "id": "a"}, run_id="r3")
    assert await log.events.get_message_seqs("t1", ["message:h", "tool:c1", "message:a", "message:x"]) == {
        "message:h": human["seq"],
        "tool:c1": tool["seq"],
        "message:a": first_ai["seq"],
    }
    assert await log.events.find_latest_ai_message_run_ids("t1", {"a", "h", "missing"}) == {"a": "r2"}


def nested(depth):
    return [nested(depth - 1)] if depth else "core"


ROUND_TRIPS = [
    "a\u2028b\u2029c\x85",
    "a\x00b",
    "",
    "日本語 🙂",
    2**64,
    -(2**63) - 1,
    math.inf,
    None,
    nested(190),
    {"\x00": 1},
]


async def test_odd_values_round_trip_and_never_stall_a_projection(log):
    fields = {"thread_id": "θέμα/../🙂", "run_id": "выполнение"}
    await log.events.put_batch(batch(*ROUND_TRIPS, **fields))
    await put(log, {"\ud83d": ["a\ud83db", math.nan]}, metadata={"k\udc00": "\ud83d\ude42"}, **fields)
    await put(log, [Decimal("1.5"), datetime(2026, 1, 1, tzinfo=UTC), b"\xff", {1: object}], **fields)
    await log.rebuild()
    *same, replaced, described = await log.events.list_messages(fields["thread_id"])
    assert contents(same) == ROUND_TRIPS
    text, number = replaced["content"]["\ufffd"]
    assert (text, math.isnan(number), replaced["metadata"]["k\ufffd"]) == ("a\ufffdb", True, "🙂")
    assert described["content"] == ["1.5", "2026-01-01T00:00:00Z", "b'\\xff'", {"1": "<class 'object'>"}]
    assert len(await log.sql("FROM events")) == len(ROUND_TRIPS) + 2


CYCLE = []
CYCLE.append(CYCLE)


async def test_what_cannot_be_stored_is_refused_before_the_append(log):
    for fields in (
        {"thread_id": ""},
        {"thread_id": "a\x00"},
        {"thread_id": "\ud83d"},
        {"thread_id": 7},
        {"thread_id": "t" * 2000},
        {"thread_id": "@threadlog/changes"},
        {"run_id": "\ud83d"},
        {"run_id": None},
        {"event_type": "a\x00"},
        {"created_at": "last week"},
        {"metadata": ["not", "a", "mapping"]},
        {"content": nested(220)},
        {"content": nested(600)},
        {"content": CYCLE},
        {"content": 10**5000},
    ):
        with pytest.raises(threadlog.InvalidInput):
            await put(log, **fields)
    assert sum((await log.status())["positions"]) == 0


async def test_an_event_larger_than_a_kafka_record_is_whole_among_other_threads(open_log):
    log, other = open_log(partitions=1), open_log()
    text = "".join(map(str, range(500_000)))
    big, *_ = await asyncio.gather(
        put(log, text, category="trace"), *(put(other, thread_id="t2") for _ in range(9))
    )
    assert big["content"] == text
    await other.rebuild()
    assert await other.events.list_events("t1", "r1") == [big]
    assert await other.sql("SELECT length(content) AS n FROM events WHERE thread_id = 't1'") == [
        {"n": len(text)}
    ]


async def test_a_cancelled_caller_leaves_its_batch_whole(log):
    task = asyncio.create_task(log.events.put_batch(batch(*"abc")))
    await asyncio.sleep(0)
    task.cancel()
    await put(log, "d")
    assert contents(await log.events.list_messages("t1")) == list("abcd")


def test_sync_code_needs_no_event_loop(open_log):
    log = open_log()
    [row] = log.sync.events.put_batch(batch("a"))
    assert log.sync.events.list_messages("t1") == [row]
    log.close()
    for call in (lambda: log.sync.events.put_batch(batch("b")), lambda: log.sync.events.list_messages("t1")):
        with pytest.raises(threadlog.LogClosed):
            call()
