"""Every other feature through each interface, on a small log and a large one. These have no peer."""

import asyncio
import itertools
import shutil
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from importlib.util import find_spec
from typing import Any

import httpx

import threadlog
from benchmarks import history
from benchmarks.bench import Bench, unique
from benchmarks.suites.checkpoints import chat, converse
from benchmarks.suites.stores import on
from benchmarks.tables import ms, print_table
from benchmarks.timing import Call, side_by_side
from threadlog.examples import presented

Calls = dict[str, tuple[Call, int]]
"""Each call, and how many times to time it."""

COMMANDS = ("--help", "status", "runs", "events thread1", "history run5", "state chat", "recover --dry-run")
PATHS = ("/health", "/api/runs", "/api/runs/run5", "/api/runs/run5/history", "/api/stats", "/metrics")


def library(log: Any, bench: Bench) -> Calls:
    worker = log.worker({"chat": chat(None)})
    copies = itertools.count()

    async def drain(number: int) -> None:
        async for _ in log.subscribe(follow=False):
            pass

    async def in_the_past(number: int) -> None:
        async with log.at("now", thread_id="thread1") as past:
            await past.events.list_messages("thread1")

    async def blocking(call: Any) -> None:
        call()

    return {
        "`worker.run`, one node": (
            lambda n: worker.run("chat", {"messages": ["hi"]}, thread_id=unique("t")),
            100,
        ),
        "`sync.events.put`": (lambda n: blocking(lambda: log.sync.events.put(**on("sync", n))), 500),
        "`sync.events.list_messages`": (
            lambda n: blocking(lambda: log.sync.events.list_messages("thread1")),
            500,
        ),
        "`runs.list_inflight`": (lambda n: log.runs.list_inflight(), 100),
        "`sql`: one run": (lambda n: log.sql("FROM runs WHERE run_id = 'run5'"), 100),
        "`sql`: text search, first": (
            lambda n: log.sql("SELECT count(*) FROM events WHERE content LIKE '%ee%'"),
            1,
        ),
        "`history` of a run": (lambda n: log.history("run5"), 20),
        "`at`: a page of one thread": (in_the_past, 5),
        "`diff` of a thread": (lambda n: log.diff("chat", "1h ago"), 5),
        "`project`, first": (lambda n: log.project(presented), 1),
        "`subscribe`: the whole log": (drain, 1),
        "`export`: all events to Parquet": (
            lambda n: log.export("FROM events", bench.folder / "all.parquet"),
            1,
        ),
        "`seal`": (lambda n: log.seal(), 1),
        "`verify`": (lambda n: log.verify(), 1),
        "`copy_to` a folder": (lambda n: log.copy_to(f"{log.engine.log.address}-copy{next(copies)}"), 1),
        "`erase` a thread": (lambda n: log.erase("thread2"), 1),
    }


async def command(address: str, line: str, number: int) -> None:
    arguments = ("-m", "threadlog", "--log", address, *line.split())
    child = await asyncio.create_subprocess_exec(
        sys.executable, *arguments, stdout=asyncio.subprocess.DEVNULL
    )
    assert await child.wait() == 0


@asynccontextmanager
async def serving(address: str) -> AsyncIterator[httpx.AsyncClient]:
    arguments = ("-m", "threadlog", "--log", address, "serve", "--port", "0")
    server = await asyncio.create_subprocess_exec(sys.executable, *arguments, stdout=asyncio.subprocess.PIPE)
    try:
        url = (await server.stdout.readline()).split()[-1].decode()
        async with httpx.AsyncClient(base_url=url, timeout=600, trust_env=False) as client:
            yield client
    finally:
        server.terminate()
        await server.wait()


async def get(client: httpx.AsyncClient, path: str, number: int) -> None:
    (await client.get(path)).raise_for_status()


@asynccontextmanager
async def browsing(url: str) -> AsyncIterator[Calls]:
    """From navigation until the page shows its data. Needs Chromium and Playwright."""
    if not (find_spec("playwright") and shutil.which("chromium")):
        yield {}
        return
    from tests.server.browser import chromium

    async with chromium() as browser:
        page = await browser.new_page()

        async def show(fragment: str, selector: str, text: str, number: int) -> None:
            await page.goto("about:blank")
            await page.goto(url + fragment)
            await page.locator(selector, has_text=text).first.wait_for()

        yield {
            "Page: runs": (partial(show, "", "td", "success"), 5),
            "Page: one run": (partial(show, "#/runs/run5", "main", "read_file"), 5),
        }


async def timed(calls: Calls) -> dict[str, str]:
    cells = {}
    for label, (call, times) in calls.items():
        [timings] = (await side_by_side({"": call}, times, rounds=1, warm_up=int(times > 1))).values()
        tail = ms(timings.p99) if times >= 20 else "-"
        cells[label] = f"{ms(timings.median)} / {tail} / {ms(timings.stall)}"
    return cells


async def column(bench: Bench, events: int) -> dict[str, str]:
    address = shutil.copytree(await history.log_of(bench, events), str(bench.folder / unique("features")))
    async with threadlog.open(address) as log:
        await converse(chat(log.checkpointer), 20, thread_id="chat")
    cells = await timed({f"`threadlog {line}`": (partial(command, address, line), 3) for line in COMMANDS})
    async with serving(address) as client:
        cells |= await timed({f"`GET {path}`": (partial(get, client, path), 50) for path in PATHS})
        async with browsing(str(client.base_url)) as pages:
            cells |= await timed(pages)
    async with threadlog.open(address) as log:
        return cells | await timed(library(log, bench))


async def run(bench: Bench) -> None:
    sizes = (1000, bench.events // 10)
    columns = [await column(bench, events) for events in sizes]
    print_table(
        "Other features, on the embedded log",
        ["Median / p99 / longest stall of the event loop", *(f"{size:,} events" for size in sizes)],
        ([label, *(cells[label] for cells in columns)] for label in columns[0]),
    )
