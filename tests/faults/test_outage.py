"""The only broker dies or falls silent, and later comes back."""

import asyncio
import json
import subprocess
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing, suppress

import pytest

import threadlog
from tests.faults.graphs import job
from tests.feeds.support import contents, drain
from tests.streams.support import publish, received
from tests.support import admit, eventually, put
from tests.worker.app import QUESTION, trail_of
from threadlog.log.connect import DEFAULT_TIMEOUT_SECONDS
from threadlog.log.kafka.address import KafkaAddress
from threadlog.log.kafka.clients import Fetcher

TIMEOUT = 5
# The limits that docs/kafka.md states.
READ_SECONDS = 2 * TIMEOUT + 5
WRITE_SECONDS = 3 * TIMEOUT + 5
DEFAULT_WRITE_SECONDS = 3 * DEFAULT_TIMEOUT_SECONDS + 5
CLOSE_SECONDS = 30
OUTAGE_ERRORS = (threadlog.LogUnavailable, threadlog.WriteOutcomeUnknown)
PATIENT = 120


@pytest.fixture(scope="module")
def cluster(make_cluster):
    with make_cluster() as started:
        yield started


@pytest.fixture
def address(cluster):
    return f"kafka://{cluster.address}/log-{uuid.uuid4().hex[:8]}"


@asynccontextmanager
async def outage(cluster, fault="kill"):
    [node] = cluster.nodes
    getattr(node, fault)()
    try:
        yield
    finally:
        node.start() if fault == "kill" else node.resume()
        await asyncio.to_thread(cluster.wait_until_ready)


async def timed(call):
    """The threadlog error that the call raised, if any, and how long it took."""
    began = time.monotonic()
    try:
        await asyncio.wait_for(call, PATIENT)
    except threadlog.ThreadlogError as error:
        return error, time.monotonic() - began
    return None, time.monotonic() - began


async def all_timed(calls):
    return dict(zip(calls, await asyncio.gather(*map(timed, calls.values())), strict=True))


async def once_it_works(call):
    async def attempt():
        with suppress(*OUTAGE_ERRORS):
            return [await call()]

    return (await eventually(attempt, PATIENT))[0]


async def texts(log, thread_id="t1"):
    return [message["content"] for message in await log.events.list_messages(thread_id, limit=2000)]


async def listen(subscription):
    async for _ in subscription:
        pass


def longest(outcomes):
    return max(seconds for _, seconds in outcomes.values())


@pytest.mark.parametrize("fault", ["kill", "pause"])
async def test_calls_end_in_time_with_a_typed_error_and_then_work_again(
    cluster, address, open_log, report, fault
):
    open_log().close()
    log = open_log(timeout_seconds=TIMEOUT)
    await put(log, "before")
    await publish(log.stream, "before")
    subscription = log.subscribe("billing")
    await anext(subscription)
    unopened = threadlog.open(address, timeout_seconds=TIMEOUT)
    async with outage(cluster, fault):
        reads = {
            **{f"messages {number}": texts(log) for number in range(40)},
            "run": log.runs.get("r1"),
            "sql": log.sql("FROM events"),
            "checkpoint": log.checkpointer.aget({"configurable": {"thread_id": "t1"}}),
            "status": log.status(),
            "open": unopened.__aenter__(),
        }
        writes = {
            f"put {number}": put(log, f"put {number}", thread_id=f"t{number % 4}") for number in range(40)
        }
        others = {
            "admit": admit(log, "r2", thread_id="t9"),
            "subscription": listen(subscription),
            "subscriptions": log.subscriptions(),
            "stream": log.stream.stream_exists("r1"),
            "rebuild": log.rebuild(),
        }
        reads, writes, others = await asyncio.gather(*map(all_timed, (reads, writes, others)))
        late = await all_timed({"put late": put(log, "put late")})
        await asyncio.wait_for(publish(log.stream, "during"), READ_SECONDS)
    writes |= late
    report(
        f"{fault} of the only broker, timeout_seconds={TIMEOUT}: {len(reads)} reads ended within "
        f"{longest(reads):.1f} s, {len(writes)} writes within {longest(writes):.1f} s, "
        + ", ".join(f"{name} in {seconds:.1f} s" for name, (_, seconds) in others.items())
    )
    for name, (error, seconds) in reads.items():
        assert isinstance(error, threadlog.LogUnavailable) and seconds < READ_SECONDS, (name, error, seconds)
    for name, (error, seconds) in (writes | others).items():
        assert isinstance(error, OUTAGE_ERRORS) and seconds < WRITE_SECONDS, (name, error, seconds)

    await once_it_works(lambda: texts(log))
    await once_it_works(lambda: admit(log, "r3", thread_id="t8"))
    await put(log, "after")
    stored = [text for number in range(4) for text in await texts(log, f"t{number}")]
    unknown = {name for name, (error, _) in writes.items() if type(error) is threadlog.WriteOutcomeUnknown}
    assert sorted(text for text in stored if text not in unknown) == ["after", "before"]
    assert len(stored) == len(set(stored))
    await eventually(log.stream.flush, PATIENT)
    await publish(log.stream, "after", end=True)
    assert await received(log.stream) == ["before", "during", "after", "end"]
    assert "after" in contents(await once_it_works(lambda: drain(log, "billing", kinds="journal.*")))
    assert (await log.verify())["ok"]


@pytest.mark.parametrize("fault", ["kill", "pause"])
async def test_close_ends_in_time_and_reports_unconfirmed_writes(cluster, open_log, report, fault):
    """With the default timeout, which is longer than any part of a close may wait."""
    threads_before = set(threading.enumerate())
    logs = {name: open_log() for name in ("idle", "writing", "reading", "busy")}
    await put(logs["writing"])
    await put(logs["busy"])
    await publish(logs["busy"].stream, "before")
    subscriptions = [logs["busy"].subscribe(name) for name in ("billing", "audit", "search")]
    for subscription in subscriptions:
        await anext(subscription)
        subscription.acknowledge()
    async with outage(cluster, fault):
        await logs["busy"].stream.publish("r1", "messages", "during")
        calls = {
            "write": put(logs["writing"], "pending"),
            "read": texts(logs["reading"]),
            "busy write": put(logs["busy"], "pending"),
            "subscription": listen(subscriptions[0]),
            "stream": logs["busy"].stream.stream_exists("r1"),
        }
        pending = asyncio.create_task(all_timed(calls))
        await asyncio.sleep(1)
        closes = await all_timed({name: in_own_thread(log.close) for name, log in logs.items()})
        calls = await pending
        report(
            f"{fault} of the only broker, close(): "
            + ", ".join(f"{name} {seconds:.1f} s" for name, (_, seconds) in closes.items())
        )
        assert longest(closes) < CLOSE_SECONDS, closes
        assert longest(calls) < DEFAULT_WRITE_SECONDS, calls
        assert (closes["idle"][0], closes["reading"][0]) == (None, None)
        for name in ("writing", "busy"):
            assert isinstance(closes[name][0], threadlog.WriteOutcomeUnknown)
            assert "1 writes unconfirmed" in str(closes[name][0])
        assert isinstance(calls["write"][0], threadlog.WriteOutcomeUnknown)
        assert isinstance(calls["read"][0], threadlog.LogClosed)

        def left_running():
            names = [thread.name for thread in set(threading.enumerate()) - threads_before]
            return [name for name in names if not name.startswith(("asyncio", "threadlog-subscription"))]

        with suppress(AssertionError):
            await eventually(lambda: not left_running(), DEFAULT_WRITE_SECONDS)
        assert left_running() == []


async def in_own_thread(call):
    with ThreadPoolExecutor(1) as executor:
        await asyncio.get_running_loop().run_in_executor(executor, call)


async def assert_ran_once(log):
    assert [(run["run_id"], run["status"]) for run in await log.sql("FROM runs")] == [("r1", "success")]
    state = await log.checkpointer.aget({"configurable": {"thread_id": "t1"}})
    assert [m.content for m in state["channel_values"]["messages"]] == ["go", "before", "during", "after"]
    assert (await log.verify())["ok"]


async def start_job(log, folder, **options):
    worker = log.worker({"job": job}, outputs=folder, grace_seconds=0, **options)
    running = asyncio.create_task(worker.run("job", QUESTION, thread_id="t1", run_id="r1"))
    await eventually(lambda: "during" in trail_of(folder), PATIENT)
    await put(log, thread_id="t1", run_id="other")  # Lands behind whatever the run has queued.
    return worker, running


async def test_a_run_outlasts_an_outage_that_is_shorter_than_its_lease(cluster, open_log, tmp_path):
    log = open_log(timeout_seconds=PATIENT)
    _, running = await start_job(log, tmp_path, lease_seconds=600)
    async with outage(cluster):
        (tmp_path / "go on").touch()
    assert (await running).status == "success"
    assert trail_of(tmp_path) == ["before", "during", "after"]
    await assert_ran_once(log)


async def test_a_run_is_stopped_by_a_longer_outage_and_finished_after_it(cluster, open_log, tmp_path, report):
    open_log().close()
    log = open_log(timeout_seconds=TIMEOUT)
    worker, running = await start_job(log, tmp_path, lease_seconds=10)
    worker.start_sweeping(lambda run: None)
    async with outage(cluster):
        (tmp_path / "go on").touch()
        error, seconds = await timed(running)
        assert isinstance(error, (*OUTAGE_ERRORS, threadlog.OwnershipLost))
    report(f"a run with a lease of 10 s ended {seconds:.1f} s into an outage with {type(error).__name__}")

    async def has_succeeded():
        return (await once_it_works(lambda: log.runs.get("r1")))["status"] == "success"

    await eventually(has_succeeded, PATIENT)
    await worker.shutdown(0)
    assert trail_of(tmp_path).count("before") == 1
    await assert_ran_once(log)


async def test_sigterm_with_an_append_pending_ends_each_command_in_time(
    cluster, address, open_log, spawn, tmp_path, report
):
    log = open_log()
    worker, running = await start_job(log, tmp_path)
    await worker.shutdown(0)
    await asyncio.gather(running, return_exceptions=True)
    commands = {
        "worker": [
            "tests.faults.graphs:job",
            "--grace-seconds",
            0,
            "--lease-seconds",
            9,
            "--drain-seconds",
            0,
        ],
        "tail": ["--name", "billing", "--start", "beginning"],
        "relay": [f"{address}-out"],
    }
    processes = {
        name: spawn("-m", "threadlog", name, *arguments, "--log", address, stderr=subprocess.PIPE)
        for name, arguments in commands.items()
    }

    async def all_are_working():
        members = [subscription["members"] for subscription in await log.subscriptions()]
        return members == [1, 1] and trail_of(tmp_path).count("during") == 2

    await eventually(all_are_working, PATIENT)
    async with outage(cluster, "pause"):
        await asyncio.sleep(4)  # A lease is renewed after a third of its length.
        for process in processes.values():
            process.terminate()
        ends = await all_timed(
            {name: in_own_thread(lambda p=p: p.wait(PATIENT)) for name, p in processes.items()}
        )
    report("SIGTERM with the broker silent: " + ", ".join(f"{n} {s:.1f} s" for n, (_, s) in ends.items()))
    printed = {name: process.stderr.read() for name, process in processes.items()}
    assert not any("Traceback" in text for text in printed.values()), printed
    assert "left run r1 unfinished" in printed["worker"], printed
    assert longest(ends) < DEFAULT_WRITE_SECONDS
    (tmp_path / "go on").touch()
    heir = log.worker({"job": job}, grace_seconds=0)
    await eventually(lambda: once_it_works(heir.recover), PATIENT)
    await assert_ran_once(log)


def relayed(url):
    address = KafkaAddress.parse(url)
    with closing(Fetcher(address, PATIENT)) as fetcher:
        spans = {number: range(end) for number, end in fetcher.ends(address.name, range(4)).items()}
        return [json.loads(r.value) for _, records, _ in fetcher.fetch(address.name, spans) for r in records]


async def test_a_thousand_numbered_events_cross_a_restart(cluster, address, open_log, tmp_path, report):
    log = open_log(timeout_seconds=PATIENT)
    relay = asyncio.create_task(open_log(timeout_seconds=TIMEOUT).relay(f"{address}-out", format="json"))
    seqs = [(await put(log, "0"))["seq"]]

    async def has_relayed():
        return [row["lag"] for row in await once_it_works(log.subscriptions)] == [0]

    await eventually(has_relayed, PATIENT)

    async def write():
        for start in range(1, 1000, 9):
            rows = await asyncio.gather(*(put(log, str(number)) for number in range(start, start + 9)))
            seqs.extend(row["seq"] for row in rows)

    writing = asyncio.create_task(write())
    await eventually(lambda: len(seqs) > 300, PATIENT)
    async with outage(cluster):
        written_before = len(seqs)
        await asyncio.sleep(2 * TIMEOUT)  # So that the relay has to give up and begin again.
    await writing
    assert written_before < 1000
    messages = await open_log(cache_dir=tmp_path / "fresh").events.list_messages("t1", limit=2000)
    assert [(m["seq"], m["content"]) for m in messages] == [(seq, str(n)) for n, seq in enumerate(seqs)]
    await eventually(has_relayed, PATIENT)
    relay.cancel()
    await asyncio.wait([relay])
    assert relay.cancelled()
    assert sorted({record["seq"] for record in relayed(f"{address}-out")}) == seqs
    assert (await log.verify())["ok"]
    report(
        f"1,000 numbered events, broker killed after {written_before}: each stored once in order, and relayed"
    )


async def test_a_rebuild_crosses_a_restart(cluster, open_log, monkeypatch):
    log = open_log(timeout_seconds=PATIENT, partitions=1)
    written = [await put(log, f"{number} " + "x" * 200_000) for number in range(40)]
    mirror, has_begun, may_go_on = log.engine.log.mirror, threading.Event(), threading.Event()
    add_fetched, fetches = mirror.add_fetched, []

    def held_up(partition, records, through):
        fetches.append(len(records))
        has_begun.set()
        may_go_on.wait()
        return add_fetched(partition, records, through)

    monkeypatch.setattr(mirror, "add_fetched", held_up)
    rebuilding = asyncio.create_task(log.rebuild())
    await eventually(has_begun.is_set, PATIENT)
    async with outage(cluster):
        may_go_on.set()
        await asyncio.sleep(1)
        assert not rebuilding.done()
    await rebuilding
    assert len(fetches) > 3
    assert await log.events.list_messages("t1") == written
