import json

import pytest

from tests.audit.support import entry, forge, record_erasure, stamp_at
from tests.support import admit, put, succeed
from threadlog import InvalidInput, NotFound
from threadlog.schemas.runs import RunTakenOver


async def test_tells_an_agents_run_in_order(log, run_agent):
    run = await run_agent(log)
    items = await log.history(run.run_id)

    assert json.loads(json.dumps(items, allow_nan=False)) == items == await log.history("t1")
    assert [item["seq"] for item in items] == sorted({item["seq"] for item in items})
    summaries = iter(item["summary"] for item in items)
    for start in (
        *(
            "run admitted",
            "started",
            "user: Report!",
            "checkpoint",
            "model: calls write_file",
            "tool write_file",
        ),
        *("effect begun: demo.deliver_mail", "receipt satisfied: produced report.md", "status success"),
    ):
        assert any(summary.startswith(start) for summary in summaries), start
    routine = {item["kind"] for item in await log.history("t1", routine=True)} - {
        item["kind"] for item in items
    }
    assert routine >= {"run.usage", "checkpoint.writes"}
    assert await log.history("t1", after_seq=items[2]["seq"], limit=3) == items[3:6]


async def test_shows_owners_and_the_writes_of_one_that_had_lost_the_run(log):
    await admit(log, owner="old")
    epoch = (await log.history("r1"))[0]["seq"]
    kept = await put(log, "kept")
    sent = await stamp_at(log, kept["seq"])
    old_owner = {"epoch": epoch, "writer": sent.writer}
    forge(log, entry("lost a race"), basis=0, number=sent.number + 1, **old_owner)
    forge(log, RunTakenOver(run_id="r1", owner_worker_id="new", lease_expires_at=None))
    forge(log, entry("kept"), basis=sent.basis, number=sent.number, **old_owner)
    forge(log, entry("too late"), basis=kept["seq"], number=sent.number + 2, **old_owner)
    forge(log, entry("x" * 2_000_000), basis=kept["seq"], number=sent.number + 3, **old_owner)

    items = await log.history("r1")

    assert len(await log.sql("FROM set_aside")) == 6
    assert [(item["kind"], item["owner"]) for item in items] == [
        ("run.admitted", "old"),
        ("journal.entry", "old"),
        ("lease.taken_over", "new"),
        ("write.refused", "old"),
        ("write.refused", "old"),
    ]
    assert items[3]["summary"] == "refused, as old had lost the run: note: too late"


async def test_deleted_items_show_only_on_request(log):
    await succeed(log, "r1")
    await put(log, "secret")
    await succeed(log, "r2")
    await log.events.delete_by_run("t1", "r1")
    await log.runs.delete("r1")

    assert [item["kind"] for item in await log.history("r1")] == ["journal.deleted", "run.deleted"]
    marks = [(item["kind"], item["deleted"]) for item in await log.history("r1", deleted=True)]
    assert [mark for _, mark in marks] == ["deleted"] * 5 + [None] * 2, marks
    assert [item["deleted"] for item in await log.history("r2")] == [None] * 4


async def test_an_erased_thread_has_only_its_erasure(log):
    await succeed(log)
    await record_erasure(log)

    [item] = await log.history("t1", deleted=True, routine=True)
    assert item["summary"] == "5 records erased by dpo, asked to"
    with pytest.raises(NotFound):
        await log.history("r1")


async def test_a_summary_is_one_short_line_whatever_the_content(embedded):
    await put(embedded, "a\nb " * 500_000)
    await put(embedded, {"score": float("nan")})

    long, odd = await embedded.history("t1")
    assert long["summary"].startswith("note: a b a b") and len(long["summary"]) == 300
    assert odd["details"]["content"] == {"score": "NaN"}


async def test_names_what_it_cannot_find(embedded):
    await succeed(embedded)
    await succeed(embedded, "r2", thread_id="t2", idempotency_key="k")
    [internal] = await embedded.sql("SELECT thread_id FROM replay.facts WHERE kind = 'key.claimed'")

    with pytest.raises(NotFound, match="no thread or run"):
        await embedded.history(internal["thread_id"])
    with pytest.raises(NotFound, match="no run r2 on thread t1"):
        await embedded.history(thread_id="t1", run_id="r2")
    for arguments in ({}, {"run_id": 5}, {"run_id": "\ud800"}, {"run_id": "r1", "limit": -1}):
        with pytest.raises(InvalidInput):
            await embedded.history(**arguments)
