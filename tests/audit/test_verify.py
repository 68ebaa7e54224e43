import shutil
from hashlib import sha256

import duckdb
import pytest

import threadlog
from tests.audit.support import (
    copy_to,
    entry,
    forge,
    found,
    in_file,
    log_file,
    neighbour_of,
    partition,
    record_erasure,
    row_id,
    seqs_of,
)
from tests.support import admit, from_now, put, put_receipt, succeed
from threadlog.log.gate import Gate
from threadlog.log.interface import Outgoing
from threadlog.projections.audit import comparison
from threadlog.projections.bodies import BODIES
from threadlog.schemas.journal import DeliveryRecorded
from threadlog.schemas.runs import OutputFile, RunAdmitted, RunStatusChanged, RunTakenOver


def status(value, run_id="r1"):
    return RunStatusChanged(run_id=run_id, status=value)


async def test_a_log_that_keeps_its_promises_has_no_findings(log, open_log, run_agent, tmp_path):
    await run_agent(log, "agent")
    await succeed(log, "r1", idempotency_key="k")
    await log.events.delete_by_thread("t1")
    await log.runs.delete("r1")
    await admit(log, "r2", idempotency_key="k", lease=-60)
    other = open_log()
    await admit(other, "r3", owner="w2", multitask_strategy="interrupt", lease=-60)
    await other.runs.put("r3", thread_id="t1", owner_worker_id="w3", lease_expires_at=from_now(-60))
    await put(other, "x" * 2_000_000, run_id="r3")
    assert await log.runs.claim_for_takeover("r3", grace_seconds=1, error="gone")
    forge(log, entry("void"), basis=0)
    await other.sql("FROM events")
    other.close()
    await log.sql("FROM events, model_calls")

    report = await log.verify(outputs=tmp_path / "outputs")

    assert (report["ok"], report["findings"], report["notes"]) == (True, [], [])
    assert report["checked"]["records"] == sum(report["positions"]) > report["checked"]["events"] > 50
    assert (report["checked"]["files"], report["checked"]["projections"]) == (1, 2)
    assert not list(log.engine.log.slot.path.glob("audit/*"))


async def test_each_broken_promise_is_named_with_its_thread_and_offset(log):
    expected = []

    def breaks(check, thread_id, *events, **stamp):
        expected.append((check, thread_id, forge(log, *events, thread_id=thread_id, **stamp)))

    await admit(log, "a", thread_id="two-active")
    breaks("one_active_run", "two-active", RunAdmitted(run_id="b"))

    await admit(log, "c", thread_id="no-receipt")
    breaks("receipt", "no-receipt", status("success", "c"))
    await put_receipt(log, "c", thread_id="no-receipt")
    await admit(log, "d", thread_id="unsatisfied")
    await put_receipt(log, "d", thread_id="unsatisfied", satisfied=False)
    breaks("receipt", "unsatisfied", status("success", "d"))
    await admit(log, "e", thread_id="receipt-deleted")
    await put_receipt(log, "e", thread_id="receipt-deleted")
    await log.events.delete_by_thread("receipt-deleted")
    breaks("receipt", "receipt-deleted", status("success", "e"))

    epoch = forge(log, RunAdmitted(run_id="f"), thread_id="zombie")
    forge(
        log,
        RunTakenOver(run_id="f", owner_worker_id="w2", lease_expires_at=None),
        thread_id="zombie",
        writer=8,
    )
    breaks("one_owner", "zombie", entry(run_id="f"), epoch=epoch)
    breaks("one_owner", "zombie", entry(run_id="f"))

    def keyed(run_id, key):
        return RunAdmitted(run_id=run_id, status="error", idempotency_key=key)

    forge(log, keyed("g", "once"), thread_id="same-key")
    breaks("one_run_per_key", "same-key", keyed("h", "once"))
    breaks("one_run_per_key", "key-here", keyed("i", "shared"))
    breaks("one_run_per_key", "key-there", keyed("j", "shared"))

    await succeed(log, "k", thread_id="reopened")
    breaks("order", "reopened", status("running", "k"))
    breaks("order", "unadmitted", status("error", "l"))
    breaks("order", "clairvoyant", entry(), basis=10_000)
    forge(log, entry(), thread_id="overtaken", number=2)
    breaks("order", "overtaken", entry(), number=1)

    report = await log.verify()

    assert not report["ok"]
    assert sorted(found(report)) == sorted(expected)
    for finding in report["findings"]:
        assert (finding["partition"], finding["offset"]) == (
            partition(log, finding["thread_id"]),
            finding["seq"] - 1,
        )


async def test_a_mistake_in_the_rule_of_what_counts_is_found(embedded, monkeypatch):
    monkeypatch.setattr(Gate, "objection", lambda gate, stamp: None)
    await admit(embedded)
    stale = forge(embedded, entry(), basis=0)

    assert found(await embedded.verify()) == [("order", "t1", stale)]


async def test_what_breaks_no_promise_is_a_note(open_log):
    log = open_log(require_receipt=False)
    await admit(log)
    second = forge(log, entry(), epoch=1)
    await log.runs.update_status("r1", "success")
    [junk] = log.engine.log.append([Outgoing(0, b"key", b"not an event")])

    report = await log.verify()

    assert report["ok"]
    assert set(found(report, "notes")) == {
        ("unproven", "t1", second + 1),
        ("second_writer", "t1", second),
        ("foreign_record", None, junk),
    }


async def test_stored_projections_must_equal_the_replay(log, open_log):
    await succeed(log)
    note = await put(log, "true")
    with open_log() as idle:
        await idle.sql("FROM events")
        idle_file = idle.engine.projector.database.path
    with duckdb.connect(idle_file) as file:
        file.execute(
            f"""UPDATE "{BODIES.schema}".entries SET content = '"false"' WHERE seq = ?""", [note["seq"]]
        )
    await put(log, "after the idle slot stopped")
    await log.sql("FROM runs")
    log.engine.projector.database.query(
        "UPDATE replay.runs SET status = 'error'; DELETE FROM replay.receipts"
    )

    report = await log.verify()

    assert [
        (*place, finding["message"].split(";")[0])
        for place, finding in zip(found(report), report["findings"], strict=True)
    ] == [
        ("projection", "t1", 3, "table replay.receipts of slot-0 lacks a row of the replay"),
        ("projection", "t1", 4, "table replay.runs of slot-0 differs from the replay"),
        ("projection", "t1", 5, "table bodies.entries of slot-1 differs from the replay"),
    ]
    await log.rebuild()
    assert (await log.verify())["ok"]


async def test_on_kafka_the_broker_is_read_and_not_the_mirror(kafka_address):
    async with threadlog.open(kafka_address, partitions=2) as log:
        await admit(log)
        hidden = forge(log, RunAdmitted(run_id="r2"))
        await put(log)
        in_file(log.engine.log.mirror.file.path, "DELETE FROM records WHERE id = ?", row_id(log, hidden))
        log.engine.projector.rebuild()
        assert len(await log.sql("FROM runs")) == 1

        report = await log.verify()

    assert {("one_active_run", "t1", hidden), ("mirror", "t1", hidden)} <= set(found(report))


@pytest.mark.parametrize("was_projected", [True, False])
async def test_damaged_and_missing_records_are_named(embedded, was_projected):
    seqs = [(await put(embedded, number))["seq"] for number in range(5)]
    await embedded.sql("FROM facts")
    in_file(
        log_file(embedded),
        "UPDATE records SET value = CAST(value || x'00' AS BLOB) WHERE id = ?",
        row_id(embedded, seqs[1]),
    )
    in_file(log_file(embedded), "DELETE FROM records WHERE id = ?", row_id(embedded, seqs[3]))

    with threadlog.open(log_file(embedded).parent) as unprojected:
        report = await (embedded if was_projected else unprojected).verify()

    messages = {
        f["seq"]: (f["thread_id"], f["message"]) for f in report["findings"] if f["check"] == "records"
    }
    thread_id = "t1" if was_projected else None
    assert messages == {
        seqs[1]: (thread_id, "the record fails its checksum"),
        seqs[3]: (thread_id, "the record is missing, with no erasure"),
    }


async def test_an_altered_schema_is_found(embedded):
    await put(embedded)
    seal = await embedded.seal()
    swap = "UPDATE catalog SET value = replace(value, 'erased_by', 'someone') WHERE value LIKE '%erased_by%'"
    in_file(log_file(embedded), swap)

    assert (await embedded.verify(seal=seal))["finding_counts"] == {"records": 1, "seal": 1}


@pytest.mark.parametrize("gone", [slice(0), slice(0, None, 2), slice(None)], ids=["none", "half", "all"])
async def test_an_erased_thread_may_be_partly_or_wholly_gone(embedded, address, gone):
    await succeed(embedded)
    await succeed(embedded, "r2", thread_id=neighbour_of(embedded))
    await put(embedded, "x" * 1_000_000)
    await admit(embedded, "r3")
    seqs = await seqs_of(embedded)
    seal = await embedded.seal()
    erasure = await record_erasure(embedded)
    await succeed(embedded, "r4")

    copy_to(embedded, address, lambda records: [records.pop(seq) for seq in seqs[gone]])
    async with threadlog.open(address) as log:
        report = await log.verify(seal=seal)

    assert (found(report), found(report, "notes")) == ([], [("erased", "t1", erasure)])
    assert report["notes"][0]["message"].startswith("5 records erased by dpo")
    assert (report["checked"]["sealed_records"], report["checked"]["sealed_records_erased"]) == (4, 7)


async def test_delivered_files_must_match_their_receipts(log, run_agent, tmp_path):
    for thread_id in ("kept", "altered", "removed", "linked", "rewritten"):
        await run_agent(log, thread_id)
    (tmp_path / "outputs/rewritten/report.md").write_text("a draft")
    await run_agent(log, "rewritten")
    moved = shutil.move(tmp_path / "outputs", tmp_path / "moved")
    (moved / "altered/report.md").write_text("Revenue grew 120%")
    (moved / "removed/report.md").unlink()
    (moved / "linked/report.md").unlink()
    (moved / "linked/report.md").symlink_to(moved / "kept/report.md")

    report = await log.verify(outputs=moved)

    receipts = {row["thread_id"]: row["receipt_seq"] for row in await log.sql("FROM deliveries")}
    assert all(finding["seq"] == receipts[finding["thread_id"]] for finding in report["findings"])
    assert {finding["thread_id"]: finding["message"] for finding in report["findings"]} == {
        "altered": "report.md differs from its receipt",
        "removed": "report.md is missing",
        "linked": "report.md leads out of the output folder",
    }
    with pytest.raises(threadlog.InvalidInput, match="no output folder"):
        await log.verify(outputs=tmp_path / "outputs")


async def test_a_file_that_cannot_be_judged_is_a_note(embedded, tmp_path):
    def receipt(run_id, text, thread_id="t1"):
        file = OutputFile(path="a.txt", sha256=text and sha256(text).hexdigest())
        fields = vars(entry(run_id=run_id)) | {"satisfied": True, "produced": [file], "presented": ["a.txt"]}
        return forge(embedded, DeliveryRecorded(**fields), thread_id=thread_id)

    (tmp_path / "t1").mkdir()
    (tmp_path / "t1/a.txt").write_bytes(b"second")
    expected = {("overwritten", "t1", receipt("r1", b"first")), ("unproven", "t2", receipt("r3", None, "t2"))}
    receipt("r2", b"second")
    expected.add(("not_checked", "t3", receipt("r4", b"old", "t3")))
    await admit(embedded, "r5", thread_id="t3")

    report = await embedded.verify(outputs=tmp_path)

    assert (found(report), set(found(report, "notes"))) == ([], expected)


async def test_the_purge_of_an_earlier_erasure_does_not_break_a_verification(embedded, monkeypatch):
    def purged_meanwhile(builds):
        embedded.engine.purger.purge()
        return digests_query(builds)

    digests_query = comparison._digests_query
    monkeypatch.setattr(comparison, "_digests_query", purged_meanwhile)
    await put(embedded)
    await record_erasure(embedded)

    assert found(await embedded.verify()) == []
