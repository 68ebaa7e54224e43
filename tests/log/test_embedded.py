import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

import threadlog
from tests.support import put


async def test_every_file_is_private_to_its_owner(tmp_path):
    async with threadlog.open(tmp_path / "log") as log:
        await put(log)
        await log.sql("FROM events")
        paths = [tmp_path / "log", *(tmp_path / "log").rglob("*")]
        # DuckDB makes its own WAL, inside a folder that nobody else may enter.
        assert [path for path in paths if path.stat().st_mode & 0o077 and path.suffix != ".wal"] == []
        assert {"log.sqlite", "log.sqlite-wal", "projection.duckdb"} <= {path.name for path in paths}


async def test_a_flipped_byte_is_an_error_that_names_the_offset(tmp_path):
    async with threadlog.open(tmp_path, partitions=1) as log:
        for text in ("first", "needle", "last"):
            await put(log, text)
    file = tmp_path / "log.sqlite"
    file.write_bytes(file.read_bytes().replace(b"needle", b"noodle"))
    async with threadlog.open(tmp_path) as log:
        with pytest.raises(threadlog.LogDamaged, match="partition 0, offset 1"):
            await log.events.list_messages("t1")
        with pytest.raises(threadlog.LogDamaged, match="partition 0, offset 1"):
            await log.rebuild()


async def test_seq_is_not_taken_from_the_rows_that_survive(tmp_path):
    async with threadlog.open(tmp_path) as log:
        last = await put(log)
    with closing(sqlite3.connect(tmp_path / "log.sqlite")) as database, database:
        database.execute("DELETE FROM records")
    async with threadlog.open(tmp_path) as log:
        assert (await put(log))["seq"] > last["seq"]


async def test_a_held_write_lock_is_a_bounded_wait_and_the_write_does_not_land(tmp_path):
    async with threadlog.open(tmp_path, timeout_seconds=0.2) as log:
        await put(log, "before")
        with closing(sqlite3.connect(tmp_path / "log.sqlite", isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            with pytest.raises(threadlog.LogUnavailable, match="write lock"):
                await put(log, "blocked")
        await put(log, "after")
        assert [m["content"] for m in await log.events.list_messages("t1")] == ["before", "after"]


def test_a_file_that_is_no_log_is_refused_and_left_alone(tmp_path):
    (tmp_path / "log.sqlite").write_text("my notes\n" * 100)
    with pytest.raises(threadlog.LogDamaged), threadlog.open(tmp_path):
        pass
    assert (tmp_path / "log.sqlite").read_text() == "my notes\n" * 100
    with (
        pytest.raises(threadlog.LogUnavailable, match="cannot keep a log"),
        threadlog.open(tmp_path / "log.sqlite"),
    ):
        pass


def test_the_embedded_stores_import_neither_kafka_nor_langgraph(tmp_path):
    program = f"""
import sys, threadlog
assert "duckdb" not in sys.modules
with threadlog.open({str(tmp_path)!r}) as log:
    log.sync.events.put(thread_id="t", run_id="r", event_type="note", category="message")
print([name for name in ("kafka", "langgraph", "langchain_core") if name in sys.modules])
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "[]\n"
