"""A second import adds no duplicates, and nothing that was deleted."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import threadlog
from tests.importing.support import added, config, event_line, execute, gateway_folder, log_size
from threadlog.producers.command import Command, no_answer
from threadlog.schemas.control import ThreadErased

# Dies, with writes of both threads in flight, as soon as the log holds that many records.
KILLED_IMPORT = """
import os, signal, sys, threadlog
log = threadlog.open(sys.argv[1])
append, left = log.engine.log.append, int(sys.argv[3])

def append_then_die(records):
    global left
    seqs = append(records)
    if (left := left - len(records)) <= 0:
        os.kill(os.getpid(), signal.SIGKILL)
    return seqs

log.engine.log.append = append_then_die
log.sync.import_from(sys.argv[2])
"""


def kinds_in(log):
    return log.sync.sql(
        "SELECT kind, count(*) AS n FROM facts WHERE kind != 'log.barrier' GROUP BY 1 ORDER BY 1"
    )


def test_an_import_resumes_after_sigkill(address, open_log, spawn, tmp_path):
    database, log = gateway_folder(tmp_path), open_log()
    with threadlog.open(tmp_path / "undisturbed") as undisturbed:
        undisturbed.sync.import_from(database)
        expected, whole = kinds_in(undisturbed), log_size(undisturbed)
    assert spawn("-c", KILLED_IMPORT, address, database, 90).wait() == -9
    assert 0 < log_size(log) < whole
    assert log.sync.import_from(database).problems == []
    assert kinds_in(log) == expected


def test_imports_at_the_same_time_add_everything_once(open_log, tmp_path):
    database, logs = gateway_folder(tmp_path), [open_log(), open_log()]
    with ThreadPoolExecutor() as pool:
        reports = list(pool.map(lambda log: log.sync.import_from(database), logs))
    reports.append(last := logs[0].sync.import_from(database))
    assert last.problems == []
    for kind, tally in last.counts.items():
        assert sum(report.counts[kind].added for report in reports) == tally.in_source


async def test_what_was_deleted_or_pruned_stays_so(log, tmp_path):
    database = gateway_folder(tmp_path)
    await log.import_from(database)
    newer, older = (run["run_id"] for run in await log.runs.list_by_thread("kept"))
    await log.runs.delete(older)
    await log.events.delete_by_run("kept", newer)
    await log.checkpointer.aprune(["kept"])
    report = await log.import_from(database)
    assert (report.problems, added(report), report.counts["runs"].deleted_in_log) == ([], {}, 1)
    assert await log.runs.get(older) is None
    assert await log.events.list_events("kept", newer) == []
    assert len([saved async for saved in log.checkpointer.alist(config("kept"))]) == 1


async def test_a_deleted_or_erased_thread_does_not_get_the_rest_of_its_import(log, tmp_path):
    whole, partial = gateway_folder(tmp_path / "whole"), gateway_folder(tmp_path / "partial")
    for sql in ("DELETE FROM runs", "DELETE FROM checkpoints WHERE rowid > 80", "DELETE FROM writes"):
        execute(partial, sql)
    await log.import_from(partial)
    await log.checkpointer.adelete_thread("kept")
    erased = ThreadErased(erased_by="test", record_count=0, byte_count=0)
    await log.engine.committer.run(Command("failed", lambda thread, now: [erased], no_answer))
    await log.rebuild()
    report = await log.import_from(whole)
    assert (report.problems, added(report)) == ([], {})
    assert report.left_out == {"deleted_in_source": 1, "deleted_in_log": 1, "erased_in_log": 1}
    assert await log.sql("SELECT thread_id FROM runs UNION ALL SELECT thread_id FROM checkpoints") == []


async def test_a_cancelled_import_stops_and_many_threads_resume(embedded, tmp_path):
    path = tmp_path / "events.jsonl"
    path.write_text("\n".join(event_line(1, thread_id=f"t{number}") for number in range(300)))
    has_begun, may_go_on = threading.Event(), threading.Event()

    def hold(done, total):
        has_begun.set()
        may_go_on.wait(60)

    task = asyncio.create_task(embedded.import_from(path, progress=hold))
    await asyncio.to_thread(has_begun.wait, 60)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    may_go_on.set()
    report = await embedded.import_from(path)
    assert (report.problems, report.threads) == ([], 300)
    assert 0 < added(report)["events"] < 300
    assert await embedded.sql("SELECT count(*) AS n FROM events") == [{"n": 300}]
