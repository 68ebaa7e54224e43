import sys
from datetime import UTC, datetime
from typing import Annotated, TypedDict

import ormsgpack
import pytest
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import START, StateGraph

import threadlog
from tests.audit.support import entry, forge, neighbour_of, record_erasure, seqs_of
from tests.support import admit, all_tables, put, put_receipt, succeed
from threadlog.projections.audit.differences import differences

T1 = {"configurable": {"thread_id": "t1", "checkpoint_ns": ""}}


async def contents(log, thread_id="t1"):
    return [row["content"] for row in await log.events.list_messages(thread_id)]


async def save_state(log, **values):
    await log.checkpointer.aput(T1, empty_checkpoint() | {"channel_values": values}, {}, {})


async def test_every_view_is_as_it_stood_at_a_position_or_a_time(log):
    await admit(log)
    await put(log, "first")
    await put(log, "elsewhere", thread_id="t2", run_id="r2")
    await save_state(log, step=1)
    tables, positions, then = await all_tables(log), (await log.status())["positions"], datetime.now(UTC)
    await put_receipt(log)
    await log.runs.update_status("r1", "success")
    await save_state(log, step=2)
    await log.events.delete_by_thread("t1")
    await succeed(log, "r3", thread_id="t3")

    for when in (positions, then):
        async with log.at(when) as past:
            assert await all_tables(past) == tables
            assert (await past.runs.get("r1"))["status"] == "pending"
            assert await past.runs.get("r3") is None
            assert await contents(past) == ["first"]
            assert (await past.checkpointer.aget_tuple(T1)).checkpoint["channel_values"] == {"step": 1}
    assert await contents(log) == []


async def test_one_thread_reads_only_its_own_records(log, monkeypatch):
    other, large = neighbour_of(log), "x" * 2_000_000
    await put(log, "other", thread_id=other)
    await put(log, large)
    await put(log, "other", thread_id=other)
    row = {"thread_id": "t1", "run_id": "r1", "event_type": "note", "category": "message"}
    together = await log.events.put_batch([row | {"content": "a"}, row | {"content": "b"}])
    await put(log, "later")
    others, source, asked = await seqs_of(log, other), log.engine.log, []
    get = source.get
    monkeypatch.setattr(source, "read", None)
    monkeypatch.setattr(source, "get", lambda partition, seqs: asked.extend(seqs) or get(partition, seqs))

    async with log.at(together[0]["seq"], thread_id="t1") as past:
        assert await contents(past) == [large, "a", "b"]
        assert await contents(past, other) == []
    assert asked and others[-1] not in asked


async def test_a_wrong_clock_never_shows_an_event_without_those_before_it(embedded):
    other = neighbour_of(embedded)
    for text, thread_id, hour in [("a", "t1", 1), ("b", "t1", 9), ("c", "t1", 2), ("d", other, 3)]:
        forge(embedded, entry(text), thread_id=thread_id, at=hour * 3_600_000_000)

    async with (
        embedded.at("1970-01-01 05:00") as past,
        embedded.at("1970-01-01 05:00", thread_id="t1") as one,
    ):
        assert await contents(past) == await contents(one) == ["a"]
        assert await contents(past, other) == ["d"]


async def test_the_past_refuses_writes_and_leaves_no_files(log):
    await admit(log)
    slot, before = log.engine.log.slot.path, await all_tables(log)

    async with log.at("now") as past:
        for write in (put(past), past.runs.start_run("r1"), save_state(past, step=1)):
            with pytest.raises(threadlog.Refusal, match="read-only"):
                await write
        with pytest.raises(threadlog.Refusal, match="read-only"):
            past.worker({})
        assert list(slot.glob("audit/*"))
    assert not list(slot.glob("audit/*"))
    assert await all_tables(log) == before

    forgotten = log.at("now")
    assert forgotten.sync.runs.get("r1")
    await log.aclose()
    assert not list(slot.glob("audit/*"))
    with pytest.raises(threadlog.LogClosed):
        await forgotten.runs.get("r1")


async def test_erased_data_is_gone_from_the_past_even_from_an_open_view(log, open_log):
    await admit(log)
    await put(log, "secret")
    await save_state(log, secret=1)
    await put(log, "kept", thread_id="t2")
    positions = (await log.status())["positions"]

    async with log.at(positions) as opened_before:
        assert len(await opened_before.sql("FROM events")) == 2
        await record_erasure(open_log())
        async with log.at(positions) as whole, log.at(positions, thread_id="t1") as one:
            for past in (opened_before, whole, one):
                assert await contents(past) == []
                assert await past.runs.get("r1") is None
                assert await past.state("t1") is None
                assert await past.sql("FROM events WHERE thread_id = 't1'") == []
        assert await contents(opened_before, "t2") == ["kept"]


async def test_a_position_must_be_one_that_the_log_has(embedded):
    await put(embedded)
    for when, thread_id, reason in [
        (1, None, "name the thread"),
        (2, "t1", "not reached"),
        ([0], None, "4 seqs"),
    ]:
        with pytest.raises(threadlog.InvalidInput, match=reason), embedded.at(when, thread_id=thread_id):
            pass
    views = [embedded.at("now") for _ in range(64)]
    with pytest.raises(threadlog.LimitExceeded):
        embedded.at("now")
    views[0].close()
    embedded.at("now")


async def test_two_moments_of_a_thread_are_compared(log, run_agent):
    run = await run_agent(log)
    story = await log.history("t1")
    middle = next(item["seq"] for item in story if item["kind"] == "effect.intended")

    diff = await log.diff("t1", middle)

    changes = {change["path"]: (change["before"], change["after"]) for change in diff["changes"]}
    assert changes[f"runs.{run.run_id}.status"] == ("running", "success")
    assert changes[f"deliveries.{run.run_id}.status"] == ("pending", "delivered")
    added = [after["type"] for path, (_, after) in changes.items() if path.startswith("state.messages")]
    assert added == ["tool", "ai", "tool", "ai"]
    assert diff["history"] == [item for item in story if item["seq"] > middle]
    with pytest.raises(threadlog.InvalidInput, match="comes after"):
        await log.diff("t1", middle, 0)


def test_lists_are_matched_by_id_unless_their_order_changed():
    a, b = {"id": "a"}, {"id": "b"}
    assert [(c["path"], c["change"]) for c in differences([a, b], [b])] == [("[id=a]", "removed")]
    assert [c["path"] for c in differences([a, b], [b, a])] == ["[0].id", "[1].id"]
    assert [c["change"] for c in differences({"x": 1, "y": None}, {"x": True})] == ["changed", "removed"]


async def test_state_is_read_without_the_code_that_it_names(tmp_path, monkeypatch):
    (tmp_path / "named_by_a_record.py").write_text("Thing = dict")
    monkeypatch.syspath_prepend(tmp_path)

    class Foreign(JsonPlusSerializer):
        def dumps_typed(self, value):
            if value == "object":
                fields = ormsgpack.packb(["named_by_a_record", "Thing", {"size": 3}])
                return "msgpack", ormsgpack.packb(ormsgpack.Ext(2, fields))
            return ("pickle", b"\x80") if value == "pickled" else ("msgpack", ormsgpack.packb(value))

    async with threadlog.open(tmp_path / "log", serde=Foreign()) as log:
        await save_state(log, a="object", b="pickled", c={"bytes": b"\xff", "nan": float("nan")})
        assert (await log.state("t1"))["values"] == {
            "a": {"__class__": "named_by_a_record.Thing", "size": 3},
            "b": {"__opaque__": "pickle", "bytes": 1},
            "c": {"bytes": "_w==", "nan": "NaN"},
        }
    assert "named_by_a_record" not in sys.modules


async def test_encrypted_state_needs_its_key(tmp_path):
    serde = EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 16)
    async with (
        threadlog.open(tmp_path / "log", serde=serde) as log,
        threadlog.open(tmp_path / "log") as keyless,
    ):
        await save_state(log, step=1)
        assert (await log.state("t1"))["values"] == {"step": 1}
        with pytest.raises(threadlog.CheckpointUnreadable, match="encrypted"):
            await keyless.state("t1")


async def test_a_delta_channel_is_shown_as_its_writes(embedded):
    class State(TypedDict):
        notes: Annotated[list, DeltaChannel(lambda notes, writes: sum(writes, notes))]

    builder = StateGraph(State).add_node("note", lambda state: {"notes": ["b"]}).add_edge(START, "note")
    await builder.compile(checkpointer=embedded.checkpointer).ainvoke({"notes": ["a"]}, T1)

    assert (await embedded.state("t1"))["values"]["notes"] == {"seed": None, "writes": [["a"], ["b"]]}
