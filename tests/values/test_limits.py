"""What happens at and past the limits in docs/limits.md."""

import asyncio
import random
import threading
from contextlib import contextmanager

import pytest
from langgraph.checkpoint.base import empty_checkpoint

import threadlog
from tests.checkpoints.graphs import on
from tests.support import admit, from_now, put
from tests.values.test_odd_values import graph_of
from threadlog.producers import committer, lane
from threadlog.projections import memory
from threadlog.schemas.values import MAX_JSON_BYTES

MIB = 2**20
TEXT = "x" * MIB


@pytest.fixture
def address(tmp_path):
    """These limits lie above the log, so one kind of log serves."""
    return str(tmp_path / "log")


@contextmanager
def stalled(log):
    raw, resumed = log.engine.log, threading.Event()
    append = raw.append
    raw.append = lambda records: resumed.wait() and append(records)
    try:
        yield
    finally:
        resumed.set()


def put_if_absent(log, name):
    return log.events.put_if_absent(thread_id=name, run_id="r", event_type="e", category="c", content=TEXT)


WRITES = {
    "event": lambda log, name: put(log, TEXT, thread_id=name),
    "batch": lambda log, name: log.events.put_batch(
        [{"thread_id": name, "run_id": "r", "event_type": "e", "content": TEXT[:1024]}] * 800
    ),
    "if-absent": put_if_absent,
    "run": lambda log, name: admit(log, name, thread_id=name, kwargs={"input": TEXT}),
    "checkpoint": lambda log, name: log.checkpointer.aput(
        on(name), empty_checkpoint() | {"channel_values": {"text": TEXT}}, {}, {}
    ),
    "writes": lambda log, name: log.checkpointer.aput_writes(
        on(name, checkpoint_id="c"), [("a", TEXT)], "task"
    ),
    "worker-input": lambda log, name: log.worker({"g": graph_of(lambda state: {})}).run(
        "g", {"value": TEXT}, thread_id=name
    ),
}


@pytest.mark.parametrize("kind", WRITES)
async def test_a_full_queue_refuses_a_large_write_at_once_and_still_takes_a_renewal(kind, log, monkeypatch):
    await admit(log, thread_id="leased")
    monkeypatch.setattr(committer, "MAX_QUEUED_BYTES", int(1.5 * MIB))
    with stalled(log):
        writes = [asyncio.ensure_future(WRITES[kind](log, name)) for name in "ab"]
        [refused], [waiting] = await asyncio.wait(writes, timeout=30, return_when=asyncio.FIRST_COMPLETED)
        renewal = asyncio.ensure_future(
            log.runs.update_lease("r1", owner_worker_id="w1", lease_expires_at=from_now(9))
        )
        await asyncio.sleep(0)
        monkeypatch.undo()

    with pytest.raises(threadlog.LogUnavailable, match=r"queue .* is full"):
        await refused
    await waiting
    assert await renewal
    assert await log.sql("SELECT count(DISTINCT thread_id) AS n FROM facts") == [{"n": 2}]


async def test_a_queue_with_too_many_writes_refuses_more_and_then_drains(log, monkeypatch):
    monkeypatch.setattr(committer, "MAX_QUEUED_COMMANDS", 10)
    with stalled(log):
        writes = [asyncio.ensure_future(put(log, number)) for number in range(10)]
        await asyncio.sleep(0)
        with pytest.raises(threadlog.LogUnavailable, match="is full"):
            await put(log, "refused")
    await asyncio.gather(*writes)
    await put(log, 10)

    assert [row["content"] for row in await log.events.list_messages("t1")] == list(range(11))


async def test_a_value_or_a_batch_past_its_limit_is_refused_before_the_append(log, monkeypatch):
    too_long = "x" * MAX_JSON_BYTES
    for write, cause in [
        (put(log, too_long), "an event's content"),
        (admit(log, kwargs={"input": too_long}), "a run's kwargs"),
    ]:
        with pytest.raises(threadlog.LimitExceeded, match=cause):
            await write
    monkeypatch.setattr(lane, "MAX_WRITE_BYTES", MIB // 2)
    with pytest.raises(threadlog.LimitExceeded, match="a write of"):
        await WRITES["batch"](log, "t1")

    assert sum((await log.status())["positions"]) == 0


async def test_a_tools_result_past_the_limit_is_noted_and_the_run_goes_on(log):
    graph = graph_of(lambda state: threadlog.current_run().note("scraped", "x" * MAX_JSON_BYTES))

    run = await log.worker({"g": graph}).run("g", {}, thread_id="t1")

    [note] = await log.events.list_events("t1", run.run_id, event_types=["scraped"])
    assert (run.status, "past the limit" in note["metadata"]["not_recorded"]) == ("success", True)


async def test_a_config_that_contains_itself_is_refused(log):
    config = {"configurable": {}}
    config["configurable"]["again"] = config

    with pytest.raises(threadlog.LimitExceeded, match="contains itself"):
        await log.worker({"g": graph_of(lambda state: {})}).run("g", {}, thread_id="t1", config=config)


@pytest.mark.parametrize(
    ("write", "query"),
    [
        (
            lambda log, text: admit(log, kwargs={"input": text}),
            "SELECT length(kwargs ->> 'input') AS n FROM runs",
        ),
        (put, "SELECT length(content) AS n FROM events"),
    ],
    ids=["run", "event"],
)
async def test_a_long_value_gets_the_memory_that_it_needs_up_to_a_cap(write, query, log, monkeypatch):
    await write(log, random.Random(0).randbytes(3 * MIB).hex())
    monkeypatch.setattr(memory, "megabytes", 16)
    with (
        monkeypatch.context() as capped,
        pytest.raises(threadlog.ProjectionFailed, match=r"(?i)memory|allocate"),
    ):
        capped.setattr(memory, "MAX_MEGABYTES", 16)
        await log.sql(query)

    assert await log.sql(query) == [{"n": 6 * MIB}]
    assert memory.megabytes > 16
    monkeypatch.setattr(memory, "megabytes", 16)
    assert (await log.verify())["findings"] == []


async def test_the_cache_counts_a_runs_text_against_its_size(open_log):
    log = open_log(cache_rows=1000)
    for name in map(str, range(20)):
        await log.runs.put(
            name, thread_id=name, status="error", error=TEXT[:50_000], metadata={"m": TEXT[:50_000]}
        )
    await log.status()

    assert len(log.engine.projector.cache.threads) <= 4
    assert (await log.runs.get("0"))["error"] == TEXT[:50_000]
