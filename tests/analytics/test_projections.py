import asyncio
import threading
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import pytest

import threadlog
from tests.analytics.support import (
    COPY_NOTES,
    NOTES_TABLE,
    column,
    copy_note,
    notes,
    numbers,
    put_notes,
    put_response,
    record_erasure,
    texts,
    word_counts,
)
from tests.support import admit, put, put_receipt
from threadlog.examples import presented
from threadlog.projections.analytics import advancing

COUNTS = "SELECT word || n FROM words.counts ORDER BY word"


@pytest.fixture
async def local(tmp_path):
    async with threadlog.open(tmp_path / "local", partitions=2) as log:
        yield log


@pytest.mark.parametrize("handler", [copy_note, COPY_NOTES], ids=["python", "sql"])
async def test_a_projection_sees_old_and_new_writes_of_any_handle(log, open_log, handler):
    await put(log, "a")
    await put(log, "unwanted", event_type="other")
    await log.project(notes(handler=handler))
    await put(open_log(), "b", thread_id="t2")
    assert await texts(log) == ["a", "b"]
    await log.rebuild()
    assert await texts(log) == ["a", "b"]


async def test_a_restart_carries_on_from_the_stored_position(open_log):
    handled = []
    projection = notes(handler=lambda fact, tables: handled.append(fact.event.content))
    for text in "ab":
        with open_log() as log:
            await put(log, text)
            log.sync.project(projection)
    assert handled == ['"a"', '"b"']


async def test_without_filters_a_handler_gets_every_kind_but_no_internal_thread(local):
    await admit(local, idempotency_key="key")
    await put(local, "a")
    handler = "INSERT INTO seen SELECT thread_id, seq, kind || coalesce(event ->> 'status', '') FROM batch"
    await local.project(notes(handler=handler, event_types=[]))
    assert await texts(local) == ["journal.entry", "run.admittedpending"]


DYING = """
import os, signal, sys, threadlog
from threadlog.projections.analytics import advancing
advancing.BATCH_EVENTS = 4

def count(fact, tables):
    tables.execute("UPDATE total SET n = n + 1")
    tables.insert("seen", text=fact.event.content.strip('"'))
    print(fact.seq, flush=True)
    if fact.event.content == f'"{sys.argv[2]}"':
        tables.execute("SELECT 1")
        os.kill(os.getpid(), signal.SIGKILL)

tables = "CREATE TABLE seen (text INTEGER); CREATE TABLE total AS SELECT 0 AS n"
with threadlog.open(sys.argv[1]) as log:
    log.sync.project(threadlog.Projection("counter", tables=tables, handler=count))
    counts = "SELECT n, count(*), count(DISTINCT text) FROM counter.seen, counter.total GROUP BY n"
    print(*log.sync.sql(counts)[0].values())
"""


async def test_each_event_applies_once_when_the_process_is_killed_mid_batch(address, open_log, spawn):
    with open_log() as log:
        for number in range(20):
            await put(log, str(number))
    lines = []
    for fatal, exit_code in [(6, -9), (13, -9), (None, 0)]:
        process = spawn("-c", DYING, address, fatal)
        lines.append(process.stdout.read().splitlines())
        assert process.wait() == exit_code
    assert lines[2].pop() == "20 20 20"
    assert [len(handled) for handled in lines] == [7, 10, 8]  # Only the unfinished batch is redone.


async def test_the_old_version_serves_and_stays_current_until_the_new_one_is_built(log):
    has_started, may_go_on = threading.Event(), threading.Event()

    def shout(fact, tables):
        has_started.set()
        assert may_go_on.wait(60)
        tables.insert("seen", thread_id=fact.thread_id, text=fact.event.content.strip('"').upper())

    await put(log, "a")
    await log.project(notes())
    building = asyncio.create_task(log.project(notes(version=2, handler=shout)))
    try:
        assert await asyncio.to_thread(has_started.wait, 60)
        await put(log, "b")
        assert await texts(log) == ["a", "b"]
        assert {(p["version"], p["state"]) for p in await log.projections()} == {
            ("1", "ready"),
            ("2", "building"),
        }
    finally:
        may_go_on.set()
    await building
    assert await texts(log) == ["A", "B"]
    assert [(p["version"], p["state"], p["behind"]) for p in await log.projections()] == [("2", "ready", 0)]


async def test_a_new_version_that_fails_leaves_the_old_one_in_use(local):
    await put(local, "a")
    await local.project(notes())
    with pytest.raises(threadlog.HandlerFailed, match="version 2"):
        await local.project(notes(version=2, handler=lambda fact, tables: 1 / 0))
    await put(local, "b")
    assert await texts(local) == ["a", "b"]


async def test_changed_sql_rebuilds_without_a_new_version(local):
    await put(local, "a")
    await local.project(notes(handler=COPY_NOTES))
    await local.project(notes(handler=COPY_NOTES.replace("content ->> '$'", "event_type")))
    assert await texts(local) == ["note"]


@pytest.mark.parametrize(
    "handler",
    [COPY_NOTES, copy_note, lambda fact, tables: tables.insert("seen", text=int(fact.event.content[1:-1]))],
    ids=["sql", "python-bad-value", "python-raises"],
)
async def test_a_failing_handler_names_its_event_and_stops_only_its_own_projection(log, handler):
    await put(log, "1")
    _, bad, _ = await put_notes(log, ["2", "three", "4"])
    await log.project(notes())
    message = f"projection numbers .* journal.entry at seq {bad['seq']} of thread 't1'.*three"
    with pytest.raises(threadlog.HandlerFailed, match=message) as failure:
        await log.project(notes("numbers", tables=numbers.tables, handler=handler))
    assert failure.value.fact.seq == bad["seq"]

    await put(log, "5")
    with pytest.raises(threadlog.ProjectionFailed, match=message):
        await texts(log, "numbers")
    assert len(await texts(log)) == len(await log.sql("FROM events")) == 5
    states = {p["name"]: (p["state"], p["behind"]) for p in await log.projections()}
    assert states == {"notes": ("ready", 0), "numbers": ("failed", 4)}


async def test_a_mended_handler_goes_on_from_the_failure(local, monkeypatch):
    monkeypatch.setattr(advancing, "BATCH_EVENTS", 3)
    wanted = [str(number) for number in range(10)]
    for text in wanted:
        await put(local, text, thread_id=f"t{text}")

    def picky(fact, tables):
        copy_note(fact, tables)
        assert fact.thread_id != "t7"

    with pytest.raises(threadlog.HandlerFailed, match="'t7'"):
        await local.project(notes(handler=picky))
    await local.project(notes())
    assert await texts(local) == wanted


async def test_a_failure_that_does_not_repeat_blames_no_event(local):
    failures = [OSError("busy")]

    def flaky(fact, tables):
        if failures:
            raise failures.pop()
        copy_note(fact, tables)

    await put_notes(local, "ab")
    with pytest.raises(threadlog.HandlerFailed, match="busy") as failure:
        await local.project(notes(handler=flaky))
    assert failure.value.fact is None
    assert await texts(local) == ["a", "b"]


async def test_an_erased_thread_leaves_every_projection(log):
    await put_notes(log, ["secret", "shared"])
    await put_response(log)
    await put(log, "shared", thread_id="t2")
    await log.project(notes())
    await log.project(word_counts)
    assert await column(log, COUNTS) == ["secret1", "shared2"]
    assert await column(log, "SELECT (SELECT count(*) FROM events) + count(*) FROM model_calls") == [5]

    await record_erasure(log, "t1")
    await put(log, "later")
    assert await texts(log) == ["later", "shared"]
    assert await column(log, COUNTS) == ["later1", "shared1"]
    assert await column(log, "SELECT content FROM events ORDER BY 1") == ["later", "shared"]
    assert await log.sql("FROM model_calls") == []


async def test_erasure_reaches_failed_projections_and_those_whose_handler_is_absent(open_log):
    async def stored_rows(log):
        tables = await log.sql(
            "SELECT schema_name, table_name FROM duckdb_tables() WHERE table_name IN ('seen', 'counts')"
        )
        return [len(await log.sql('FROM "{}".{}'.format(*table.values()))) for table in tables]

    with open_log() as log:
        await put(log, "1")
        await put(log, "secret")
        await log.project(notes())
        await log.project(word_counts)
        with pytest.raises(threadlog.HandlerFailed):
            await log.project(numbers)
        assert sorted(await stored_rows(log)) == [1, 2, 2]
    log = open_log()
    await record_erasure(log, "t1")
    assert await stored_rows(log) == [0, 0, 0]


async def test_deleted_entries_leave_the_tables_that_name_them(log):
    await put(log, "gone")
    await put(log, "kept", run_id="r2")
    await log.project(notes())
    await log.events.delete_by_run("t1", "r1")
    assert await texts(log) == ["kept"]
    await log.rebuild()
    assert await texts(log) == ["kept"]


async def test_a_stored_projection_is_not_served_stale_and_can_be_dropped(open_log):
    with open_log() as log:
        await log.project(notes())
    log = open_log()
    with pytest.raises(threadlog.QueryFailed, match="without its handler"):
        await texts(log)
    assert [p["state"] for p in await log.projections()] == ["detached"]
    await log.drop_projection("notes")
    assert await log.projections() == []
    with pytest.raises(threadlog.NotFound):
        await log.drop_projection("notes")


async def test_inserted_values_keep_their_meaning(local):
    east = datetime(2027, 1, 1, 2, tzinfo=timezone(timedelta(hours=2)))
    row = {
        "t": east,
        "d": date(2027, 1, 1),
        "b": b"\x00\xff",
        "j": {"a": [1]},
        "l": ["x\x00"],
        "n": Decimal("1.25"),
    }
    row |= {"h": 2**100, "f": float("inf"), "i": timedelta(days=1, seconds=1.5)}
    tables = """CREATE TABLE one (t TIMESTAMP, d DATE, b BLOB, j JSON, l VARCHAR[], n DECIMAL(5, 2),
        h HUGEINT, f DOUBLE, i INTERVAL, omitted INTEGER DEFAULT 7)"""
    await put(local)
    await local.project(notes(tables=tables, handler=lambda fact, tables: tables.insert("one", **row)))
    assert await local.sql("FROM notes.one") == [row | {"t": datetime(2027, 1, 1, tzinfo=UTC), "omitted": 7}]


async def test_a_view_may_read_the_ready_ones(local):
    view = "CREATE VIEW spend AS SELECT sum(total_tokens) FROM model_calls"
    await local.project(notes(tables=f"{NOTES_TABLE}; {view}"))
    await put_response(local, 2, 3)
    assert await column(local, "FROM notes.spend") == [5]


async def test_queries_stay_right_while_writes_erasures_and_rebuilds_go_on(local):
    await local.project(word_counts)

    async def write_and_read(word):
        for count in range(1, 7):
            await put(local, word, thread_id=word)
            assert await column(local, "SELECT n FROM words.counts WHERE word = ?", [word]) == [count]

    async def disturb():
        for _ in range(3):
            await record_erasure(local, "other")
            await local.sql("SELECT 1")
        await local.rebuild()

    await asyncio.gather(disturb(), *map(write_and_read, "abc"))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"name": "Bad-Name"}, "must match"),
        ({"name": "replay"}, "is taken"),
        ({"kinds": ["journal"]}, "the kinds are"),
        ({"kinds": "journal.entry"}, "list of names"),
        ({"handler": asyncio.sleep}, "neither async"),
        ({"handler": "COMMIT"}, "not run TRANSACTION"),
        ({"tables": "CREATE TABEL x"}, "syntax error"),
        ({"tables": "CREATE TABLE main.x (a INT)"}, "another schema"),
        ({"tables": "DROP VIEW runs"}, "only CREATE"),
    ],
)
async def test_a_wrong_declaration_is_refused(local, fields, message):
    with pytest.raises(threadlog.InvalidInput, match=message):
        await local.project(notes(**fields))
    assert await local.projections() == []


async def test_the_shipped_example(log):
    await put_receipt(log, paths=["a.md", "b.MD", "c.pdf"])
    await log.project(presented)
    assert await column(log, "SELECT type || files FROM presented.by_type ORDER BY 1") == ["md2", "pdf1"]
