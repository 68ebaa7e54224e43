"""The stores that the plugin gives a Gateway, called as DeerFlow calls them."""

import asyncio
from types import SimpleNamespace

import pytest
from langgraph.checkpoint.base import empty_checkpoint

from tests.deerflow.stand_in import AUTO, App, Busy, KeyUsed, StreamEvent, Value, current_user
from tests.support import admit, from_now, put, put_receipt, succeed
from threadlog import LogUnavailable, OwnershipLost, ReceiptMissing
from threadlog.deerflow import install
from threadlog.producers.event_store import EventStore

THREAD = {"configurable": {"thread_id": "t1", "checkpoint_ns": ""}}


@pytest.fixture
async def ours(deerflow, address, log):
    """Shaped like a handle, for the shared helpers. The `log` fixture stands for another Gateway."""
    install(app := App(), {"url": address})
    current_user.set("ann")
    async with app.running() as state:
        yield SimpleNamespace(runs=state.run_store, events=state.run_event_store, **vars(state))


async def save(ours, **config):
    await ours.checkpointer.aput(THREAD | config, empty_checkpoint(), {}, {})


async def started(ours, run_id="r1", **fields):
    """Start a run in a task of its own. Returns a function that has that task await something."""
    await admit(ours, run_id, **fields)
    steps = asyncio.Queue()

    async def work():
        await ours.runs.start_run(run_id)
        while True:
            step, result = await steps.get()
            result.set_result(asyncio.ensure_future(step))

    async def in_run(step):
        steps.put_nowait((step, result := asyncio.Future()))
        return await (await result)

    in_run.task = asyncio.create_task(work())
    await in_run(asyncio.sleep(0))
    return in_run


async def delete_thread(ours):
    await admit(ours, "reservation", operation_kind="delete")
    await ours.checkpointer.adelete_thread("t1")
    await ours.runs.delete_thread_operation("reservation")


async def test_calls_are_about_the_current_user_unless_they_name_one(ours):
    await admit(ours, user_id=None)
    await put(ours, "hello")

    current_user.set("bob")
    assert await ours.runs.get("r1") is await ours.runs.get("r1", user_id=AUTO) is None
    assert await ours.runs.list_by_thread("t1") == await ours.events.list_messages("t1") == []
    assert await ours.runs.get_many_by_thread("t1", {"r1"}) == {}
    assert await ours.events.delete_by_thread("t1") == await ours.runs.delete_by_thread("t1") == 0
    for user_id in ("ann", None):
        assert (await ours.runs.get("r1", user_id=user_id))["user_id"] == "ann"
        assert await ours.events.count_messages("t1", user_id=user_id) == 1


async def test_with_no_user_a_read_fails_and_a_receipt_goes_to_the_runs_owner(ours):
    await admit(ours)
    current_user.set(None)

    with pytest.raises(RuntimeError, match="list_events has no user"):
        await ours.events.list_events("t1", "r1")
    assert (await put_receipt(ours))[0]["user_id"] == "ann"


async def test_refusals_and_results_have_deerflows_types(ours):
    await admit(ours, idempotency_key="once")

    with pytest.raises(Busy, match="already has an active run"):
        await admit(ours, "r2")
    with pytest.raises(KeyUsed) as used:
        await admit(ours, "r3", thread_id="t2", idempotency_key="once")
    assert used.value.args[0]["run_id"] == "r1"
    await ours.runs.request_cancel("r1", action="rollback")
    renewal = await ours.runs.renew_lease("r1", owner_worker_id="w1", lease_expires_at=from_now(9))
    assert renewal == Value(renewed=True, cancel_action="rollback")
    ending = await ours.runs.finalize_if_not_cancelled("r1", status="error")
    assert ending == Value(finalized=False, cancel_action="rollback")


async def test_previews_names_and_traces_are_cut_as_deerflow_promises(ours):
    await admit(ours, model_name=" " + "m" * 200)
    await ours.runs.update_run_completion("r1", status="error", last_ai_message="a" * 3000)

    row = await ours.runs.get("r1")
    assert (row["model_name"], row["last_ai_message"]) == ("m" * 128, "a" * 2000)
    trace = await put(ours, "€" * 50, category="trace")
    assert (trace["content"], trace["metadata"]["original_byte_length"]) == ("€" * 33, 150)
    assert (await put(ours, "€" * 50))["content"] == "€" * 50


async def test_a_cancelled_admission_does_not_hold_the_thread(ours, log):
    await ours.runs.get("r1")  # A handle that has read the log sends an admission without waiting.
    admitting = asyncio.create_task(admit(ours))
    await asyncio.sleep(0)
    admitting.cancel()
    await asyncio.wait([admitting])

    assert (await admit(ours, "r2"))["status"] == "pending"
    kinds = await log.sql("SELECT kind FROM facts WHERE run_id = 'r1' ORDER BY seq")
    assert [row["kind"] for row in kinds] == ["run.admitted", "run.deleted"]


async def test_a_receipt_that_failed_is_sent_again_for_a_success_and_never_made_up(ours, monkeypatch):
    await admit(ours)
    with pytest.raises(ReceiptMissing):
        await ours.runs.update_status("r1", "success")

    async def unavailable(*arguments, **options):
        raise LogUnavailable("for a moment")

    with monkeypatch.context() as patch, pytest.raises(LogUnavailable):
        patch.setattr(EventStore, "put_if_absent", unavailable)
        await put_receipt(ours, presented=1, paths=["old.md"])

    assert await ours.runs.update_status("r1", "success")
    assert (await ours.events.list_events("t1", "r1"))[0]["content"]["paths"] == ["old.md"]


async def test_a_lost_runs_task_stays_fenced_while_its_gateway_serves_the_thread(ours, log):
    in_lost_run = await started(ours, lease=-1)
    assert await log.runs.claim_for_takeover("r1", grace_seconds=0, error="lapsed")

    await save(ours)
    in_next_run = await started(ours, "r2")
    await in_next_run(save(ours))
    for write in (save(ours, metadata={"run_id": "r2"}), put(ours), ours.checkpointer.adelete_thread("t1")):
        with pytest.raises(OwnershipLost):
            await in_lost_run(write)

    assert await log.sql("SELECT run_id FROM checkpoints ORDER BY seq") == [
        {"run_id": None},
        {"run_id": "r2"},
    ]


async def test_a_run_saves_after_its_end_until_another_gateway_runs_the_thread(ours, log):
    in_run = await started(ours)
    await ours.runs.update_status("r1", "interrupted")
    await succeed(ours, "r2")
    await in_run(save(ours))

    await admit(log, "r3", owner="w2")

    with pytest.raises(OwnershipLost, match="another worker has run the thread since"):
        await in_run(save(ours))


async def test_a_lapsed_reservation_cannot_save(ours, log):
    await admit(ours, operation_kind="checkpoint_write", lease=-1)
    await save(ours)
    assert await log.runs.claim_for_takeover("r1", grace_seconds=0, error="lapsed")

    with pytest.raises(OwnershipLost):
        await save(ours)
    await ours.runs.delete_thread_operation("r1")
    await save(ours)


async def test_a_deletion_hides_everything_and_a_late_writer_brings_nothing_back(ours, log):
    in_run = await started(ours)
    await in_run(save(ours))
    await put(ours, user_id="bob")
    await ours.runs.update_status("r1", "interrupted")
    await log.runs.put("left-behind", thread_id="t1", operation_kind="delete", status="error")
    record = SimpleNamespace(run_id="r1", thread_id="t1", status="interrupted", operation_kind="run")
    ours.run_manager.memory["r1"] = record
    assert await ours.run_manager.get("r1") is record

    await delete_thread(ours)

    for write in (put(ours), save(ours), ours.runs.put("r1", thread_id="t1", status="interrupted")):
        with pytest.raises(OwnershipLost, match="has been deleted"):
            await in_run(write)
    assert [await log.sql(f"FROM {table}") for table in ("runs", "events", "checkpoints")] == [[], [], []]
    assert await ours.run_manager.list_by_thread("t1") == []
    assert ours.run_manager.memory == {}


async def test_rolling_back_a_first_run_hides_only_its_checkpoints(ours, log):
    in_run = await started(ours)
    await in_run(save(ours))
    await put(ours)

    await in_run(ours.checkpointer.adelete_thread("t1"))

    assert [len(await log.sql(f"FROM {table}")) for table in ("runs", "events", "checkpoints")] == [1, 1, 0]


async def test_streams_yield_deerflows_items_and_outlast_its_delayed_cleanup(ours):
    bridge = ours.stream_bridge
    await bridge.publish("r1", "values", {"n": 1})
    items = bridge.subscribe("r1", heartbeat_interval=0.01)
    frame = await anext(items)

    assert (type(frame), frame.event, frame.data) == (StreamEvent, "values", {"n": 1})
    assert await anext(items) == "heartbeat"
    await bridge.publish_end("r1")
    assert [item async for item in items if item != "heartbeat"] == ["end"]
    [gap] = [item async for item in bridge.subscribe("r1", last_event_id="unknown")]
    assert (type(gap), gap.latest_available_event_id) == (Value, frame.id)
    await bridge.cleanup("r1", delay=60)
    assert await bridge.stream_exists("r1")
    await bridge.cleanup("r1")
    assert not await bridge.stream_exists("r1")
