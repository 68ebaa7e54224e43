"""Runs, deliveries, events and statistics, now and at earlier moments."""

import asyncio
import math
import re
from datetime import UTC, datetime
from urllib.parse import quote

import pytest

from tests.support import admit, all_tables, from_now, put, put_receipt, succeed
from threadlog.demo.agent import build_agent
from threadlog.server import models


def now():
    return datetime.now(UTC).isoformat()


async def test_runs_are_filtered_and_paged_newest_first(log, api):
    await succeed(log, "r1", thread_id="t1", user_id="u1", assistant_id="reporter")
    await admit(log, "r2", thread_id="t1", user_id="u2")
    await log.runs.update_status("r2", "error", error="The Disk is 100% full")
    await admit(log, "r3", thread_id="t2", user_id="u1")
    for filters, expected in [
        ({}, ["r3", "r2", "r1"]),
        ({"thread_id": "t1"}, ["r2", "r1"]),
        ({"user_id": "u1"}, ["r3", "r1"]),
        ({"user_id": "u1", "status": "success"}, ["r1"]),
        ({"assistant_id": "reporter"}, ["r1"]),
        ({"delivery": "unproven"}, ["r2"]),
        ({"q": "disk"}, ["r2"]),
        ({"q": "%"}, ["r2"]),
        ({"user_id": "u1' OR '1'='1"}, []),
    ]:
        assert await api.column("run_id", "/api/runs", **filters) == expected, filters

    first = await api.json("/api/runs", limit=2)
    await admit(log, "newer", thread_id="t3")
    rest = await api.json("/api/runs", limit=2, cursor=first["next_cursor"])
    assert [run["run_id"] for run in first["items"] + rest["items"]] == ["r3", "r2", "r1"]
    assert rest["next_cursor"] is None


async def test_an_agents_run_is_served_as_the_description_says(log, api, tmp_path):
    worker = log.worker({"reporter": build_agent()}, outputs=tmp_path / "outputs")
    await worker.run("reporter", {"messages": [("user", "Report!")]}, thread_id="t1", run_id="r1")
    await admit(log, "r2", thread_id="t2")

    run = await api.json("/api/runs/r1")
    assert (run["status"], run["delivery"], run["llm_call_count"]) == ("success", "delivered", 4)
    assert [file["path"] for file in run["receipt"]["files"]] == run["receipt"]["presented"] == ["report.md"]
    assert (await api.json("/api/runs/r2"))["receipt"] is None
    assert await api.column("status", "/api/deliveries") == ["pending", "delivered"]
    assert (await api.json("/api/deliveries", status="delivered"))["items"] == [run["receipt"]]
    assert (await api.json("/api/runs/r1/history"))["items"] == await log.history("r1")
    assert (await api.json("/api/runs/r1/events"))["items"] == await log.events.list_by_thread("t1")

    buckets = (await api.json("/api/stats"))["buckets"]
    assert sum(b["input_tokens"] + b["output_tokens"] for b in buckets) == run["total_tokens"] > 0
    assert sorted(name for b in buckets for name in b["outcomes"]) == ["pending", "success"]

    description = await api.json("/openapi.json")
    answers = {
        "/api/runs": models.Newest[models.RunSummary],
        "/api/runs/{run_id}": models.Run,
        "/api/deliveries": models.Newest[models.Delivery],
        "/api/stats": models.Stats,
        "/health": models.Health,
    }
    for base in ("/api/runs/{run_id}", "/api/threads/{thread_id}"):
        answers[f"{base}/events"] = models.InOrder[models.Event]
        answers[f"{base}/history"] = models.InOrder[models.HistoryItem]
    assert {path for path in description["paths"] if not path.endswith("stream")} == {*answers, "/metrics"}
    for path, model in answers.items():
        schema = description["paths"][path]["get"]["responses"]["200"]["content"]["application/json"][
            "schema"
        ]
        assert schema["$ref"].endswith(re.sub(r"\W", "_", model.__name__))
        response = await api.get(path.format(run_id="r1", thread_id="t1"))
        model.model_validate_json(response.text, strict=True, extra="forbid")


async def test_a_cursor_gives_each_event_once_and_works_for_later_ones(log, api):
    await admit(log)
    for number in range(5):
        await put(log, number, event_type="odd" if number % 2 else "even")
    await put(log, "other run", run_id="r0", category="trace")
    seen, page = [], {"next_after_seq": 0, "has_more": True}
    while page["has_more"]:
        page = await api.json("/api/runs/r1/events", after_seq=page["next_after_seq"], limit=2)
        seen.append([event["content"] for event in page["items"]])
    assert seen == [[0, 1], [2, 3], [4]]

    cursor = page["next_after_seq"]
    empty = {"items": [], "next_after_seq": cursor, "has_more": False}
    assert await api.json("/api/runs/r1/events", after_seq=cursor) == empty
    await put(log, {"score": math.nan})
    assert await api.column("content", "/api/runs/r1/events", after_seq=cursor) == [{"score": "NaN"}]
    assert await api.column("content", "/api/threads/t1/events", event_type="odd") == [1, 3]
    assert await api.column("content", "/api/threads/t1/events", category="trace") == ["other run"]


async def test_any_id_can_be_asked_for(log, api):
    for name in ("a/b", "a%2Fb", "é ?#&+", "x/events"):
        await admit(log, name, thread_id=name)
        await put(log, name, thread_id=name, run_id=name)
        in_path = quote(name, safe="")
        assert (await api.json(f"/api/runs/{in_path}"))["run_id"] == name
        assert await api.column("content", f"/api/threads/{in_path}/events") == [name]


async def test_the_past_is_served_by_time_and_by_seq(log, api):
    before = now()
    await admit(log)
    first = await put(log, "first")
    then = now()
    await put(log, "second")
    await log.runs.start_run("r1")
    await put_receipt(log)
    await log.runs.update_status("r1", "success")
    for at in (then, first["seq"]):
        assert (await api.json("/api/runs/r1", at=at))["status"] == "pending"
        assert await api.column("content", "/api/threads/t1/events", at=at) == ["first"]
        assert await api.column("status", "/api/deliveries", at=at, thread_id="t1") == ["pending"]
    assert await api.column("run_id", "/api/runs", at=before) == []
    assert await api.refusal("/api/runs/r1", at=before) == (404, "NotFound")
    assert (await api.json("/api/stats", at=then))["buckets"][-1]["start"] <= then


async def test_a_moment_that_is_yet_to_come_is_never_answered_from_an_old_replay(log, api):
    later = from_now(3600)
    assert await api.column("run_id", "/api/runs", at=later) == []
    await admit(log)
    assert await api.column("run_id", "/api/runs", at=later) == ["r1"]


async def test_a_deleted_run_is_served_only_on_request(log, api):
    await succeed(log)
    await put(log, "secret")
    await log.stream.publish("r1", "messages", "secret")
    await log.stream.publish_end("r1")
    then = now()
    await log.events.delete_by_run("t1", "r1")
    await log.runs.delete("r1")
    assert await api.column("run_id", "/api/runs") == await api.column("seq", "/api/runs/r1/events") == []
    assert await api.refusal("/api/runs/r1") == (404, "NotFound")
    for path in ("/api/runs/r1/history", "/api/runs/r1/stream"):
        assert "secret" not in (await api.get(path)).text
    history = (await api.json("/api/runs/r1/history", deleted=True))["items"]
    assert [item["deleted"] for item in history if "secret" in item["summary"]] == ["deleted"]
    assert (await api.json("/api/runs/r1", at=then))["status"] == "success"


async def test_an_erased_thread_is_not_served_even_from_a_moment_that_was_open(log, api):
    await succeed(log, "kept", thread_id="t2")
    await succeed(log, user_id="secret")
    seq = (await put(log, "secret"))["seq"]
    await log.stream.publish("r1", "messages", "secret")
    await log.stream.publish_end("r1")
    then = quote(now())
    paths = [
        *(f"/api/runs/r1{rest}" for rest in ("", "/stream", "/events/stream", "/history/stream")),
        *(f"/api/{rest}?at={then}" for rest in ("runs", "deliveries", "runs/r1")),
        *(f"/api/threads/t1/{rest}" for rest in ("events", "history?deleted=true")),
        # Asked for last before the erasure and first after it, so that the same replay answers.
        *(f"/api/threads/t1/{rest}?at={seq}" for rest in ("events", "history")),
    ]

    async def telling():
        return [path for path in paths if "secret" in (await api.get(path)).text]

    assert await telling() == paths
    await log.erase("t1", by="dpo")
    paths.reverse()
    assert await telling() == []
    assert await api.column("run_id", f"/api/runs?at={then}") == ["kept"]
    assert await api.column("kind", "/api/threads/t1/history") == ["thread.erased"]
    assert await api.refusal("/api/runs/r1") == (404, "NotFound")


async def test_nothing_can_be_written(log, api):
    await succeed(log)
    before, paths = await all_tables(log), (await api.json("/openapi.json"))["paths"]
    assert {method for path in paths.values() for method in path} == {"get"}
    for path in paths:
        path = path.format(run_id="r1", thread_id="t1")
        for method in ("POST", "PUT", "PATCH", "DELETE"):
            response = await api.request(method, path)
            assert (response.status_code, response.json()["error"]) == (405, "ReadOnly")
        async with api.stream("GET", path) as response:
            assert response.status_code == 200
    assert await all_tables(log) == before


BAD_REQUESTS = {
    "/api/runs?limit=0": (400, "limit"),
    "/api/runs?limit=1001": (400, "limit"),
    "/api/runs?limit=many": (400, "limit"),
    "/api/runs?status=done": (400, "'success'"),
    "/api/runs?staus=error": (400, "staus: there is no such parameter"),
    "/api/runs?status=error&status=success": (400, "status: give it only once"),
    "/api/runs?cursor=garbage": (400, "cursor"),
    "/api/runs?cursor=%C3%A9": (400, "cursor"),
    "/api/runs?cursor=OTk5OTk5OTk5OTk5OTk5OTk5OTk5IHg": (400, "cursor"),
    "/api/runs?at=teatime": (400, "'teatime' is not a position or a time"),
    "/api/runs?at=": (400, "not a position or a time"),
    "/api/runs?at=1": (400, "name the thread"),
    "/api/runs?at=1,2": (400, "has 4 seqs"),
    "/api/runs?at=now&thread_id=": (400, "thread_id"),
    "/api/runs?q=" + "x" * 9000: (400, "q"),
    "/api/runs/r1?at=9999": (400, "has not reached seq 9999"),
    "/api/runs/r1?at=9999999999999999999": (400, "has not reached"),
    "/api/runs/r1/events?after_seq=-1": (400, "after_seq"),
    "/api/runs/r1/events?after_seq=" + "9" * 30: (400, "after_seq"),
    "/api/runs/r1/history?deleted=maybe": (400, "deleted"),
    "/api/runs/r1/events/stream?at=1": (400, "at: there is no such parameter"),
    "/api/runs/r1/events/stream?after_seq=9999": (400, "a seq that this log has reached"),
    "/api/runs/r1/stream?after_seq=1": (400, "after_seq: there is no such parameter"),
    "/api/stats?window=1y": (400, "window"),
    "/api/stats?at=1&thread_id=t1": (400, "need a time"),
    "/api/stats?at=0001-01-01T00:00Z": (400, "1970"),
    "/api/runs/nobody": (404, "there is no run nobody"),
    "/api/runs/nobody/events": (404, "there is no run nobody"),
    "/api/runs/nobody/stream": (404, "there is no run nobody"),
    "/api/runs/%00/stream": (400, "NUL"),
    "/api/runs/%ff%00": (404, "there is no run"),
    "/api/runs/" + "x" * 4000: (400, "run_id"),
    "/api/threads/nobody/history/stream": (404, "there is no thread nobody"),
    "/api/nothing": (404, "/openapi.json"),
    "/static/..%2Fapp.py": (404, "/openapi.json"),
    "/static/%00": (404, "/openapi.json"),
}


async def test_a_bad_request_is_told_what_is_wrong_each_time(log, api):
    await succeed(log)
    wrong = {}
    for path, (status, words) in BAD_REQUESTS.items():
        for response in (await api.get(path), await api.get(path)):
            if response.status_code != status or words not in response.json()["message"]:
                wrong[path[:80]] = (response.status_code, response.text)
    assert not wrong


@pytest.mark.parametrize("address", ["embedded"], indirect=True)
async def test_many_moments_at_once_are_all_answered(log, api):
    await admit(log)
    seqs = [(await put(log, number))["seq"] for number in range(12)]
    answers = await asyncio.gather(*(api.column("seq", "/api/threads/t1/events", at=seq) for seq in seqs))
    assert answers == [seqs[: number + 1] for number in range(12)]
