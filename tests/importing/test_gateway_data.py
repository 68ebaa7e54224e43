"""Importing what a real Gateway wrote."""

import shutil
import sqlite3
from contextlib import closing

import pytest
from langgraph.checkpoint.postgres import PostgresSaver

import threadlog
from tests.importing.support import (
    DeltaState,
    WholeState,
    added,
    chat,
    config,
    everything_in,
    execute,
    gateway_folder,
    log_size,
    recording,
    sqlite_saver,
)
from tests.support import admit, run_command


def check_against_the_gateway(log, name, stock_saver):
    graph = chat(log.checkpointer, DeltaState if "delta" in name else WholeState)
    for thread_id, served in recording(name)["served"].items():
        runs = log.sync.runs.list_by_thread(thread_id, user_id="default")
        assert {run["run_id"]: run["status"] for run in runs} == served["runs"]
        assert log.sync.runs.aggregate_tokens_by_thread(thread_id)["total_tokens"] == served["total_tokens"]
        feed = log.sync.events.list_messages(thread_id, user_id="default")
        shown = [[m["run_id"], m["event_type"], m["content"]["id"], m["content"]["content"]] for m in feed]
        assert shown == served["messages"]
        messages = graph.get_state(config(thread_id)).values["messages"]
        assert [[message.type, message.id, message.content] for message in messages] == served["state"]
        assert everything_in(log.checkpointer, thread_id) == everything_in(stock_saver, thread_id)
    assert log.sync.sql("FROM facts WHERE thread_id = 'deleted'") == []
    deliveries = log.sync.sql("SELECT status, presented FROM deliveries ORDER BY created_at")
    assert [row["status"] for row in deliveries] == ["delivered", "delivered", "undelivered", "undelivered"]
    assert deliveries[0]["presented"] == ["/mnt/user-data/outputs/report.md"]
    order = "SELECT receipt_seq < seq AS is_first FROM deliveries JOIN run_transitions USING (run_id)"
    assert log.sync.sql(f"{order} WHERE to_status = 'success'") == [{"is_first": True}] * 2


@pytest.mark.parametrize("name", ["sqlite-full", "sqlite-delta-jsonl"])
def test_sqlite_and_jsonl_give_what_the_gateway_served(name, open_log, tmp_path):
    database, log = gateway_folder(tmp_path, name), open_log()
    report = log.sync.import_from(tmp_path / ".deer-flow")
    assert (report.problems, report.threads, report.left_out) == ([], 2, {"deleted_in_source": 1})
    assert added(report) == {kind: tally.in_source for kind, tally in report.counts.items()}
    size = log_size(log)
    again = log.sync.import_from(tmp_path)
    assert (again.ok, added(again), log_size(log)) == (True, {}, size)
    with sqlite_saver(database) as stock:
        check_against_the_gateway(log, name, stock)


@pytest.mark.parametrize("name", ["postgres-full", "postgres-delta"])
def test_postgres_gives_what_the_gateway_served(name, open_log, postgres, schema):
    schema_name, connection = schema
    connection.execute(recording(name)["sql"])
    log = open_log()
    report = log.sync.import_from(postgres.replace("://", "+asyncpg://"), schema=schema_name)
    assert (report.problems, report.left_out) == ([], {"deleted_in_source": 1})
    check_against_the_gateway(log, name, PostgresSaver(connection))
    assert added(log.sync.import_from(postgres, schema=schema_name)) == {}


def test_a_run_keeps_every_field(embedded, tmp_path):
    database = gateway_folder(tmp_path)
    embedded.sync.import_from(database)
    with closing(sqlite3.connect(database)) as connection:
        connection.row_factory = sqlite3.Row
        row = dict(
            connection.execute(
                "SELECT * FROM runs WHERE cancel_action IS NULL AND thread_id = 'kept'"
            ).fetchone()
        )
    run = embedded.sync.runs.get(row["run_id"])
    for name in ("created_at", "updated_at"):
        assert run[name] == row.pop(name).replace(" ", "T") + "+00:00"
    assert run["kwargs"]["input"]["messages"][0]["content"].startswith("SCRIPT:")
    assert run["token_usage_by_model"]["fake"]["total_tokens"] == row["total_tokens"] > 0
    plain = row.keys() - {"metadata_json", "kwargs_json", "token_usage_by_model"}
    assert {name: run[name] for name in plain} == {name: row[name] for name in plain}


def test_a_success_without_a_receipt_is_unproven(embedded, tmp_path):
    database = gateway_folder(tmp_path)
    execute(database, "DELETE FROM run_events WHERE event_type = 'run.delivery'")
    report = embedded.sync.import_from(database)
    assert (report.ok, report.unproven_runs) == (True, 2)
    rows = embedded.sync.sql("SELECT run_status, status FROM deliveries WHERE thread_id = 'kept'")
    assert rows == [{"run_status": "success", "status": "unproven"}] * 2


def test_jsonl_imported_after_its_database_does_not_bring_a_deleted_thread_back(embedded, tmp_path):
    database = gateway_folder(tmp_path, "sqlite-delta-jsonl")
    assert "import its .deer-flow folder too" in embedded.sync.import_from(database).warnings[0]
    report = embedded.sync.import_from(tmp_path / ".deer-flow" / "threads")
    assert (report.ok, report.left_out) == (True, {"deleted_in_source": 1})
    assert embedded.sync.events.count_messages("deleted") == 0
    assert embedded.sync.events.count_messages("kept", user_id="default") > 0


def test_a_thread_deleted_in_the_source_since_the_last_import_is_a_difference(embedded, tmp_path):
    database = gateway_folder(tmp_path)
    embedded.sync.import_from(database)
    for table in ("threads_meta", "checkpoints", "writes"):
        execute(database, f"DELETE FROM {table} WHERE thread_id = 'kept'")
    [problem] = embedded.sync.import_from(database).problems
    assert problem.startswith("thread kept: it is deleted in the source")


async def test_unfinished_runs_leave_one_active_and_a_rerun_finishes_it(log, tmp_path):
    database = gateway_folder(tmp_path)
    [(older,), (newer,)] = execute(
        database, "SELECT run_id FROM runs WHERE thread_id = 'kept' ORDER BY created_at"
    )
    for (index,) in execute(database, "SELECT name FROM sqlite_master WHERE sql LIKE 'CREATE UNIQUE INDEX%'"):
        execute(database, f"DROP INDEX {index}")
    execute(database, "UPDATE runs SET status = 'running', idempotency_key = run_id WHERE thread_id = 'kept'")
    execute(
        database, "UPDATE runs SET status = 'pending', operation_kind = 'delete' WHERE thread_id = 'failed'"
    )
    report = await log.import_from(database)
    assert (report.problems, report.active_runs) == ([], 1)
    assert [run["run_id"] for run in await log.runs.list_inflight()] == [newer]
    assert (await log.runs.get(older))["status"] == "error"
    assert log.engine.ownership.fences("kept", None) == ()

    execute(database, "UPDATE runs SET status = 'success', updated_at = '2099-01-01' WHERE run_id = ?", newer)
    report = await log.import_from(database)
    assert (report.problems, added(report), report.active_runs) == ([], {"runs": 1}, 0)
    with pytest.raises(threadlog.IdempotencyConflict):
        await admit(log, "new", thread_id="other", idempotency_key=newer)


async def test_a_run_is_refused_when_its_key_or_its_thread_is_taken(log, tmp_path):
    database = gateway_folder(tmp_path)
    execute(database, "UPDATE runs SET idempotency_key = 'k' WHERE error LIKE 'Rolled back%'")
    execute(database, "UPDATE runs SET status = 'running' WHERE kwargs_json LIKE '%second%'")
    await admit(log, "holder", thread_id="kept", idempotency_key="k")
    report = await log.import_from(database)
    assert sorted(
        problem.partition("refused: ")[2] for problem in report.problems if "refused" in problem
    ) == [
        "the idempotency key has been used",
        "thread kept already has an active run, holder",
    ]
    assert "thread kept: the log has 1 of the source's 2 runs" in report.problems


def test_tables_of_an_older_release_import(embedded, tmp_path):
    database = gateway_folder(tmp_path)
    kept = "run_id, thread_id, status, metadata_json, kwargs_json, total_tokens, created_at, updated_at"
    for sql in (
        f"CREATE TABLE old AS SELECT {kept} FROM runs",
        "DROP TABLE runs",
        "ALTER TABLE old RENAME TO runs",
    ):
        execute(database, sql)
    report = embedded.sync.import_from(database)
    assert (report.problems, added(report)["runs"]) == ([], 4)


def test_a_database_and_its_backup_give_each_event_once(embedded, tmp_path):
    database = gateway_folder(tmp_path)
    shutil.copy(database, backup := tmp_path / "backup.db")
    execute(backup, "DROP TABLE checkpoints")
    report = embedded.sync.import_from(database, backup)
    [(events,)] = execute(database, "SELECT count(*) FROM run_events WHERE thread_id != 'deleted'")
    assert (report.problems, added(report)["events"], added(report)["runs"]) == ([], events, 4)


@pytest.mark.parametrize(
    ("change", "difference"),
    [
        ("UPDATE runs SET total_tokens = 1", "has total_tokens"),
        ("UPDATE checkpoints SET metadata = '{}'", "has other metadata"),
        ("UPDATE checkpoints SET checkpoint = (SELECT checkpoint FROM checkpoints LIMIT 1)", "another value"),
        ("UPDATE checkpoints SET parent_checkpoint_id = 'x'", "has another parent"),
    ],
)
def test_the_command_exits_with_1_when_the_log_differs(change, difference, tmp_path):
    database, log = gateway_folder(tmp_path), tmp_path / "log"
    first = run_command("import", database, "--log", log)
    assert (first.exit_code, first.stdout.splitlines()[-1]) == (0, "The log matches the source.")
    assert "Importing and comparing: 6 of 6" in first.stderr
    execute(database, change)
    second = run_command("import", database, "--log", log)
    assert second.exit_code == 1
    assert difference in second.stderr
    assert "matches" not in second.stdout
