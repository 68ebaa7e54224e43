"""The log is the only truth: every other file can go, and the answers stay."""

import asyncio
import json
import shutil
import uuid
from io import BytesIO

import duckdb
import fastavro
import pytest

import threadlog
from tests.support import admit, all_tables, put, put_receipt, run_command, succeed
from threadlog.demo.agent import build_agent
from threadlog.log.interface import Outgoing
from threadlog.projections import projector, storage
from threadlog.schemas.codec import fingerprint_of, schema_versions

THREADS = ("agent", "t1", "t2")


async def fill(log, tmp_path):
    worker = log.worker({"reporter": build_agent()}, outputs=tmp_path / "outputs")
    for _ in range(2):
        run = await worker.run("reporter", {"messages": [("user", "Report, please")]}, thread_id="agent")
        assert run.status == "success"
    await log.checkpointer.adelete_for_runs([run.run_id])
    await succeed(log, "r1", idempotency_key="k", user_id="ada")
    await admit(log, "r2", thread_id="t2", lease=-60)
    await log.runs.claim_for_takeover("r2", grace_seconds=0, error="orphaned")
    for number in range(6):
        await put(log, number, run_id=f"r{number % 3}")
    await log.events.delete_by_run("t1", "r2")


async def answers(log):
    reads = {"tables": await all_tables(log), "checkpoints": [c async for c in log.checkpointer.alist(None)]}
    for thread_id in THREADS:
        runs = await log.runs.list_by_thread(thread_id)
        reads[thread_id] = (
            runs,
            [await log.runs.get(run["run_id"]) for run in runs],
            await log.events.list_by_thread(thread_id, limit=1000),
        )
    return reads


def projection_files(tmp_path):
    return list(tmp_path.rglob("projection.duckdb"))


async def test_deleting_every_derived_file_changes_no_answer(open_log, tmp_path):
    log = open_log()
    await fill(log, tmp_path)
    live = await answers(log)
    assert all(rows for table, rows in live["tables"].items() if table != "set_aside")
    log.close()
    reopened = open_log()
    assert await answers(reopened) == live
    reopened.close()
    [file] = projection_files(tmp_path)
    shutil.rmtree(file.parents[1])
    assert await answers(open_log()) == live


async def test_a_cache_of_one_and_tiny_batches_give_the_same_answers(open_log, tmp_path, monkeypatch):
    other = open_log()
    with monkeypatch.context() as patch:
        patch.setattr(projector, "FLUSH_RECORDS", 7)
        cramped = open_log(cache_rows=1)
        await fill(cramped, tmp_path)
        expected = await answers(cramped)
    await other.rebuild()
    assert await answers(other) == expected


@pytest.mark.parametrize("fate", ["stale", "garbage", "cut short", "of another log", "table dropped"])
async def test_a_projection_that_cannot_be_trusted_mends_itself(open_log, tmp_path, fate):
    async with threadlog.open(tmp_path / "other") as other:
        await put(other, "foreign")
    foreign = projection_files(tmp_path)[0].read_bytes()
    shutil.rmtree(tmp_path / "other")
    async with open_log() as log:
        await put(log, "first")
    [file] = projection_files(tmp_path)
    stale = file.read_bytes()
    async with open_log() as log:
        await succeed(log)
        expected = await answers(log)
    if fate == "table dropped":
        with duckdb.connect(file) as database:
            database.execute("DROP TABLE replay.runs")
    else:
        spoilt = {
            "stale": stale,
            "garbage": b"x" * 99_999,
            "cut short": stale[:20_000],
            "of another log": foreign,
        }
        file.write_bytes(spoilt[fate])
    assert await answers(open_log()) == expected


async def test_a_projection_ahead_of_a_restored_log_is_not_believed(tmp_path):
    folder, backup = tmp_path / "log", tmp_path / "backup"
    async with threadlog.open(folder) as log:
        await put(log, "in the backup")
    shutil.copytree(folder, backup)
    async with threadlog.open(folder) as log:
        await put(log, "lost", run_id="lost")
    async with threadlog.open(backup) as log:
        await put(log, "new", run_id="new")
    shutil.copy(backup / "log.sqlite", folder)
    async with threadlog.open(folder) as log:
        assert await log.sql("SELECT run_id FROM facts ORDER BY seq") == [{"run_id": "r1"}, {"run_id": "new"}]


@pytest.mark.parametrize("failures", [1, 2, 99])
async def test_a_fatal_error_in_mid_batch_never_gives_an_empty_answer(log, monkeypatch, failures):
    await succeed(log)
    write, left = storage.write, failures

    def failing_write(database, batch):
        nonlocal left
        if (left := left - 1) >= 0:
            raise duckdb.FatalException("the index is broken")
        write(database, batch)

    monkeypatch.setattr(storage, "write", failing_write)
    if failures == 99:
        with pytest.raises(threadlog.ProjectionFailed):
            await log.sql("FROM runs")
        left = 0
    assert await log.sql("SELECT status FROM runs") == [{"status": "success"}]


async def test_rebuild_shows_progress_and_works_beside_a_busy_writer(log, address):
    written = []

    async def write():
        while True:
            written.append(await put(log, len(written)))

    await put(log, thread_id="t2")
    writer = asyncio.create_task(write())
    result = await asyncio.to_thread(run_command, "rebuild", "--log", address)
    await log.rebuild()
    writer.cancel()
    assert (result.exit_code, result.stdout[:7], result.stderr[:10]) == (0, "Rebuilt", "Replaying:")
    assert await log.events.list_messages("t1", after_seq=0, limit=len(written)) == written


async def test_delivery_status(log):
    shown = {"produced_paths": ["a.md"], "presented_paths": ["a.md"], "satisfied": True}
    cases = {
        "working": ("running", None, "pending"),
        "owed nothing": ("success", {}, "delivered"),
        "presented": ("success", shown, "delivered"),
        "hid a file": ("error", shown | {"presented_paths": [], "satisfied": False}, "undelivered"),
        "crashed": ("error", {}, "undelivered"),
        "no receipt": ("error", None, "unproven"),
    }
    for run_id, (status, receipt, _) in cases.items():
        if receipt is not None:
            await put_receipt(log, run_id, thread_id=run_id, **receipt)
        await log.runs.put(run_id, thread_id=run_id, status=status)
    rows = {row["run_id"]: row for row in await log.sql("FROM deliveries")}
    assert {run_id: row["status"] for run_id, row in rows.items()} == {
        name: case[2] for name, case in cases.items()
    }
    assert (rows["presented"]["produced"], rows["presented"]["presented"]) == (["a.md"], ["a.md"])
    assert (rows["hid a file"]["produced"], rows["hid a file"]["presented"]) == (["a.md"], [])


def append_raw(log, value):
    log.engine.log.append([Outgoing(0, uuid.uuid4().bytes, value)])


def append_as(log, schema, **fields):
    """Write a record as another version of threadlog would."""
    fingerprint = fingerprint_of(schema)
    log.engine.log.describe({f"schema/{fingerprint}": json.dumps(schema)})
    stamp = {"thread_id": "t1", "at": 0, "writer": uuid.uuid4().int >> 66, "number": 1, "position": 0}
    stamp |= {"group_size": 1, "basis": 0, "role": "data", "epoch": 0} | fields.pop("stamp", {})
    datum = BytesIO()
    fastavro.schemaless_writer(datum, schema, {"stamp": stamp, **fields})
    append_raw(log, b"\xc3\x01" + bytes.fromhex(fingerprint) + datum.getvalue())


ENTRY = schema_versions()["JournalEntry"][-1]
NOTE = {"run_id": "r1", "event_type": "note", "category": "message"}


async def test_junk_is_set_aside_visibly_and_other_versions_are_read(open_log):
    log = open_log(partitions=1)
    await put(log, "ours")
    append_raw(log, b'{"hello": "from another program"}')
    append_raw(log, b"\xc3\x01" + b"\x00" * 20)
    append_raw(log, b"")
    append_as(log, ENTRY, **NOTE, content="not JSON")
    append_as(log, ENTRY, **NOTE, content='"no time"', stamp={"at": 2**62})
    append_as(
        log,
        {**ENTRY, "fields": [f for f in ENTRY["fields"] if "default" not in f]},
        **NOTE,
        content='"older"',
    )
    newer = {**ENTRY, "fields": [*ENTRY["fields"], {"name": "mood", "type": "string", "default": ""}]}
    append_as(log, newer, **NOTE, content='"newer"', mood="calm")
    for reader in (log, open_log()):
        assert [m["content"] for m in await reader.events.list_messages("t1")] == ["ours", "older", "newer"]
        assert [row["seq"] for row in await reader.sql("FROM set_aside ORDER BY seq")] == [2, 3, 4, 5, 6]
        assert (await reader.status())["junk_records"] == 5


async def test_an_unknown_event_stops_the_reader_with_a_message_to_upgrade(open_log):
    log = open_log(partitions=1)
    await put(log)
    append_as(log, {**ENTRY, "name": "RunTeleported"}, **NOTE, content='""')
    for call in (log.events.list_messages("t1"), put(log), open_log().sql("FROM runs")):
        with pytest.raises(threadlog.UpgradeRequired, match=r"RunTeleported.*upgrade"):
            await call
