import asyncio
import re
import sys
import threading
from datetime import UTC, datetime
from pathlib import Path

import pytest

import threadlog
from tests.analytics.support import column, notes, put_notes, put_response
from tests.conftest import skip_or_fail
from tests.support import all_tables, put, succeed


async def test_sql_changes_nothing_and_touches_no_file(log, tmp_path):
    await succeed(log)
    (own := tmp_path / "own.csv").write_text("a\n1\n")
    settings = "FROM duckdb_settings() ORDER BY name"
    before = await all_tables(log), await log.sql(settings)
    for query in [
        "DELETE FROM replay.runs",
        "WITH gone AS (DELETE FROM replay.runs RETURNING *) FROM gone",
        "SELECT 1; DROP VIEW runs",
        "CREATE TEMP TABLE runs (a INT)",
        "SET memory_limit = '1GB'",
        "PRAGMA disable_optimizer",
        "FROM enable_logging()",
        "SELECT (SELECT count(*) FROM checkpoint())",
        "FROM query('FROM enable_logging()')",
        f"COPY runs TO '{tmp_path}/out.csv'",
        f"ATTACH '{tmp_path}/out.db'",
        f"FROM '{own}'",
        f"FROM read_text('{own}')",
        "SELECT 1\x00",
        "SELECT '\ud800'",
        "",
    ]:
        with pytest.raises(threadlog.QueryFailed):
            await log.sql(query)
        with pytest.raises(threadlog.QueryFailed):
            await log.export(query, tmp_path / "out.parquet")
    assert (await all_tables(log), await log.sql(settings)) == before
    assert not list(tmp_path.glob("out*"))


async def test_rows_hold_python_values_and_need_no_pytz(log, monkeypatch):
    monkeypatch.setitem(sys.modules, "pytz", None)
    noon = datetime(2027, 1, 1, 12, tzinfo=UTC)
    query = """SELECT 'é;' AS a, $t::TIMESTAMPTZ AS a, [{'t': $t::TIMESTAMPTZ}] AS nested,
        '{"k": [1]}'::JSON AS j; -- the end"""
    assert await log.sql(query, {"t": "2027-01-01 14:00:00+02"}) == [
        {"a": "é;", "a_1": noon, "nested": [{"t": noon}], "j": {"k": [1]}}
    ]
    with pytest.raises(threadlog.QueryFailed, match="nope"):
        await log.sql("SELECT nope FROM runs")


async def test_arrow(log, monkeypatch):
    await put_response(log, 2, 3)
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "pyarrow", None)
        with pytest.raises(threadlog.QueryFailed, match=r"threadlog\[arrow\]"):
            await log.sql("FROM runs", arrow=True)
    try:
        table = log.sync.sql("SELECT model, total_tokens FROM token_usage WHERE calls = ?", [1], arrow=True)
    except threadlog.QueryFailed as error:
        assert "pyarrow" in str(error)
        skip_or_fail("pyarrow is not installed")
    assert table.to_pylist() == [{"model": "m", "total_tokens": 5}]


async def test_a_sort_larger_than_the_memory_limit_spills(tmp_path):
    async with threadlog.open(tmp_path / "log") as log:
        wide = "SELECT hash(i)::VARCHAR || repeat('x', 400) AS text FROM range(800000) AS numbers(i)"
        query = f"SELECT max(n) FROM (SELECT row_number() OVER (ORDER BY text) AS n FROM ({wide}))"
        assert await column(log, query) == [800_000]


async def test_an_entry_larger_than_one_record_is_whole_in_sql(log):
    await put_notes(log, ["small", "x" * 3_000_000])
    assert await column(log, "SELECT length(content) FROM events ORDER BY seq") == [5, 3_000_000]


async def test_a_rebuild_restarts_a_running_query_and_closing_ends_it(tmp_path):
    sessions = threading.Semaphore(0)
    async with threadlog.open(tmp_path / "log") as log:
        await log.project(notes(handler=lambda fact, tables: sessions.release()))
        await put(log)
        endless = (
            "SELECT sum(hash(i)) FROM notes.seen RIGHT JOIN range(1e15::BIGINT) AS numbers(i) ON seq = i"
        )
        query = asyncio.create_task(log.sql(endless))
        assert await asyncio.to_thread(sessions.acquire, timeout=60)
        await log.rebuild()
        assert await asyncio.to_thread(sessions.acquire, timeout=60)
        assert len(await log.sql("FROM events")) == 1
    with pytest.raises(threadlog.LogClosed):
        await query


async def test_a_closed_log_refuses_queries_and_keeps_its_projection(log):
    await put(log)
    path = Path((await log.status())["projection"])
    await log.aclose()
    with pytest.raises(threadlog.LogClosed):
        await log.sql("FROM events")
    assert path.exists()


async def test_the_reference_lists_every_view_with_all_its_columns(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "analytics.md").read_text()
    described = {
        name: set(re.findall(r"`(\w+)`", text)) for name, text in re.findall(r"(?m)^\| `(\w+)` \|(.*)", page)
    }
    async with threadlog.open(tmp_path / "log") as log:
        for view in await column(log, "SHOW TABLES"):
            assert set(await column(log, f"DESCRIBE {view}")) <= described[view], view
