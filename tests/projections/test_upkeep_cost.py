"""DuckDB stays small and out of the way of a busy service."""

import asyncio
import json

from langgraph.checkpoint.base import empty_checkpoint

import threadlog
from tests.checkpoints.graphs import on
from tests.support import admit, from_now, put
from threadlog.projections import storage
from threadlog.projections.database import Database


def renew(log, run_id):
    return log.runs.update_lease(run_id, owner_worker_id="w1", lease_expires_at=from_now(60))


def count_calls(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: calls.append(1) or original(*arguments))
    return calls


async def test_renewals_do_not_inflate_the_file(tmp_path):
    run_ids, sizes = [f"r{number}" for number in range(100)], []
    for half in range(2):
        async with threadlog.open(tmp_path) as log:
            if not half:
                await asyncio.gather(*(admit(log, run_id, thread_id=run_id) for run_id in run_ids))
            for _ in range(12):
                await asyncio.gather(*(renew(log, run_id) for run_id in run_ids))
                assert len(await log.runs.list_inflight()) == 100
            indexed = "SELECT table_name FROM duckdb_tables() WHERE index_count > 0"
            assert log.engine.projector.database.query(indexed) == []
        sizes.append(sum(path.stat().st_size for path in tmp_path.rglob("projection.duckdb*")))

    assert sizes[1] - sizes[0] < 1200 * 500


async def test_replay_loads_in_bulk_and_a_busy_thread_is_served_from_memory(tmp_path, monkeypatch):
    async with threadlog.open(tmp_path) as log:
        await admit(log)
        await log.events.put_batch([{"thread_id": "t1", "run_id": "r1", "event_type": "e"}] * 5000)
        saved = await log.checkpointer.aput(on(), empty_checkpoint(), {}, {})
        loads = count_calls(monkeypatch, storage, "write")
        await log.rebuild()
        log.engine.purger.purge()  # Or its one query after a start would come at some later moment.
        assert len(loads) == 1

        queries = count_calls(monkeypatch, Database, "cursor")
        for _ in range(20):
            assert await renew(log, "r1")
            assert (await log.checkpointer.aget_tuple(on())).config == saved
        assert queries == []


async def test_other_processes_write_and_query_while_this_one_has_its_projection_open(log, address, spawn):
    await put(log, "first")
    assert len(await log.sql("FROM events")) == 1
    write = """import sys, threadlog
with threadlog.open(sys.argv[1]) as log:
    log.sync.events.put(thread_id="t1", run_id="r1", event_type="note", category="message", content="second")
    print(len(log.sync.sql("FROM events")), flush=True)
    input()"""
    assert spawn("-c", write, address).stdout.readline() == "2\n"

    query = spawn(
        "-m", "threadlog", "sql", "SELECT content FROM events ORDER BY seq", "--json", "--log", address
    )

    assert json.load(query.stdout) == [{"content": "first"}, {"content": "second"}]
    assert len(await log.sql("FROM events")) == 2
