import asyncio

import pytest

import threadlog
from tests.support import admit, from_now


async def outcomes(*attempts):
    results = await asyncio.gather(*attempts, return_exceptions=True)
    return [r for r in results if isinstance(r, dict)], [r for r in results if not isinstance(r, dict)]


async def test_one_of_many_racing_handles_gets_the_thread(open_log):
    logs = [open_log() for _ in range(3)]
    for thread_id in map(str, range(8)):
        won, lost = await outcomes(
            *(admit(log, f"{thread_id}-{n}", thread_id=thread_id) for n, log in enumerate(logs))
        )
        assert [type(error) for error in lost] == [threadlog.ThreadBusy] * 2
        assert await logs[0].runs.list_by_thread(thread_id) == won


async def test_reservations_and_put_obey_the_same_rule(log):
    await admit(log, "reservation", operation_kind="checkpoint_write")
    for attempt in (admit(log), log.runs.put("r1", thread_id="t1")):
        with pytest.raises(threadlog.ThreadBusy):
            await attempt
    await log.runs.delete_thread_operation("reservation", user_id=None)
    await log.runs.create_run_atomic("r1", thread_id="t1", owner_worker_id="w1", lease_expires_at=None)
    await log.runs.update_status("r1", "error")
    with pytest.raises(threadlog.RunExists):
        await admit(log, "r1")


async def test_whom_a_newer_run_may_interrupt(log):
    may_interrupt = {
        ("run", "other", 60): False,
        ("run", "other", -5): False,
        ("run", "other", -60): True,
        ("run", "other", None): True,
        ("run", "mine", 60): True,
        ("delete", "mine", 60): False,
        ("delete", "mine", None): False,
        ("delete", "other", -60): True,
    }
    for (kind, owner, lease), expected in may_interrupt.items():
        thread_id = f"{kind}-{owner}-{lease}"
        await admit(
            log, f"old-{thread_id}", thread_id=thread_id, operation_kind=kind, owner=owner, lease=lease
        )
        newer = log.runs.create_thread_operation_atomic(
            thread_id,
            thread_id=thread_id,
            owner_worker_id="mine",
            lease_expires_at=from_now(60),
            multitask_strategy="rollback",
        )
        if not expected:
            with pytest.raises(threadlog.ThreadBusy):
                await newer
            continue
        row, [claimed] = await newer
        assert row["status"] == "pending"
        assert (claimed["status"], claimed["error"]) == ("interrupted", "Cancelled by newer run")
        assert (claimed["owner_worker_id"], claimed) == ("mine", await log.runs.get(f"old-{thread_id}"))


@pytest.mark.parametrize("threads", [["same"] * 3, ["a", "b", "c"]], ids=["one thread", "three threads"])
async def test_a_key_admits_one_run_however_many_race(open_log, threads):
    logs = [open_log() for _ in threads]
    for key in map(str, range(5)):
        [winner], lost = await outcomes(
            *(
                admit(log, f"{key}-{n}", thread_id=f"{key}-{thread_id}", idempotency_key=key)
                for n, (log, thread_id) in enumerate(zip(logs, threads, strict=True))
            )
        )
        assert [(type(error), error.existing) for error in lost] == [
            (threadlog.IdempotencyConflict, winner)
        ] * 2
    await logs[0].rebuild()
    with pytest.raises(threadlog.IdempotencyConflict):
        await logs[0].runs.put("again", thread_id="elsewhere", idempotency_key="0")
    assert len(await logs[0].sql("FROM runs")) == 5


async def test_a_refused_or_deleted_run_does_not_keep_its_key(log):
    await admit(log, "blocker")
    with pytest.raises(threadlog.ThreadBusy):
        await admit(log, "refused", idempotency_key="k")
    await admit(log, "elsewhere", thread_id="t2", idempotency_key="k")
    await log.runs.delete("elsewhere")
    await log.runs.delete("blocker")
    assert (await admit(log, "back", idempotency_key="k"))["idempotency_key"] == "k"
