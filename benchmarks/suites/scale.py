"""A log of a million messages beside one a tenth of its size, and beside DeerFlow's Postgres."""

import asyncio
import json
import sqlite3
import sys
import time
from contextlib import closing
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any

import fastavro

import threadlog
from benchmarks import history
from benchmarks.bench import Bench
from benchmarks.contenders import contenders
from benchmarks.processes import peak_memory
from benchmarks.suites import stores as small
from benchmarks.tables import megabytes, ms, print_table, ratio
from benchmarks.timing import seconds_of, side_by_side

REPORTS = {
    "Tokens by model": (
        "FROM tokens_by_model",
        """SELECT content::json -> 'response_metadata' ->> 'model_name', count(*),
            sum((event_metadata -> 'usage' ->> 'total_tokens')::bigint)
        FROM run_events WHERE event_type = 'llm.ai.response' GROUP BY 1""",
        ("model", "calls", "total_tokens"),
    ),
    "Tool calls, errors and latency": (
        "FROM tool_stats",
        """SELECT content::json ->> 'name', count(*),
            count(*) FILTER (WHERE content::json ->> 'status' = 'error'),
            percentile_cont(ARRAY[0.5, 0.95]) WITHIN GROUP (ORDER BY (event_metadata ->> 'latency_ms')::float)
        FROM run_events WHERE event_type = 'llm.tool.result' GROUP BY 1""",
        ("tool", "calls", "errors"),
    ),
}


def read_and_decode(address: str) -> float:
    """The floor for a rebuild: SQLite and fastavro alone."""
    began = time.perf_counter()
    with closing(sqlite3.connect(Path(address) / "log.sqlite")) as connection:
        schemas = {
            bytes.fromhex(name.removeprefix("schema/")): fastavro.parse_schema(json.loads(schema))
            for name, schema in connection.execute("SELECT * FROM catalog WHERE name LIKE 'schema/%'")
        }
        for (record,) in connection.execute("SELECT value FROM records"):
            fastavro.schemaless_reader(BytesIO(record[10:]), schemas[record[2:10]], None)
    return time.perf_counter() - began


async def cold_page(events: Any, threads: int, number: int) -> None:
    assert len(await events.list_messages(f"thread{number * 7919 % threads}", user_id=None)) == 50


async def as_a_worker(address: str, threads: int) -> dict[str, float]:
    """In a process of its own, so that its memory is its own."""
    from benchmarks.suites.checkpoints import chat

    opening = threadlog.open(address)
    began = time.perf_counter()
    async with opening as log:
        await log.runs.get("run0")
        figures = {"Reopening, up to the first answer": time.perf_counter() - began}
        note = {"event_type": "note"}  # Leaves the reports as they are.
        for label, call, times in [
            ("A cold thread's first page", partial(cold_page, log.events, threads), 200),
            ("A warm page", lambda _: cold_page(log.events, threads, 0), 1000),
            ("One `put`", lambda number: log.events.put(**small.on("one", number) | note), 1000),
            ("`runs.get`", lambda _: log.runs.get("run1"), 1000),
        ]:
            figures[label] = (await side_by_side({label: call}, times))[label].median
        worker = log.worker({"chat": chat(None)})
        for number in range(100):
            await worker.run("chat", {"messages": ["hello"]}, thread_id=f"thread{number}")
        figures["A sweep for orphans"] = await seconds_of(worker.recover())
    return figures | {"memory": peak_memory()}


async def rebuilt(address: str) -> dict[str, float]:
    async with threadlog.open(address) as log:
        return {"Rebuild": await seconds_of(log.rebuild()), "memory in a rebuild": peak_memory()}


async def in_child(*arguments: object) -> dict[str, float]:
    command = (sys.executable, "-m", __name__, *map(str, arguments))
    child = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    return json.loads((await child.communicate())[0])


async def growth(bench: Bench) -> dict[str, float]:
    sizes, columns = (bench.events // 10, bench.events), []
    for size in sizes:
        address = await history.log_of(bench, size)
        floor = {"Only reading and decoding with fastavro": read_and_decode(address)}
        replayed = await in_child(address)
        columns.append(await in_child(address, size // history.EVENTS_PER_THREAD) | floor | replayed)
    rows = [
        [f"A worker's peak {label}" if "memory" in label else label]
        + [(megabytes if "memory" in label else ms)(column[label]) for column in columns]
        + [ratio(columns[1][label], columns[0][label])]
        for label in columns[0]
    ]
    print_table("Growth of the embedded log", ["", *(f"{size:,} events" for size in sizes), "Growth"], rows)
    return columns[1]


def load_postgres(dsn: str, threads: int) -> None:
    """The rows that DeerFlow's store would write, by COPY, which is quicker."""
    import psycopg

    columns = "thread_id, run_id, event_type, category, content, event_metadata, seq, created_at"
    with psycopg.connect(dsn, autocommit=True) as connection:
        with connection.cursor().copy(f"COPY run_events ({columns}) FROM STDIN") as copy:
            for thread in range(threads):
                events = [event for _, some in history.runs_of(thread) for event in some]
                for seq, event in enumerate(events, 1):
                    *names, content, metadata = event.values()
                    flagged = metadata | {"content_is_json": True, "content_is_dict": True}
                    copy.write_row([*names, json.dumps(content), json.dumps(flagged), seq, "2027-01-01"])
        connection.execute("VACUUM ANALYZE run_events")


async def beside_deerflow(bench: Bench, ours: dict[str, float]) -> None:
    import psycopg

    threads, rows = bench.events // history.EVENTS_PER_THREAD, []

    def compare(label: str, us: float, them: float) -> None:
        rows.append([label, ms(us), ms(them), ratio(them, us)])

    async with contenders(bench) as everyone:
        peer = everyone["Postgres"]
        ingest = (await side_by_side({"": partial(small.put_batch, peer)}, 300, operations=20))[""].median
        compare("Rebuild, beside ingest in batches of 20 (projected)", ours["Rebuild"], ingest * bench.events)
        with psycopg.connect(peer.address, autocommit=True) as connection:
            connection.execute("TRUNCATE run_events")
            load_postgres(peer.address, threads)
            pages = await side_by_side({"": partial(cold_page, peer.events, threads)}, 200)
            compare("A cold thread's first page", ours["A cold thread's first page"], pages[""].median)
            async with threadlog.open(await history.log_of(bench, bench.events)) as log:
                build = await seconds_of(log.sql("FROM tokens_by_model"))
                for label, (view, query, shared) in REPORTS.items():
                    began = time.perf_counter()
                    theirs = connection.execute(query).fetchall()
                    connection.execute(query).fetchall()
                    them = (time.perf_counter() - began) / 2
                    answer = await log.sql(f"SELECT {', '.join(shared)} {view}")
                    assert {tuple(row.values()) for row in answer} == {row[:3] for row in theirs}
                    timed = await side_by_side({"": lambda _, view=view: log.sql(view)}, 10)
                    compare(label, timed[""].median, them)
    rows.append(["Building the report tables, once", ms(build), "", ""])
    print_table(f"{bench.events:,} events", ["", "embedded", "DeerFlow on Postgres", "Ratio"], rows)


async def run(bench: Bench) -> None:
    ours = await growth(bench)
    if bench.has_deerflow and bench.postgres:
        await beside_deerflow(bench, ours)


if __name__ == "__main__":
    log_address, *count = sys.argv[1:]
    print(json.dumps(asyncio.run(as_a_worker(log_address, int(count[0])) if count else rebuilt(log_address))))
