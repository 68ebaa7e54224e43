import asyncio
import operator
import time
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

import threadlog
from tests.checkpoints.graphs import DeltaState, fan_out, on
from tests.support import admit, eventually
from tests.worker.app import GRAPHS, QUESTION, act, mark, plan, sequence, trail_of, worker_for
from threadlog.producers.stream import END_SENTINEL
from threadlog.producers.worker import closing, outputs


async def hang(state):
    mark("hang")
    await asyncio.sleep(3600)


def explode(state):
    raise RuntimeError("no such customer")


MORE = GRAPHS | {"slow": sequence(plan, act, hang), "broken": sequence(plan, explode), "plan": sequence(plan)}


@pytest.fixture
def worker(log, folder):
    return worker_for(log, folder, MORE)


@pytest.fixture
def other(open_log, folder):
    return worker_for(open_log(), folder, MORE)


async def hanging(worker, folder, **options):
    run_id = await worker.start("slow", QUESTION, thread_id="t1", **options)
    await eventually(lambda: "hang" in trail_of(folder))
    return run_id


async def contents(log):
    saved = await log.checkpointer.aget(on())
    return [message.content for message in saved["channel_values"]["messages"]]


async def test_a_run_goes_from_admission_to_success_with_its_evidence_first(log, worker):
    run = await worker.run("job", QUESTION, thread_id="t1", user_id="ada", metadata={"ticket": 7})
    assert (run.status, run.error, run.output["messages"][-1].content) == ("success", None, "reported")
    row = await log.runs.get(run.run_id, user_id="ada")
    assert (row["assistant_id"], row["metadata"]) == ("job", {"ticket": 7})
    assert (row["first_human_message"], row["last_ai_message"]) == ("go", "reported")
    kinds = [fact["kind"] for fact in await log.sql("SELECT kind FROM facts ORDER BY seq")]
    assert (kinds[0], kinds[-3:]) == ("run.admitted", ["run.finalizing", "delivery.recorded", "run.status"])
    assert {saved["run_id"] for saved in await log.sql("FROM checkpoints")} == {run.run_id}


async def test_a_graphs_exception_ends_the_run_and_frees_the_thread(log, worker):
    run = await worker.run("broken", QUESTION, thread_id="t1")
    assert (run.status, run.error) == ("error", "RuntimeError: no such customer")
    *_, error, receipt = await log.events.list_events("t1", run.run_id)
    assert (error["event_type"], receipt["content"]["outcome"]) == ("run.error", "error")
    assert (await worker.run("plan", QUESTION, thread_id="t1")).status == "success"


async def test_mistakes_are_refused_before_admission(log, worker):
    for graph, graph_input, options in [
        ("unknown", QUESTION, {}),
        ("plan", {"messages": object()}, {}),
        ("plan", QUESTION, {"multitask_strategy": "enqueue"}),
    ]:
        with pytest.raises(threadlog.InvalidInput):
            await worker.run(graph, graph_input, thread_id="t1", **options)
    with pytest.raises(threadlog.InvalidInput, match="checkpointer"):
        log.worker({"g": sequence(plan, checkpointer=InMemorySaver())})
    assert await log.sql("FROM facts") == []


async def test_a_repeated_key_returns_the_first_run_and_never_to_another_user(worker, other, folder):
    options = {"thread_id": "t1", "idempotency_key": "k", "user_id": "ada", "multitask_strategy": "interrupt"}
    runs = await asyncio.gather(*(one.run("job", QUESTION, **options) for one in (worker, other, worker)))
    runs.append(await other.run("plan", {"messages": ["another body"]}, **options))
    assert {(run.run_id, run.status) for run in runs} == {(runs[0].run_id, "success")}
    assert trail_of(folder).count("plan") == 1
    for changed in ({"user_id": "bob"}, {"thread_id": "t2"}):
        with pytest.raises(threadlog.IdempotencyConflict) as conflict:
            await worker.run("job", QUESTION, **options | changed)
        assert conflict.value.existing is None


async def test_a_cancel_from_elsewhere_keeps_the_state(log, worker, other, folder):
    run_id = await hanging(worker, folder)
    with pytest.raises(threadlog.ThreadBusy):
        await other.run("plan", QUESTION, thread_id="t1")
    cancelled = await other.cancel(run_id)
    assert (cancelled.status, cancelled.stop_reason) == ("interrupted", "cancelled")
    assert (await worker.wait(run_id)).status == "interrupted"
    assert len(await contents(log)) == 3


async def test_a_rollback_restores_the_state_and_compensates_in_reverse(log, worker, other, folder):
    await worker.run("plan", QUESTION, thread_id="t1")
    before = await log.checkpointer.aget_tuple(on())
    run = await other.cancel(await hanging(worker, folder), "rollback")
    assert (run.status, run.stop_reason) == ("error", "rolled_back")
    assert trail_of(folder)[-3:] == ["hang", "refund-6", "refund-5"]
    await log.rebuild()
    assert await log.checkpointer.aget_tuple(on()) == before


@pytest.mark.parametrize(
    ("strategy", "status", "kept"), [("interrupt", "interrupted", 3), ("rollback", "error", 0)]
)
async def test_a_newer_run_starts_only_when_the_old_one_is_closed(
    log, worker, other, folder, strategy, status, kept
):
    old = await hanging(worker, folder)
    new = await other.run("plan", {"messages": ["newer"]}, thread_id="t1", multitask_strategy=strategy)
    assert (new.status, (await worker.wait(old)).status) == ("success", status)
    assert (await contents(log))[kept:] == ["newer", "planned"]
    order = [fact["run_id"] for fact in await log.sql("SELECT run_id FROM facts ORDER BY seq")]
    assert order == sorted(order, key=[old, new.run_id].index)


async def test_a_run_cancelled_before_it_starts_never_runs(log, worker, folder, monkeypatch):
    def cancel_then_scan(path, scan=outputs.scan):
        log.sync.runs.request_cancel("r1", action="interrupt")
        return scan(path)

    monkeypatch.setattr(outputs, "scan", cancel_then_scan)
    run = await worker.run("job", QUESTION, thread_id="t1", run_id="r1")
    assert (run.status, trail_of(folder)) == ("interrupted", [])
    assert await log.sql("SELECT started_at FROM runs") == [{"started_at": None}]


async def test_a_finalizing_run_takes_no_cancel_checkpoint_or_rival(log, worker, other, monkeypatch):
    async def meddle_then_write(scope, finalizing, write=closing.write_receipt):
        assert await log.runs.request_cancel("r1", action="rollback") is None
        with pytest.raises(threadlog.ThreadBusy):
            await other.start("plan", QUESTION, thread_id="t1")
        with pytest.raises(threadlog.OwnershipLost):
            await log.checkpointer.aput_writes(on(checkpoint_id="late"), [("channel", 1)], "task")
        await write(scope, finalizing)

    monkeypatch.setattr(closing, "write_receipt", meddle_then_write)
    assert (await worker.run("plan", QUESTION, thread_id="t1", run_id="r1")).status == "success"


async def test_a_timeout(worker):
    run = await worker.run("slow", QUESTION, thread_id="t1", timeout_seconds=0.3)
    assert (run.status, run.stop_reason) == ("timeout", "timeout")


async def test_a_person_is_asked_and_an_answer_can_be_rolled_back(log, worker, other, folder):
    async def ask_then_hang(state):
        if interrupt("sure?") == "hang":
            await hang(state)
        return {"messages": [AIMessage("approved")]}

    worker = worker_for(log, folder, {"g": sequence(ask_then_hang)})
    asked = await worker.run("g", QUESTION, thread_id="t1")
    assert (asked.status, asked.stop_reason, asked.interrupts[0].value) == (
        "interrupted",
        "awaiting_input",
        "sure?",
    )
    before = await log.checkpointer.aget_tuple(on())
    wrong = asyncio.create_task(worker.resume("g", "hang", thread_id="t1", run_id="wrong"))
    await eventually(lambda: trail_of(folder))
    await other.cancel("wrong", "rollback")
    assert ((await wrong).status, await log.checkpointer.aget_tuple(on())) == ("error", before)
    done = await worker.resume("g", "yes", thread_id="t1")
    assert (done.status, (await log.runs.get(done.run_id))["follow_up_to_run_id"]) == (
        "success",
        asked.run_id,
    )


async def test_shutting_down_hands_a_run_over_at_once_and_costs_no_attempt(open_log, log, folder):
    config = {"configurable": {"tenant": "a", "api_key": "s3cret", "client": object()}}
    async with open_log() as first:
        run_id = await hanging(worker_for(first, folder, MORE), folder, config=config)
    assert (await log.runs.get(run_id))["stop_reason"] == "shutdown"
    seen = {}

    def hang(state, config):
        seen.update(config["configurable"])

    successor = worker_for(
        log,
        folder,
        {"slow": sequence(plan, act, hang)},
        max_attempts=1,
        config={"configurable": {"api_key": "mine"}},
    )
    assert [(run.run_id, run.status) for run in await successor.recover()] == [(run_id, "success")]
    assert (seen["tenant"], seen["api_key"], "client" in seen) == ("a", "mine", False)
    assert trail_of(folder).count("act") == 1


async def test_a_background_sweep_closes_a_run_that_no_worker_can_resume(log, folder):
    await admit(log, "lapsed", lease=-1)
    await admit(log, "keeps no lease", thread_id="t2", lease=None)

    async def is_closed():
        return (await log.runs.get("lapsed"))["stop_reason"] == "orphan_recovered"

    async with worker_for(log, folder):
        await eventually(is_closed)
    assert [row["run_id"] for row in await log.runs.list_inflight()] == ["keeps no lease"]


async def test_heartbeats_go_on_while_a_tool_blocks_the_event_loop(log, open_log, folder):
    watcher = open_log()
    lapsed = []

    async def block(state):
        for _ in range(15):
            time.sleep(0.3)
            lapsed.extend(watcher.sync.runs.list_inflight_with_expired_lease(grace_seconds=0))

    run = await worker_for(log, folder, {"g": sequence(block)}, lease_seconds=1.5).run(
        "g", QUESTION, thread_id="t1"
    )
    assert (run.status, lapsed) == ("success", [])


async def test_a_worker_that_cannot_renew_stops_by_its_last_confirmed_deadline(log, folder, monkeypatch):
    stopped_at = []

    async def hang(state):
        def fail(records):
            raise threadlog.LogUnavailable("the disk is gone")

        monkeypatch.setattr(log.engine.log, "append", fail)
        try:
            await asyncio.sleep(3600)
        finally:
            stopped_at.append(time.time())

    with pytest.raises(threadlog.OwnershipLost, match="lease"):
        await worker_for(log, folder, {"g": sequence(hang)}, lease_seconds=1.5).run(
            "g", QUESTION, thread_id="t1"
        )
    [run] = await log.sql("FROM runs")
    assert run["status"] == "running"
    assert abs(stopped_at[0] - run["lease_expires_at"].timestamp()) < 0.75


class Full(TypedDict):
    items: Annotated[list, operator.add]


async def test_a_delta_thread_is_not_run_as_a_full_one_but_the_reverse_is_safe(log):
    worker = log.worker({"full": fan_out(None, Full), "delta": fan_out(None)})
    await worker.run("full", {"items": []}, thread_id="t1")
    assert len((await worker.run("delta", {"items": []}, thread_id="t1")).output["items"]) == 8
    with pytest.raises(threadlog.CheckpointModeMismatch, match="items"):
        await worker.run("full", {"items": []}, thread_id="t1")


async def test_nor_is_it_recovered_as_one(open_log, log, folder):
    async with open_log() as first:
        graph = StateGraph(DeltaState).add_node(hang).add_edge(START, "hang").compile()
        await worker_for(first, folder, {"g": graph}).start("g", {"items": [1]}, thread_id="t1")
        await eventually(lambda: trail_of(folder))
    wrong = log.worker({"g": fan_out(None, Full)})
    assert (await wrong.recover(), len(await wrong.orphans())) == ([], 1)


async def frames_of(log, run_id):
    return [item async for item in log.stream.subscribe(run_id)]


async def test_another_process_follows_a_runs_tokens_to_its_end(open_log, log, folder):
    worker = worker_for(log, folder, MORE, stream_modes=["messages", "updates"])
    following = asyncio.create_task(frames_of(open_log(), "r1"))
    await worker.run("broken", QUESTION, thread_id="t1", run_id="r1")
    *frames, end = await following
    assert ([frame.event for frame in frames], end) == (
        ["metadata", "messages", "updates", "error"],
        END_SENTINEL,
    )
    assert (frames[1].data[0]["content"], frames[3].data["message"]) == ("planned", "no such customer")
