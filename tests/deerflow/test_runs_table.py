"""DeerFlow's SQL `runs` table, kept from the log."""

import asyncio
from datetime import UTC

import pytest
import sqlalchemy as sa

from tests.deerflow.conftest import table_rows
from tests.deerflow.stand_in import RUNS
from tests.support import admit, from_now, succeed
from threadlog.deerflow import run_changes, runs_table
from threadlog.deerflow.runs_table import RunsTable

pytestmark = pytest.mark.parametrize("sessions", ["sqlite", "postgres"], indirect=True)


@pytest.fixture
def table(log, sessions):
    return RunsTable(log, sessions, RUNS)


async def current(table, sessions, *columns):
    await table.wait_until_current(None)
    return await table_rows(sessions, *columns)


async def execute(sessions, statement):
    async with sessions.begin() as session:
        return await session.execute(statement)


async def test_rows_follow_a_run_through_its_life(log, table, sessions):
    await admit(log, metadata={"scheduled_task_id": "daily"})
    await admit(log, "reservation", thread_id="t2", operation_kind="checkpoint_write")
    assert await current(
        table, sessions, "run_id", "status", "metadata_json", "column_of_a_later_version"
    ) == [("r1", "pending", {"scheduled_task_id": "daily"}, 7)]

    await log.runs.update_lease("r1", owner_worker_id="w1", lease_expires_at=(lease := from_now(99)))
    [(stored,)] = await current(table, sessions, "lease_expires_at")
    assert (stored.astimezone(UTC) if stored.tzinfo else stored.replace(tzinfo=UTC)).isoformat() == lease

    await admit(log, "r2", multitask_strategy="interrupt")
    await log.runs.update_run_completion("r1", status="error", total_tokens=12)
    assert await current(table, sessions, "status", "total_tokens") == [("error", 12), ("pending", 0)]

    await log.runs.delete("r1")
    assert await current(table, sessions, "run_id") == [("r2",)]


async def test_a_slow_gateway_cannot_put_back_an_older_row(log, open_log, table, sessions, monkeypatch):
    await admit(log)
    has_read, may_go_on = asyncio.Event(), asyncio.Event()

    async def stalling(*arguments):
        changes = await run_changes.changes_after(*arguments)
        if not has_read.is_set():
            has_read.set()
            await may_go_on.wait()
        return changes

    monkeypatch.setattr(runs_table, "changes_after", stalling)
    slow = asyncio.create_task(RunsTable(open_log(), sessions, RUNS).wait_until_current(None))
    await has_read.wait()
    await log.runs.update_status("r1", "error")
    await table.wait_until_current(None)
    may_go_on.set()
    await slow

    assert await table_rows(sessions, "status") == [("error",)]


async def test_two_gateways_fill_it_together_in_several_steps(log, open_log, table, sessions, monkeypatch):
    monkeypatch.setattr(run_changes, "ENOUGH_RUNS", 2)
    await asyncio.gather(*(succeed(log, f"r{n}", thread_id=f"t{n}") for n in range(10)))

    tables = [table, RunsTable(open_log(), sessions, RUNS)]
    seen = await asyncio.gather(*(current(each, sessions, "run_id", "status") for each in tables))

    assert seen == [[(f"r{n}", "success") for n in range(10)]] * 2


async def test_an_emptied_table_is_filled_again_at_the_next_start(log, table, sessions):
    await succeed(log)
    await table.wait_until_current(None)
    await execute(sessions, RUNS.delete())

    assert await current(RunsTable(log, sessions, RUNS), sessions, "run_id") == [("r1",)]


async def test_rows_from_before_the_plugin_stay_but_do_not_block_the_logs(log, table, sessions):
    earlier = [
        {"run_id": "old-1", "thread_id": "t1", "status": "running", "idempotency_key": "once"},
        {"run_id": "old-2", "thread_id": "t2", "status": "running", "idempotency_key": "other"},
    ]
    await execute(sessions, RUNS.insert().values(earlier))

    await admit(log, idempotency_key="once")

    assert await current(table, sessions, "run_id", "status", "idempotency_key") == [
        ("old-1", "error", None),
        ("old-2", "running", "other"),
        ("r1", "pending", "once"),
    ]


async def test_values_that_sql_cannot_hold_do_not_stop_it(log, table, sessions):
    for ending in "ab":
        run_id = "r" * 100 + ending
        await admit(log, run_id, thread_id="t" * 100, metadata={"a\x00": [float("nan")], "task": "b\x00"})
        await log.runs.update_status(run_id, "error", error="c\x00", stop_reason="s" * 100)
        await log.runs.update_run_completion(run_id, status="error", total_tokens=2**40)

    row = ({"a\ufffd": [None], "task": "b\ufffd"}, "c\ufffd", "s" * 64, 2**31 - 1)
    assert (
        await current(table, sessions, "metadata_json", "error", "stop_reason", "total_tokens") == [row] * 2
    )
    await log.runs.delete(run_id)
    assert len(await current(table, sessions, "run_id")) == 1


async def test_a_failure_is_logged_without_users_text_and_made_up_for(log, table, sessions, caplog):
    await table.wait_until_current(None)
    await execute(sessions, sa.text("ALTER TABLE runs RENAME COLUMN error TO moved"))
    await admit(log, metadata={"topic": "confidential"})

    await table.wait_until_current(None)

    assert "the SQL runs table is behind the log" in caplog.text
    assert "confidential" not in caplog.text
    await execute(sessions, sa.text("ALTER TABLE runs RENAME COLUMN moved TO error"))
    assert await current(table, sessions, "run_id") == [("r1",)]
