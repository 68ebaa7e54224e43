"""Odd values go in by every writer, and come out by every reader."""

import csv
import math
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, TypedDict

import fastavro
import pytest
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.graph import START, StateGraph

import threadlog
from tests.checkpoints.graphs import on
from tests.support import admit, put, put_receipt, run_command
from tests.values.odd import ODD, SEPARATORS, TEXTS, nested, run_of, same, strict_json, thread_of
from threadlog.schemas.values import MAX_JSON_DEPTH

EXPORTED = ("runs", "events", "run_transitions", "checkpoints", "deliveries", "model_calls", "tool_calls")


async def write_everywhere(log, name, value):
    thread_id, run_id = thread_of(name), run_of(name)
    place = {"thread_id": thread_id, "run_id": run_id}
    text = value if isinstance(value, str) else name
    await admit(
        log,
        **place,
        owner="工人",
        user_id="ユーザー",
        idempotency_key=f"ключ {name}",
        model_name=text,
        metadata={"v": value},
        kwargs={"input": value, "config": value},
    )
    assert await log.runs.start_run(run_id)
    await put(log, value, metadata={"v": value}, **place)
    call = {"id": value, "name": value, "args": value}
    reply = {"type": "ai", "id": value, "content": value, "tool_calls": [call], "tool_call_id": value}
    numbers = {"usage": {"input_tokens": value}, "latency_ms": value, "model": value, "caller": value}
    for event_type in ("llm.ai.response", "llm.tool.result"):
        await put(log, reply, event_type=event_type, metadata=numbers, **place)
    await log.checkpointer.aput(on(thread_id), empty_checkpoint(), {"v": [value]}, {})
    await put_receipt(log, **place, paths=[value], produced_paths=[value])
    by_model = {text: {"total_tokens": 2**64, "other": value}}
    usage = {"total_tokens": 2**63 - 1, "token_usage_by_model": by_model, "last_ai_message": text}
    assert await log.runs.update_run_completion(run_id, status="error", error=text, **usage)


@pytest.fixture
async def odd_log(log):
    for name, (value, _) in ODD.items():
        await write_everywhere(log, name, value)
    return log


async def test_the_stores_give_them_back_live_and_after_replay(odd_log, open_log):
    for log in (odd_log, open_log(cache_rows=1)):
        await log.status()
        for name, (_, value) in ODD.items():
            thread_id, text = thread_of(name), value if isinstance(value, str) else name
            run = await log.runs.get(run_of(name), user_id="ユーザー")
            event = (await log.events.list_messages(thread_id))[0]
            [saved] = [found async for found in log.checkpointer.alist(on(thread_id))]
            read = [run["metadata"]["v"], *run["kwargs"].values(), event["content"], event["metadata"]["v"]]
            assert same([*read, *saved.metadata["v"]], [value] * 6), name
            assert name == "naive-time" or (run["error"], run["last_ai_message"]) == (text, text)
            totals = await log.runs.aggregate_tokens_by_thread(thread_id)
            assert [model["tokens"] for model in totals["by_model"].values()] == [2**64]
        assert len(await log.runs.list_changed()) == len(ODD)


async def test_sql_reports_exports_audits_and_subscriptions_read_them(odd_log, tmp_path):
    log = odd_log
    for view in await log.sql(
        "SELECT view_name FROM duckdb_views() WHERE schema_name = 'main' AND NOT internal"
    ):
        await log.sql(f"FROM {view['view_name']}")
    assert await log.sql("SELECT sum(total_tokens) AS n FROM runs") == [{"n": len(ODD) * (2**63 - 1)}]
    notes = await log.sql("SELECT run_id, content FROM events WHERE event_type = 'note'")
    assert {run_of(name): text for name, text in TEXTS.items()}.items() <= {
        row["run_id"]: row["content"] for row in notes
    }.items()

    for table in EXPORTED:
        count = len(await log.sql(f"FROM {table}"))
        paths = {suffix: tmp_path / f"{table}.{suffix}" for suffix in ("jsonl", "csv", "avro", "parquet")}
        assert [await log.export(f"FROM {table}", path) for path in paths.values()] == [count] * 4
        assert len(list(map(strict_json, paths["jsonl"].read_text().splitlines()))) == count >= len(ODD)
        with paths["csv"].open(newline="") as text, paths["avro"].open("rb") as avro:
            assert len(list(csv.DictReader(text))) == len(list(fastavro.reader(avro))) == count

    for name in ODD:
        assert (await log.history(run_of(name), routine=True))[-1]["kind"] == "run.status"
        assert "v" in (await log.state(thread_of(name)))["metadata"]
    report = await log.verify()
    assert report["findings"] == []
    facts = [fact async for fact in log.subscribe("reader", follow=False)]
    assert len(facts) == (await log.status())["events"]


async def test_the_commands_print_them_as_valid_json_or_inert_text(log, address, spawn):
    await write_everywhere(log, "text", "".join(TEXTS.values()))
    await write_everywhere(log, "all", [value for value, _ in ODD.values()])
    commands = [["runs"], ["deliveries"], ["sql", "FROM events, runs"], ["diff", thread_of("all"), "0"]]
    commands += [[command, thread_of("all")] for command in ("events", "history", "state")]
    commands += [["history", thread_of("text")]]
    for command in commands:
        as_json, as_text = (run_command(*command, "--log", address, *form) for form in (["--json"], []))
        assert (as_json.exit_code, as_text.exit_code) == (0, 0), as_json.output
        assert strict_json(as_json.stdout)
        assert not set(as_text.stdout) & set("\x00\x1b\x85\u2028"), command
    lines = (
        spawn("-m", "threadlog", "tail", "--no-follow", "--json", "--log", address).stdout.read().splitlines()
    )
    assert len(list(map(strict_json, lines))) == (await log.status())["events"]


async def test_text_with_line_separators_survives_export_and_import(log, tmp_path):
    fields = {"thread_id": "t1", "run_id": "r1", "event_type": "note", "category": "message"}
    first = await put(log, SEPARATORS)
    await log.rebuild()
    assert await log.events.put_if_absent(**fields) == (first, False)
    assert (await put(log, "next"))["seq"] == first["seq"] + 1
    await log.export("FROM events", tmp_path / "events.jsonl")
    async with threadlog.open(tmp_path / "other") as other:
        assert (await other.import_from(tmp_path / "events.jsonl")).ok
        assert [row["content"] for row in await other.events.list_messages("t1")] == [SEPARATORS, "next"]


async def test_the_deepest_value_that_is_taken_can_be_audited(tmp_path):
    depth = MAX_JSON_DEPTH
    async with threadlog.open(tmp_path) as log:
        await put(log, nested(depth))
        await admit(log, metadata={"v": nested(depth - 1)})
        checkpoint = empty_checkpoint() | {"channel_values": {"v": nested(depth + 40)}}
        await log.checkpointer.aput(on(), checkpoint, {"v": nested(depth - 1)}, {})
        assert (await log.history("t1"))[0]["details"]["content"] == nested(depth)
        assert (await log.state("t1"))["metadata"]["v"] == nested(depth - 1)
        for command in (["history", "t1"], ["state", "t1"], ["diff", "t1", "0"], ["runs"], ["events", "t1"]):
            assert strict_json(run_command(*command, "--json", "--log", tmp_path).stdout)


async def test_times_without_a_zone_are_utc_and_any_year_is_kept(log, open_log):
    times = ["2026-03-29T02:30:00", datetime.min, datetime.max, "1969-12-31T23:59:59.999999"]
    for number, time in enumerate(times):
        await log.runs.put(f"r{number}", thread_id=f"t{number}", created_at=time, lease_expires_at=time)
        await put(log, thread_id=f"t{number}", created_at=time, event_type="llm.ai.response")
    reader = open_log()
    for number, time in enumerate(times):
        utc = (datetime.fromisoformat(time) if isinstance(time, str) else time).replace(tzinfo=UTC)
        run, [event] = await reader.runs.get(f"r{number}"), await reader.events.list_messages(f"t{number}")
        assert {run["created_at"], run["lease_expires_at"], event["created_at"]} == {utc.isoformat()}
        assert await reader.history(f"t{number}")
    for view in ("runs", "events", "run_durations", "delivery_rate", "tokens_by_day"):
        assert len(await reader.sql(f"FROM {view}")) == len(times)
    with pytest.raises(threadlog.InvalidInput, match="ISO-8601"):
        await put(log, created_at="0001-01-01T00:00:00+05:00")


async def test_looking_up_an_id_that_cannot_exist_finds_nothing_or_is_refused(log):
    await write_everywhere(log, "plain", "text")
    saver = log.checkpointer

    async def listed(*arguments, **options):
        return [found async for found in saver.alist(*arguments, **options)]

    look_ups = [
        log.runs.get,
        log.runs.list_by_thread,
        log.events.list_messages,
        log.history,
        log.state,
        lambda bad: log.runs.request_cancel(bad, action="interrupt"),
        lambda bad: log.runs.list_changed(user_id=bad),
        lambda bad: log.runs.list_changed(after_change_seq=2**62, after_run_id=bad),
        lambda bad: log.effects.list(run_id=bad),
        lambda bad: log.sql("FROM runs WHERE run_id = ?", [bad]),
        lambda bad: saver.aget_tuple(on(bad)),
        lambda bad: saver.adelete_for_runs([bad]),
        lambda bad: listed({"configurable": {"checkpoint_ns": bad}}),
        lambda bad: listed(None, before=on(checkpoint_id=f"0{bad}")),
    ]
    for look_up in look_ups:
        for bad in ("a\x00", "\ud83d"):
            with suppress(threadlog.InvalidInput, threadlog.NotFound, threadlog.QueryFailed):
                assert not await look_up(bad)
    assert len(await log.sql("FROM checkpoints")) == 1


class State(TypedDict, total=False):
    messages: list
    value: Any


def graph_of(node):
    return StateGraph(State).add_node("work", node).add_edge(START, "work").compile()


async def test_a_run_that_meets_them_outside_its_state_succeeds(log):
    @threadlog.effect
    def act(value):
        return "done"

    @tool
    def scrape(name: str):
        """Returns what a page held."""
        return ODD[name][0]

    def work(state):
        name = state["value"]
        value = scrape.invoke({"name": name})
        text = value if isinstance(value, str) else name
        usage = {"input_tokens": 2**64, "output_tokens": -1, "total_tokens": 2**64}
        reply = AIMessage(text, usage_metadata=usage, response_metadata={"model_name": text, "v": value})
        GenericFakeChatModel(messages=iter([reply])).invoke("hi")
        threadlog.current_run().note("seen", value)
        return {"value": act(value)}

    worker = log.worker({"граф": graph_of(work)})
    for name, (given, value) in ODD.items():
        place = {"thread_id": thread_of(name), "run_id": run_of(name)}
        config = {"configurable": {"v": given}, "metadata": {"v": given}}
        run = await worker.run("граф", {"value": name}, metadata={"v": given}, config=config, **place)
        assert (run.status, run.error) == ("success", None), name
        events = await log.events.list_events(**place, event_types=["tool.result", "seen"])
        assert same([event["content"] for event in events], [value, value])
    assert len(await log.sql("FROM model_calls")) == len(await log.effects.list()) == len(ODD)
    assert (await log.verify())["findings"] == []


async def test_in_state_they_round_trip_or_end_the_run_with_the_cause(log):
    worker = log.worker({"keep": graph_of(lambda state: {"value": ODD[state["value"]][0]})})
    errors, altered = {}, {}
    for name, (value, _) in ODD.items():
        run = await worker.run("keep", {"value": name}, thread_id=name)
        if run.status != "success":
            errors[name] = run.error
            continue
        stored = (await log.checkpointer.aget(on(name)))["channel_values"]["value"]
        if repr(stored) != repr(value):
            altered[name] = stored
        assert "value" in (await log.state(name))["values"]
    assert altered == {"half-pair-key": {"k\ufffd": 1}, "half-pair": "a?b"}  # The ? is LangGraph's.
    assert list(errors) == ["huge"]
    assert "channel 'value' cannot be serialized" in errors["huge"]
    assert await log.runs.list_inflight() == []


async def test_half_a_pair_in_a_key_of_a_tool_call_is_replaced(log):
    message = AIMessage("", tool_calls=[{"name": "f", "id": "c", "args": {"k\ud83d": 1}}])
    await log.checkpointer.aput(
        on(), empty_checkpoint() | {"channel_values": {"messages": [message]}}, {}, {}
    )
    [stored] = (await log.checkpointer.aget(on()))["channel_values"]["messages"]
    assert (stored.tool_calls[0]["args"], message.tool_calls[0]["args"]) == ({"k\ufffd": 1}, {"k\ud83d": 1})


async def test_a_message_with_half_a_pair_is_taken_as_input_and_as_an_error(log):
    def fail(state):
        raise ValueError(state["messages"][0][1] + "x" * 3 * 2**20)

    worker = log.worker({"fail": graph_of(fail)})
    run = await worker.run("fail", {"messages": [("user", "a\x00\ud83d")]}, thread_id="t1")
    assert (run.status, run.error[:16]) == ("error", "ValueError: a\x00\ufffdx")
    assert (len(run.error), run.error[-6:]) == (2**20, " [cut]")
    assert (await log.runs.get(run.run_id))["first_human_message"] == "a\x00\ufffd"


async def test_a_number_of_seconds_may_be_infinite_but_not_nan(log):
    graphs = {"work": graph_of(lambda state: {})}
    worker = log.worker(graphs)
    assert (await worker.run("work", {}, thread_id="t1", timeout_seconds=math.inf)).status == "success"
    with pytest.raises(threadlog.InvalidInput, match="NaN"):
        await worker.run("work", {}, thread_id="t2", timeout_seconds=math.nan)
    with pytest.raises(threadlog.InvalidInput, match="lease_seconds"):
        log.worker(graphs, lease_seconds=math.nan)
    assert await log.runs.list_by_thread("t2") == []
