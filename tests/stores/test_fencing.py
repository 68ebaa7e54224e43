"""After a takeover nothing that the old owner writes for the run counts."""

import pytest
from langgraph.checkpoint.base import empty_checkpoint

import threadlog
from tests.support import admit, all_tables, from_now, put, put_receipt


async def test_only_the_owner_renews_and_a_renewal_beats_an_old_scan(open_log):
    owner, sweeper = open_log(), open_log()
    await admit(owner, lease=-60)
    assert len(await sweeper.runs.list_inflight_with_expired_lease()) == 1
    assert not await sweeper.runs.update_lease("r1", owner_worker_id="w2", lease_expires_at=from_now(60))
    assert await owner.runs.update_lease("r1", owner_worker_id="w1", lease_expires_at=from_now(60))
    assert not await sweeper.runs.claim_for_takeover("r1", grace_seconds=0, error="orphaned")
    assert await owner.runs.start_run("r1")


async def test_a_lapsed_lease_alone_fences_nobody(log):
    await admit(log, lease=-60)
    assert (await put(log))["seq"] > 1


TAKEOVERS = {
    "sweep": lambda log: log.runs.claim_for_takeover("r1", grace_seconds=0, error="orphaned"),
    "newer run": lambda log: admit(log, "r2", owner="w2", multitask_strategy="interrupt"),
}


@pytest.mark.parametrize("take_over", TAKEOVERS.values(), ids=TAKEOVERS)
async def test_the_old_owner_is_refused_every_write(open_log, take_over):
    old, new = open_log(), open_log()
    await admit(old, lease=-60)
    await old.runs.start_run("r1")
    assert await take_over(new)
    await put_receipt(new)
    before = await all_tables(new)
    thread = {"thread_id": "t1", "checkpoint_id": "c1"}
    for write in (
        put(old),
        old.events.put_batch(
            [{"thread_id": "t1", "run_id": run_id, "event_type": "e"} for run_id in ("x", "r1")]
        ),
        put_receipt(old),
        old.runs.update_run_progress("r1", total_tokens=9),
        old.runs.update_model_name("r1", "m"),
        old.runs.put("r1", thread_id="t1", status="error"),
        old.checkpointer.aput({"configurable": thread}, empty_checkpoint(), {}, {}),
        old.checkpointer.aput(
            {"configurable": thread, "metadata": {"run_id": "r1"}}, empty_checkpoint(), {}, {}
        ),
        old.checkpointer.aput_writes({"configurable": thread}, [("channel", 1)], "task"),
        old.checkpointer.adelete_thread("t1"),
    ):
        with pytest.raises(threadlog.OwnershipLost):
            await write
    assert not await old.runs.update_status("r1", "error", error="mine")
    assert not await old.runs.update_run_completion("r1", status="error", total_tokens=9)
    assert not (await old.runs.finalize_if_not_cancelled("r1", status="success")).finalized
    assert not await old.runs.update_lease("r1", owner_worker_id="w1", lease_expires_at=from_now(60))
    await new.rebuild()
    assert await all_tables(new) | {"set_aside": []} == before
    assert (await put(old, run_id="another"))["run_id"] == "another"
