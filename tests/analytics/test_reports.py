from datetime import date

import pytest
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode

from tests.analytics.support import column, put_response, put_result
from tests.support import admit, from_now, put, succeed
from threadlog.producers.command import Command
from threadlog.schemas.runs import LeaseReleased, RunTakenOver

TOOLS = "SELECT tool, calls, errors FROM tool_stats ORDER BY tool"


async def tuples(log, query):
    return [tuple(row.values()) for row in await log.sql(query)]


@tool
def invert(number: int) -> float:
    """Divide one by the number."""
    return 1 / number


def answer_by_hand(state):
    def answer(call):
        try:
            return ToolMessage(str(invert.invoke(call["args"])), tool_call_id=call["id"])
        except ZeroDivisionError:
            return ToolMessage("no", tool_call_id=call["id"], status="error")

    calls = state["messages"][-1].tool_calls
    missing = ToolMessage("no such tool", tool_call_id=calls[2]["id"], status="error")
    return {"messages": [*map(answer, calls[:2]), missing]}


@pytest.mark.parametrize(
    "tools", [ToolNode([invert], handle_tool_errors=True), answer_by_hand], ids=["node", "own"]
)
async def test_reports_of_a_workers_run_count_each_call_once(log, tools):
    asked = [("invert", 1), ("invert", 0), ("missing", 1)]
    reply = AIMessage(
        "",
        tool_calls=[{"name": name, "args": {"number": n}, "id": f"{name}{n}"} for name, n in asked],
        response_metadata={"model_name": "small"},
        usage_metadata={
            "input_tokens": 10,
            "output_tokens": 3,
            "total_tokens": 13,
            "input_token_details": {"cache_read": 4},
        },
    )
    model = GenericFakeChatModel(messages=iter([reply])).with_config(tags=["subagent:maths"])
    builder = StateGraph(MessagesState)
    builder.add_sequence([("model", lambda state: {"messages": [model.invoke("?")]}), ("tools", tools)])
    graph = builder.add_edge(START, "model").compile(checkpointer=log.checkpointer)
    run = await log.worker({"g": graph}).run("g", {"messages": ["hi"]}, thread_id="t1", user_id="ann")

    assert run.status == "success"
    assert await tuples(log, "SELECT * EXCLUDE (day) FROM token_usage") == [
        ("small", "subagent:maths", "ann", 1, 10, 3, 13, 4)
    ]
    assert await tuples(log, TOOLS) == [("invert", 2, 1), ("missing", 1, 1)]
    timed = "SELECT error_type FROM tool_calls WHERE latency_ms >= 0 AND NOT latency_is_estimate ORDER BY 1"
    assert await column(log, timed) == ["ZeroDivisionError", None]


async def test_reports_of_a_deerflow_journal(log):
    def at(day, second=0):
        return {"created_at": f"2027-01-0{day}T00:00:0{second}+00:00"}

    first = {"llm_call_index": 1}
    await put_response(
        log, 10, 1, calls=[("a", "search"), ("b", "bash")], metadata=first, user_id="ann", **at(1)
    )
    assert await column(log, "SELECT calls FROM tokens_by_model") == [1]
    await put_response(log, 10, 1, metadata={**first, "latency_ms": None}, user_id="ann", **at(1))
    await put_result(log, "a", "search", **at(1, 2))
    await put_result(log, "b", status="error", **at(1, 3))
    await put_response(log, 5, 5, model="big", metadata={**first, "caller": "middleware:title"}, **at(2))
    ended = {"task_id": "x", "model_name": "big", "usage": {"input_tokens": 70, "output_tokens": 30}}
    await put(log, ended, event_type="subagent.end", category="subagent", user_id="ann", **at(2))
    await put_response(log, 999, metadata={"branch_seed": True}, thread_id="t2")
    await put_result(log, "a", "search", metadata={"checkpoint_history_seed": True}, thread_id="t2")

    async def totals(by):
        return dict(await tuples(log, f"SELECT #1, total_tokens FROM tokens_by_{by}"))

    assert await totals("model") == {"m": 11, "big": 110}
    assert await totals("caller") == {"lead_agent": 11, "middleware:title": 10, "subagent": 100}
    assert await totals("user") == {"ann": 111, None: 10}
    assert await totals("day") == {date(2027, 1, 1): 11, date(2027, 1, 2): 110}
    assert await tuples(log, "FROM tool_stats ORDER BY tool") == [
        ("bash", 1, 1, 1.0, 3000, 3000, 3000, 3000),
        ("search", 1, 0, 0.0, 2000, 2000, 2000, 2000),
    ]
    everything = "FROM model_calls, tool_calls ORDER BY ALL"
    before = await log.sql(everything)
    await log.rebuild()
    assert await log.sql(everything) == before


async def test_odd_values_neither_stop_nor_skew_the_reports(log):
    odd = [float("nan"), float("inf"), 2**64, 10**400, -1, True, "7", "a\x00\ud800", [1], {"a": 1}, None]
    entries = []
    for value in odd:
        usage = dict.fromkeys(["input_tokens", "total_tokens", "input_token_details"], value)
        metadata = dict.fromkeys(["caller", "model", "tool", "latency_ms", "llm_call_index"], value)
        content = dict.fromkeys(["response_metadata", "name", "status", "tool_call_id", "usage"], value)
        content["tool_calls"] = [value, {"id": value, "name": value}]
        for event_type in ("llm.ai.response", "llm.tool.result", "tool.error"):
            entry = {"thread_id": "t1", "run_id": "r1", "event_type": event_type}
            entries += [
                {
                    **entry,
                    "content": content,
                    "metadata": {**metadata, "usage": {**usage, "output_tokens": 2}},
                },
                {
                    **entry,
                    "content": value,
                    "metadata": {"usage": value},
                    "created_at": "0001-01-01T00:00:00",
                },
            ]
    await log.events.put_batch(entries)

    assert await tuples(log, "SELECT count(*), sum(total_tokens), max(latency_ms) FROM model_calls") == [
        (2 * len(odd), 2 * len(odd), None)
    ]
    assert await column(log, "SELECT sum(calls) FROM tool_stats") == [4 * len(odd)]
    assert await column(log, "SELECT min(day) FROM tokens_by_day") == [date(1, 1, 1)]
    assert len(await log.sql("FROM events")) == len(entries)


async def test_deleted_entries_and_runs_leave_the_reports(log):
    for run_id in ("entries", "row", "kept"):
        await succeed(log, run_id)
        await put_response(log, model=run_id, run_id=run_id)
        await put_result(log, "a", run_id, run_id=run_id)
    assert len(await log.sql("FROM tokens_by_model, tool_stats")) == 9
    [before] = await log.sql("FROM thread_storage")
    await log.events.delete_by_run("t1", "entries")
    await log.runs.delete("row")
    for _ in range(2):
        assert await column(log, "SELECT model FROM tokens_by_model") == ["kept"]
        assert await tuples(log, TOOLS) == [("kept", 1, 0)]
        assert await column(log, "SELECT run_id FROM run_durations ORDER BY 1") == ["entries", "kept"]
        await log.rebuild()
    [after] = await log.sql("FROM thread_storage")
    assert before["journal_bytes"] - after["journal_bytes"] == after["deleted_bytes"] > 0
    assert [after["total_bytes"]] == await column(log, "SELECT sum(size) FROM facts")


async def test_outcomes_and_the_delivery_rate(log):
    await succeed(log, "a")
    await succeed(log, "b")
    await admit(log, "c")
    await log.runs.update_status("c", "error")
    await admit(log, "d")
    await admit(log, "e", thread_id="t2", operation_kind="checkpoint_write")

    assert await tuples(log, "SELECT status, runs, share, max_ms >= 0 FROM run_outcomes ORDER BY 1") == [
        ("error", 1, 0.25, True),
        ("pending", 1, 0.25, None),
        ("success", 2, 0.5, True),
    ]
    [run] = await log.sql("FROM runs JOIN run_durations USING (run_id) WHERE run_id = 'a'")
    assert run["duration_ms"] == pytest.approx(
        (run["finished_at"] - run["started_at"]).total_seconds() * 1000
    )
    assert await tuples(log, "SELECT * EXCLUDE (day) FROM delivery_rate") == [(4, 2, 0, 1, 1, 2 / 3)]


async def test_takeovers_name_both_workers_and_leave_with_their_run(log):
    def taken_by(worker):
        return RunTakenOver(run_id="r1", owner_worker_id=worker, lease_expires_at=from_now(60))

    await admit(log)
    for event in [
        taken_by("w2"),
        LeaseReleased(run_id="r1", reason="shutdown"),
        taken_by("w3"),
        taken_by("w4"),
    ]:
        await log.engine.committer.run(Command("t1", lambda *_, event=event: [event], lambda *_: None))
    assert await tuples(log, "SELECT from_worker_id, to_worker_id FROM takeovers ORDER BY seq") == [
        ("w1", "w2"),
        ("w3", "w4"),
    ]
    assert await column(log, "SELECT takeovers FROM runs") == [2]
    await log.runs.delete("r1")
    assert await log.sql("FROM takeovers") == []


async def test_only_a_query_that_reads_events_loads_bodies(log):
    async def stored_bodies():
        [schema] = await column(log, "SELECT schema_name FROM duckdb_tables() WHERE table_name = 'entries'")
        return len(await log.sql(f'FROM "{schema}".entries'))

    await put_response(log)
    await log.sql("SELECT 'events' AS events FROM token_usage, tool_stats, thread_storage -- events")
    assert "events" in await column(log, "SHOW TABLES")
    assert await stored_bodies() == 0
    assert await column(log, 'WITH e AS (FROM main."Events") SELECT (SELECT count(*) FROM e)') == [1]
    assert await stored_bodies() == 1
