"""Gateways that are killed, paused and started again, with authentication on."""

import sqlite3
from contextlib import closing

import pytest

import threadlog
from tests.deerflow.api import Api, run_body, soon, streamed_text
from tests.deerflow.gateway import Gateway, needs_deerflow
from tests.deerflow.model import answer, script, turns

pytestmark = [needs_deerflow, pytest.mark.timeout(600)]
each_mode = pytest.mark.parametrize("mode", ["full", "delta"])


def as_before(gateway, api):
    """The same signed-in user on a Gateway that has started since."""
    gateway.api.client.cookies, gateway.api.client.headers = api.client.cookies, api.client.headers
    return gateway.api


def in_database(gateway, statement):
    with closing(sqlite3.connect(gateway.folder / "database" / "deerflow.db")) as database, database:
        return database.execute(statement).fetchall()


def assert_hidden_from(stranger, thread, run, secret):
    of_run = f"threads/{thread}/runs/{run}"
    for path in [
        *(
            f"threads/{thread}/{part}"
            for part in ("runs", "messages", "messages/page", "state", "token-usage")
        ),
        *(of_run, *(f"{of_run}/{part}" for part in ("events", "messages", "join", "workspace-changes"))),
        *(f"runs/{run}/messages", f"runs/{run}/feedback", "console/runs"),
    ]:
        response = stranger.client.get(f"/api/{path}")
        assert response.status_code in (200, 404), path
        assert secret not in response.text, path
        assert response.status_code == 404 or run not in response.text, path
    assert stranger.status_of("POST", f"{of_run}/cancel") == 404
    assert stranger.status_of("POST", f"threads/{thread}/runs", run_body("mine now")) == 404
    assert stranger.status_of("DELETE", f"threads/{thread}") == 404


@each_mode
def test_one_user_never_sees_anothers_data(tmp_path, model, address, mode):
    with Gateway(tmp_path, model, log=address, mode=mode, auth=True) as gateway:
        owner, stranger = gateway.api, Api(gateway.url)
        owner_id = owner.sign_up("owner@example.com", "initialize")
        stranger.sign_up("stranger@example.com")
        thread = owner.new_thread()
        run, _ = owner.run(thread, script("confidential", write="plan", present="plan"))
        stranger.run(stranger.new_thread(), script())

        assert {event["user_id"] for event in owner.events(thread, run)} == {owner_id}
        assert "confidential" in owner.client.get(f"/api/runs/{run}/messages").text
        assert owner.get("console/stats")["total_runs"] == stranger.get("console/stats")["total_runs"] == 1
        assert_hidden_from(stranger, thread, run, "confidential")

        # DeerFlow lets anyone read a thread that has no owner, as a deleted one has none.
        owner.call("DELETE", f"threads/{thread}")
        assert_hidden_from(stranger, thread, run, "confidential")


@each_mode
def test_a_killed_gateway_loses_neither_journal_nor_stream(tmp_path, model, address, mode, hold):
    with Gateway(tmp_path, model, log=address, mode=mode, auth=True) as gateway:
        api = gateway.api
        api.sign_up("owner@example.com", "initialize")
        thread = api.new_thread()
        finished, finished_frames = api.run(thread, script("before"))
        killed = api.start(thread, script("cut", words=300, write="draft", present="draft", hold=hold))
        with api.joined(thread, killed) as frames:
            seen = []
            while streamed_text(seen) != answer("cut", 299):
                seen.append(next(frames))
        soon(lambda: len(api.events(thread, killed, "llm.tool.result")) == 2)
        gateway.kill()
        in_database(gateway, "DELETE FROM runs")

        api = as_before(gateway.start(), api)

        assert api.status(thread, killed) == "error"
        assert [event["event_type"] for event in api.events(thread, killed)] == [
            *("run.start", "llm.human.input"),
            *("llm.ai.response", "llm.tool.result") * 2,
            "run.delivery",
        ]
        assert api.join(thread, finished) == finished_frames
        *replayed, end = api.join(thread, killed)
        assert (replayed, end.event) == (seen, "end")
        assert [row["status"] for row in api.get("console/runs")["runs"]] == ["error", "success"]
        api.run(thread, script("after"))
        assert api.state_texts(thread)[:2] + api.state_texts(thread)[-2:] == turns("before", "after")


@each_mode
def test_a_gateway_that_does_not_know_of_a_takeover_is_refused(tmp_path, model, address, mode, hold):
    """With no heartbeat it never stops itself, so only the log stands in its way."""
    with Gateway(tmp_path, model, log=address, mode=mode) as old, threadlog.open(address) as log:
        thread = old.api.new_thread()
        run = old.api.start(thread, script("stale", hold=hold))
        model.wait_until_held(hold)
        soon(lambda: old.api.events(thread, run, "llm.human.input"))
        with Gateway(tmp_path, model, log=address, mode=mode) as new:  # Its sweep takes every active run.
            new.api.run(thread, script("fresh"))
            facts = log.sync.sql("FROM facts ORDER BY seq")

            model.release(hold)
            soon(lambda: f"Failed to persist run {run} to store" in old.output)  # Its last write.

            assert f"Run {run} failed: run {run} was taken over" in old.output  # At its next checkpoint.
            assert f"Failed to flush journal for run {run}" in old.output
            assert log.sync.sql("FROM facts ORDER BY seq") == facts
            assert "stale0" not in "".join(new.api.state_texts(thread) + new.api.feed_texts(thread))

        old.api.post(f"threads/{thread}/state", {"values": {"title": "Still mine to serve"}})
        old.api.run(thread, script("again"))
        assert old.api.state_texts(thread)[-4:] == turns("fresh", "again")
