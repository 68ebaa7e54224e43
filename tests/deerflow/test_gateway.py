"""One real Gateway. The scenarios that DeerFlow's own stores should pass run on those too."""

import json

import pytest

import threadlog
from tests.deerflow.api import run_body, soon, streamed_text
from tests.deerflow.conftest import shared_address
from tests.deerflow.gateway import Gateway, needs_deerflow
from tests.deerflow.model import PROMPT_TOKENS, answer, output_path, script, turns

pytestmark = [needs_deerflow, pytest.mark.timeout(400)]


@pytest.fixture(
    scope="module",
    params=[f"{log}-{mode}" for log in ("embedded", "kafka", "stock") for mode in ("full", "delta")],
)
def gateway(request, tmp_path_factory, model):
    kind, mode = request.param.split("-")
    folder = tmp_path_factory.mktemp("gateway")
    with shared_address(request, kind, folder) as log, Gateway(folder, model, log=log, mode=mode) as started:
        yield started


@pytest.fixture
def api(gateway):
    return gateway.api


@pytest.fixture
def thread(api):
    return api.new_thread()


@pytest.fixture
def address(gateway):
    return gateway.log or pytest.skip("DeerFlow's own stores do not promise this")


@pytest.fixture
def log(address):
    with threadlog.open(address, create=False) as handle:
        yield handle.sync


def start_held(api, model, thread, hold, **body):
    run = api.start(thread, script("held", hold=hold), **body)
    model.wait_until_held(hold)
    return run


def test_a_streamed_run_delivers_its_file(api, thread):
    run, frames = api.run(thread, script("done", words=20, write="report", present="report"))

    assert (frames[0].event, frames[-1].event) == ("metadata", "end")
    assert streamed_text(frames) == answer("done", 20)
    assert api.status(thread, run) == "success"
    [receipt] = api.events(thread, run, "run.delivery")
    assert receipt["content"]["matched_paths"] == [output_path("report")]
    assert api.feed_texts(thread) == api.state_texts(thread)
    assert api.feed_texts(thread)[-1] == answer("done", 20)


def test_a_run_that_keeps_its_file_to_itself_fails(api, thread):
    run, _ = api.run(thread, script(write="secret"))

    assert api.status(thread, run) == "error"
    assert api.events(thread, run, "run.delivery")[0]["content"]["satisfied"] is False


def test_a_long_conversation_keeps_its_order_and_history(api, thread):
    names = [f"turn{letter}" for letter in "abcdefg"]  # Past a delta snapshot.
    for name in names:
        api.run(thread, script(name))

    assert api.state_texts(thread) == api.feed_texts(thread) == turns(*names)
    history = api.post(f"threads/{thread}/history", {"limit": 5})
    assert [entry["parent_checkpoint_id"] for entry in history[:-1]] == [
        entry["checkpoint_id"] for entry in history[1:]
    ]
    last = history[0]["values"]["messages"][-1]
    assert last["content"] == answer(names[-1])
    assert "turn_duration" in last["additional_kwargs"]


def test_a_client_reconnects_where_it_left_off(api, model, thread, hold):
    run = api.start(thread, script("long", words=30, hold=hold))
    with api.joined(thread, run) as frames:
        seen = []
        while answer("long", 10) not in streamed_text(seen):
            seen.append(next(frames))

    with api.joined(thread, run, after=seen[-1].id) as frames:
        model.release(hold)
        rest = list(frames)

    assert streamed_text(seen + rest) == answer("long", 30)
    assert rest[-1].event == "end"


def test_waiting_for_a_run_gives_its_final_state(api, thread):
    state = api.post(f"threads/{thread}/runs/wait", run_body(script("waited")))

    assert state["messages"][-1]["content"] == answer("waited")


def test_a_busy_thread_refuses_a_run_and_a_deletion(api, model, thread, hold):
    run = start_held(api, model, thread, hold)

    assert api.status_of("POST", f"threads/{thread}/runs", run_body("again")) == 409
    assert api.status_of("DELETE", f"threads/{thread}") == 409
    model.release(hold)
    soon(lambda: api.status(thread, run) == "success")


def test_a_cancelled_run_keeps_its_message(api, model, thread, hold):
    run = start_held(api, model, thread, hold)

    api.cancel(thread, run)

    assert api.status(thread, run) == "interrupted"
    assert api.state_texts(thread) == [script("held", hold=hold)]
    assert api.get(f"threads/{thread}/state")["values"]["title"]
    assert api.status(thread, api.run(thread, script("next"))[0]) == "success"


def test_a_rollback_restores_the_state_before_the_run(api, model, thread, hold):
    api.run(thread, script("kept"))
    run = start_held(api, model, thread, hold)

    api.cancel(thread, run, "rollback")

    assert api.status(thread, run) == "error"
    assert api.state_texts(thread) == turns("kept")
    api.run(thread, script("next"))
    assert api.state_texts(thread) == turns("kept", "next")


def test_a_newer_run_rolls_back_the_one_it_replaces(api, model, thread, hold):
    api.run(thread, script("kept"))
    replaced = start_held(api, model, thread, hold)

    newer, _ = api.run(thread, script("newer"), multitask_strategy="rollback")

    assert (api.status(thread, replaced), api.status(thread, newer)) == ("error", "success")
    assert api.state_texts(thread) == turns("kept", "newer")


def test_rolling_back_a_first_run_is_not_a_deletion(api, model, hold):
    thread = f"bare-{hold}"  # Made by its first run, so it has no checkpoint to go back to.
    body = run_body(script(hold=hold), config={"configurable": {"thread_id": thread}})
    with api.stream("POST", "runs/stream", json=body) as frames:
        run = next(frames).data["run_id"]
        model.wait_until_held(hold)
        api.cancel(thread, run, "rollback")

    assert api.status_of("GET", f"threads/{thread}/state") == 404
    assert [row["run_id"] for row in api.get(f"threads/{thread}/runs")] == [run]
    assert api.feed_texts(thread) == [script(hold=hold)]
    api.run(thread, script("next"))
    assert api.state_texts(thread) == turns("next")


def test_regenerating_replaces_the_last_answer(api, thread):
    api.run(thread, script("first"))
    api.run(thread, script("second"))
    old = api.state_messages(thread)[-1]["id"]

    plan = api.post(f"threads/{thread}/runs/regenerate/prepare", {"message_id": old})
    run, _ = api.run(thread, **{name: plan[name] for name in ("input", "checkpoint", "metadata")})

    assert api.state_texts(thread) == api.feed_texts(thread) == turns("first", "second")
    assert api.state_messages(thread)[-1]["id"] != old
    assert api.get(f"threads/{thread}/messages/page")["data"][-1]["run_id"] == run


def test_editing_a_message_runs_it_again(api, thread):
    api.run(thread, script("first"))
    api.run(thread, script("typo"))
    edit = {"human_message_id": api.state_messages(thread)[-2]["id"], "replacement_text": script("fixed")}

    plan = api.post(f"threads/{thread}/runs/edit-regenerate/prepare", edit)
    api.run(thread, **{name: plan[name] for name in ("input", "checkpoint", "metadata")})

    assert api.state_texts(thread) == api.feed_texts(thread) == turns("first", "fixed")


def test_a_branch_goes_its_own_way(api, thread):
    api.run(thread, script("shared"))
    api.run(thread, script("trunk"))

    fork = {"message_id": api.state_messages(thread)[1]["id"]}
    branch = api.post(f"threads/{thread}/branches", fork)["thread_id"]
    api.run(branch, script("twig"))

    assert api.state_texts(branch) == api.feed_texts(branch) == turns("shared", "twig")
    assert api.state_texts(thread) == turns("shared", "trunk")


def test_state_is_updated_between_runs(api, thread):
    api.run(thread, script("first"))

    api.post(f"threads/{thread}/state", {"values": {"title": "Renamed"}})
    api.run(thread, script("second"))

    assert api.get(f"threads/{thread}/state")["values"]["title"] == "Renamed"
    assert api.state_texts(thread) == turns("first", "second")


def test_feedback_is_shown_on_the_answer(api, thread):
    run, _ = api.run(thread, script())

    api.call("PUT", f"threads/{thread}/runs/{run}/feedback", {"rating": 1, "comment": "good"})

    assert api.get(f"threads/{thread}/messages")[-1]["feedback"]["comment"] == "good"
    assert [row["rating"] for row in api.get(f"runs/{run}/feedback")] == [1]
    assert api.status_of("PUT", f"threads/{thread}/runs/no-such-run/feedback", {"rating": 1}) == 404


def test_token_usage_and_the_console_count_each_run(api, model, thread, hold):
    before = api.get("console/stats")

    def grown():
        now = api.get("console/stats")
        return [
            now[key] - before[key] for key in ("total_runs", "active_runs", "failed_runs", "total_tokens")
        ]

    api.run(thread, script(words=7))
    assert grown() == [1, 0, 0, PROMPT_TOKENS + 7]
    run = start_held(api, model, thread, hold)
    assert grown() == [2, 1, 0, PROMPT_TOKENS + 7]
    api.cancel(thread, run, "rollback")
    assert grown() == [2, 0, 1, PROMPT_TOKENS + 7]

    usage = api.get(f"threads/{thread}/token-usage")
    assert (usage["total_runs"], usage["by_model"]["scripted"]["tokens"]) == (2, PROMPT_TOKENS + 7)
    assert api.get("console/runs")["runs"][0]["error"] == "Rolled back by user"
    assert api.get("console/usage")["total_tokens"] == api.get("console/stats")["total_tokens"]


def test_a_long_stream_is_joined_from_its_first_frame(address, api, thread):
    run, frames = api.run(thread, script(words=400))

    assert len(frames) > 400
    assert api.join(thread, run) == frames


def test_the_journal_is_written_while_the_run_goes_on(address, api, model, thread, hold):
    run = api.start(thread, script(write="draft", present="draft", hold=hold))
    model.wait_until_held(hold)

    soon(lambda: len(api.events(thread, run, "llm.tool.result")) == 2)
    assert api.status(thread, run) == "running"
    api.cancel(thread, run)


def test_every_checkpoint_is_tied_to_its_run_whatever_the_client_says(log, api, thread):
    [created] = log.sql("SELECT seq FROM checkpoints WHERE thread_id = ?", [thread])

    run, _ = api.run(thread, script(write="a", present="a"), metadata={"run_id": "not-this-one"})

    writers = log.sql(
        "SELECT DISTINCT run_id FROM facts WHERE thread_id = ? AND kind LIKE 'checkpoint.%' AND seq > ?",
        [thread, created["seq"]],
    )
    assert writers == [{"run_id": run}]


def test_the_end_of_a_run_does_not_repeat_the_conversation(address, api, thread):
    runs = [api.run(thread, script("same", words=200))[0] for _ in range(4)]

    first, *_, last = (api.events(thread, run, "run.end")[0] for run in runs)
    assert [message["content"] for message in last["content"]["messages"]] == [answer("same", 200)]
    assert last["metadata"]["shortened_channels"] == ["messages"]
    assert len(json.dumps(last)) < 1.1 * len(json.dumps(first))


def test_a_deleted_thread_is_no_longer_served(log, api, thread):
    runs_before = api.get("console/stats")["total_runs"]
    run, _ = api.run(thread, script("private"))

    api.call("DELETE", f"threads/{thread}")

    assert api.get(f"threads/{thread}/runs") == api.feed_texts(thread) == api.events(thread, run) == []
    for path in (f"threads/{thread}/runs/{run}", f"threads/{thread}/runs/{run}/join", f"runs/{run}/messages"):
        assert api.status_of("GET", path) == 404
    assert api.get("console/stats")["total_runs"] == runs_before
    for table in ("runs", "events", "checkpoints"):
        assert log.sql(f"FROM {table} WHERE thread_id = ?", [thread]) == []

    api.new_thread(thread_id=thread)
    api.run(thread, script("fresh"))
    assert api.state_texts(thread) == api.feed_texts(thread) == turns("fresh")
