"""Two Gateways with leases, on one log and one database."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import threadlog
from tests.deerflow.api import run_body, soon, streamed_text
from tests.deerflow.conftest import new_database, shared_address
from tests.deerflow.gateway import LEASE_SECONDS, Gateway, needs_deerflow
from tests.deerflow.model import answer, script, turns
from tests.support import from_now, run_command

pytestmark = [needs_deerflow, pytest.mark.timeout(600)]

SETUPS = ["embedded-full-sqlite", "embedded-delta-postgres", "kafka-full-postgres", "kafka-delta-sqlite"]
SCHEDULER = {"enabled": True, "multi_instance": True, "poll_interval_seconds": 1, "min_once_delay_seconds": 1}


@pytest.fixture(scope="module", params=SETUPS)
def pair(request, tmp_path_factory, model):
    kind, mode, database = request.param.split("-")
    folder, options = tmp_path_factory.mktemp("gateways"), {"mode": mode, "heartbeat": True}
    if database == "postgres":
        options["postgres"] = new_database(request.getfixturevalue("postgres"))
        options["sections"] = {"scheduler": SCHEDULER}
    with (
        shared_address(request, kind, folder) as log,
        Gateway(folder, model, log=log, **options) as first,
        Gateway(folder, model, log=log, **options) as second,
    ):
        first.has_scheduler = database == "postgres"
        yield first, second


@pytest.fixture
def a(pair):
    return pair[0].api


@pytest.fixture
def b(pair):
    return pair[1].api


@pytest.fixture
def thread(a):
    return a.new_thread()


@pytest.fixture
def log(pair):
    with threadlog.open(pair[0].log, create=False) as handle:
        yield handle.sync


def pause_between_renewals(gateway, log, run):
    """Not in the middle of one, when it would hold SQLite's write lock."""
    lease = log.runs.get(run)["lease_expires_at"]
    soon(lambda: log.runs.get(run)["lease_expires_at"] != lease)
    time.sleep(LEASE_SECONDS / 6)
    gateway.pause()


def test_a_conversation_moves_between_them(a, b, thread):
    for api, name in [(a, "one"), (b, "two"), (a, "three")]:
        api.run(thread, script(name))
        assert a.get("console/stats") == b.get("console/stats")

    assert b.state_texts(thread) == b.feed_texts(thread) == turns("one", "two", "three")
    assert [row["status"] for row in b.get("console/runs", limit=3)["runs"]] == ["success"] * 3


def test_a_run_is_joined_from_the_other(a, b, model, thread, hold):
    run = a.start(thread, script("far", words=300, hold=hold))
    model.wait_until_held(hold)

    with b.joined(thread, run) as frames:
        first = next(frames)
        model.release(hold)
        rest = list(frames)

    assert (first.event, rest[-1].event) == ("metadata", "end")
    assert streamed_text(rest) == answer("far", 300)
    assert a.join(thread, run, after=first.id) == rest


@pytest.mark.parametrize(("action", "status"), [("interrupt", "interrupted"), ("rollback", "error")])
def test_a_run_is_cancelled_from_the_other(a, b, model, thread, hold, action, status):
    a.run(thread, script("kept"))
    run = a.start(thread, script(hold=hold))
    model.wait_until_held(hold)

    b.cancel(thread, run, action)

    assert a.status(thread, run) == b.status(thread, run) == status
    assert b.state_texts(thread) == turns("kept") + [script(hold=hold)] * (action == "interrupt")


def test_one_of_two_simultaneous_runs_is_admitted(a, b, thread, hold):
    body = run_body(script(hold=hold))
    with ThreadPoolExecutor(2) as pool:
        codes = pool.map(lambda api: api.status_of("POST", f"threads/{thread}/runs", body), (a, b))

    assert sorted(codes) == [200, 409]
    a.cancel(thread, a.get(f"threads/{thread}/runs")[0]["run_id"])


def test_a_deletion_holds_at_once_on_the_gateway_that_ran_the_thread(a, b, thread):
    run, _ = a.run(thread, script())

    b.call("DELETE", f"threads/{thread}")

    assert a.status_of("GET", f"threads/{thread}/runs/{run}/join") == 404
    assert a.get(f"threads/{thread}/runs") == a.feed_texts(thread) == []
    assert run not in [row["run_id"] for row in a.get("console/runs")["runs"]]


def test_the_cancel_command_reaches_a_gateways_run(pair, a, b, model, thread, hold):
    run = a.start(thread, script(hold=hold))
    model.wait_until_held(hold)

    assert run_command("cancel", run, "--log", pair[0].log).exit_code == 0

    assert b.join(thread, run)[-1].event == "end"
    assert b.status(thread, run) == "interrupted"


def test_a_paused_gateway_writes_nothing_after_a_takeover_and_serves_the_thread_again(
    pair, a, b, log, model, thread, hold
):
    run = a.start(thread, script(hold=hold))
    model.wait_until_held(hold)
    pause_between_renewals(pair[0], log, run)
    try:
        assert b.join(thread, run)[-1].event == "end"
        assert b.status(thread, run) == "error"
        soon(lambda: b.events(thread, run, "run.delivery"))
        b.run(thread, script("after"))
        facts, state = log.sql("FROM facts WHERE run_id = ? ORDER BY seq", [run]), b.state_texts(thread)
        model.release(hold)
    finally:
        pair[0].resume()

    soon(lambda: f"run {run} was taken over" in pair[0].output)
    soon(lambda: f"Skipping durable finalization for run {run}" in pair[0].output)
    assert log.sql("FROM facts WHERE run_id = ? ORDER BY seq", [run]) == facts
    assert a.state_texts(thread) == state
    a.run(thread, script("again"))
    assert b.state_texts(thread) == state + turns("again")


def test_the_scheduler_spares_a_live_run_and_ends_a_lapsed_one(pair, a, b, log, model, hold):
    if not pair[0].has_scheduler:
        pytest.skip("DeerFlow's scheduler looks leases up only on PostgreSQL")
    schedule = {"schedule_type": "once", "schedule_spec": {"run_at": from_now(4)}, "timezone": "UTC"}
    task = a.post("scheduled-tasks", {"title": "Report", "prompt": script(hold=hold), **schedule})["id"]
    model.wait_until_held(hold)

    time.sleep(LEASE_SECONDS + 2)  # Both schedulers look each second, and the first lease runs out.
    [occurrence] = b.get(f"scheduled-tasks/{task}/runs")
    assert occurrence["status"] == b.get(f"scheduled-tasks/{task}")["status"] == "running"

    run = occurrence["run_id"]
    owner, other = pair if f"Run created: run_id={run}" in pair[0].output else reversed(pair)
    pause_between_renewals(owner, log, run)
    try:
        soon(lambda: other.api.get(f"scheduled-tasks/{task}/runs")[0]["status"] == "interrupted")
        assert log.runs.get(run)["status"] == "error"
    finally:
        owner.resume()
