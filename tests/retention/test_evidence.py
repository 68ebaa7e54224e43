"""Erasure beside the audit tools."""

import threadlog
from tests.support import put, succeed

MARKER = "erase-me-7f3a9c"


async def test_a_seal_outlives_an_erasure_and_a_copy(log, tmp_path):
    await succeed(log, "r1", thread_id="kept")
    await put(log, MARKER, thread_id="gone", run_id="r2")
    seal = await log.seal()

    await log.erase("gone", by="auditor")
    await log.copy_to(tmp_path / "copy")

    async with threadlog.open(tmp_path / "copy", create=False) as copy:
        for handle in (log, copy):
            report = await handle.verify(seal=seal)
            assert (report["ok"], {note["thread_id"] for note in report["notes"]}) == (True, {"gone"})


async def test_an_idle_view_of_the_past_keeps_no_erased_bytes(tmp_path):
    async with threadlog.open(tmp_path) as log:
        await put(log, MARKER, thread_id="gone")
        with log.at("now") as past:
            assert await past.sql("SELECT content FROM events") == [{"content": MARKER}]

            await log.erase("gone")

            files = [path for path in tmp_path.rglob("*") if path.is_file()]
            assert [path for path in files if MARKER.encode() in path.read_bytes()] == []
