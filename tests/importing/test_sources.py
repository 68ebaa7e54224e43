"""Sources are only read, and one that cannot be read gets one clear error."""

import socket
from urllib.parse import urlsplit

import pytest

import threadlog
from tests.importing.support import chat, execute, gateway_folder, recording, say, sqlite_saver, texts_in
from tests.support import run_command


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_folder_at_rest_is_left_exactly_as_it_was(embedded, tmp_path):
    gateway_folder(folder := tmp_path / "a gateway?#%", "sqlite-delta-jsonl")
    before = files_in(folder)
    assert embedded.sync.import_from(folder).ok
    assert files_in(folder) == before


def test_a_live_database_is_read_as_of_one_moment_and_its_writer_goes_on(embedded, tmp_path):
    with sqlite_saver(path := tmp_path / "saver.db") as saver:
        say(graph := chat(saver), "t1", "before")
        size = path.stat().st_size  # All of it is still in the write-ahead log.
        report = embedded.sync.import_from(path, progress=lambda done, total: say(graph, "t1", "during"))
        assert (report.problems, path.stat().st_size) == ([], size)
    assert texts_in(chat(embedded.checkpointer), "t1") == ["before", "re: erofeb"]


def test_an_idle_database_that_starts_to_change_stops_the_import(embedded, tmp_path):
    database = gateway_folder(tmp_path)
    with pytest.raises(threadlog.ThreadlogError, match="began to write"):
        embedded.sync.import_from(database, progress=lambda *_: execute(database, "DELETE FROM writes"))


def test_postgres_is_read_as_of_one_moment_by_a_user_who_may_only_read(embedded, postgres, schema):
    name, connection = schema
    connection.execute(recording("postgres-delta")["sql"])
    connection.execute(
        f"CREATE USER {name} PASSWORD 'p@ss word'; GRANT USAGE ON SCHEMA {name} TO {name};"
        f"GRANT SELECT ON ALL TABLES IN SCHEMA {name} TO {name}"
    )
    dsn = f"host=127.0.0.1 port={urlsplit(postgres).port} dbname=postgres user={name} password='p@ss word'"
    report = embedded.sync.import_from(dsn, progress=lambda *_: connection.execute("DELETE FROM runs"))
    assert (report.problems, report.counts["runs"].in_source) == ([], 4)
    assert "word" not in repr(report)


def test_no_password_is_printed(postgres, tmp_path):
    real = urlsplit(postgres)
    server = f"127.0.0.1:{real.port}"
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        cases = {
            postgres: "name their schema with --schema",
            f"postgresql://postgres:hunter2@{server}/postgres": "authentication failed",
            f"postgresql://postgres@{server}/postgres?password=hunter2": "authentication failed",
            f"postgresql://postgres:hunter2@127.0.0.1:{unused.getsockname()[1]}/x": "cannot connect",
            f"postgresql://postgres:a@hunter2@{server}/postgres": "percent-encode",
            f"postgresql://postgres:a/hunter2@{server}/postgres": "percent-encode",
            f"postgresql://postgres:%hunter2@{server}/postgres": "percent-encode",
            "postgresql://127.0.0.1:hunter2/postgres": "cannot be understood",
            "host=127.0.0.1 password=a hunter2": "cannot be understood",
            f"postgress://postgres:hunter2@{server}/postgres": "source 1 is not a file",
        }
        for dsn, cause in cases.items():
            result = run_command("import", dsn, "--log", tmp_path / "log")
            assert (result.exit_code, cause in result.stderr) == (1, True), result.output
            assert "hunter2" not in result.output
            assert real.password not in result.output


def test_what_is_no_source_gets_one_error_and_leaves_no_log(tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "notes.txt").write_text("not a database" * 100)
    execute(tmp_path / "other.db", "CREATE TABLE runs (distance)")
    causes = {
        "absent.db": "is not a file",
        "empty": "holds no deerflow.db",
        "notes.txt": "file is not a database",
        "other.db": "has neither DeerFlow's tables nor",
    }
    for name, cause in causes.items():
        result = run_command("import", tmp_path / name, "--log", tmp_path / "log")
        assert (result.exit_code, len(result.stderr.splitlines()), cause in result.stderr) == (1, 1, True)
    assert not (tmp_path / "log").exists()
    assert not (tmp_path / "absent.db").exists()


def test_a_damaged_row_is_named_and_other_threads_come_in(embedded, tmp_path):
    database = gateway_folder(tmp_path)
    execute(database, "UPDATE checkpoints SET checkpoint = x'c1' WHERE thread_id = 'failed'")
    report = embedded.sync.import_from(database)
    assert report.problems[0].startswith("thread failed: checkpoint 1")
    assert len(embedded.sync.runs.list_by_thread("kept")) == 2
