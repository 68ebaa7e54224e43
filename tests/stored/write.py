"""python -m tests.stored.write: store a log of the current format, once, when that format is new."""

import asyncio
import json
import lzma
import shutil
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import threadlog
from tests.audit.support import entry, forge
from tests.stored.answers import answers_file, answers_of, log_file
from tests.stored.graph import order_graph
from tests.support import admit, eventually, from_now, put, succeed
from threadlog.log.embedded import LOG_FILE
from threadlog.log.erasing import records_of
from threadlog.log.groups import FRAGMENT_BYTES
from threadlog.log.interface import FORMAT_VERSION
from threadlog.schemas.control import Barrier
from threadlog.schemas.events import EVENT_TYPES
from threadlog.schemas.runs import RunImported

# A run records its output folder, so this is one that says nothing of the machine.
SCRATCH = Path("/tmp/threadlog-stored")


async def run_graphs(log):
    def asking(text):
        return {"messages": [("user", text)]}

    worker = log.worker(order_graph([]), worker_id="first")
    await worker.run(
        "order", asking("with an invoice"), thread_id="delivered", output_dir=SCRATCH / "outputs"
    )
    await worker.run(
        "order", asking("again"), thread_id="delivered", user_id="user-1", idempotency_key="again"
    )
    await worker.run("order", asking("ask first"), thread_id="asking")
    for thread_id in ("deleted", "erased"):
        await worker.run("order", asking(f"to be {thread_id}"), thread_id=thread_id)

    async def has_charged():
        return await log.effects.list(run_id="handed-over") and not await log.effects.list(unresolved=True)

    async with log.worker(order_graph([], stalls=True), worker_id="second") as leaving:
        await leaving.start("order", asking("go"), thread_id="unfinished", run_id="handed-over")
        await eventually(has_charged)
        await leaving.crew.shut_down(0)


async def use_stores(log):
    await log.runs.put("orphan", thread_id="stores")
    await log.runs.put("orphan", thread_id="stores", owner_worker_id="w1", lease_expires_at=from_now(-90))
    await log.runs.update_lease("orphan", owner_worker_id="w1", lease_expires_at=from_now(-60))
    await log.runs.update_model_name("orphan", "fake")
    await log.runs.request_cancel("orphan", action="rollback")
    with suppress(threadlog.ThreadBusy):
        await admit(log, "refused", thread_id="stores", idempotency_key="unused")
    await succeed(log, "keyed", thread_id="keyed", idempotency_key="unused")
    await log.runs.claim_for_takeover("orphan", grace_seconds=0, error="lapsed")
    await put(log, "large " * (FRAGMENT_BYTES // 5), thread_id="stores", run_id="notes")
    await put(log, {"text": "naïve 日本語 \u2028", "number": 2**70}, thread_id="stores", run_id="notes")
    await log.runs.list_changed()

    await log.runs.delete_by_thread("deleted")
    await log.events.delete_by_thread("deleted")
    await log.checkpointer.adelete_thread("deleted")

    forge(log, RunImported(run_id="keyed", source="old.db", updated_at=from_now(0)), thread_id="keyed")
    barrier_seq = forge(log, Barrier(), thread_id="stores")
    forge(log, entry("void", "notes"), thread_id="stores", basis=barrier_seq - 1)


async def write(folder):
    async with threadlog.open(folder, partitions=4) as log:
        await run_graphs(log)
        await use_stores(log)
        # Sealed first, so that the seal has to hold across an erasure.
        seal = await log.seal()
        await log.erase("erased", by="operator", reason="asked to")
        answers = await answers_of(log)
        raw = log.engine.log
        kinds = {
            log.engine.projector.reader.decode(record)[1].kind
            for partition, end in enumerate(raw.ends())
            for _, record in records_of(raw.read, partition, 0, end)
        }
    missing = {event.kind for event in EVENT_TYPES} - kinds
    assert not missing, f"the log has no {missing}"
    return {"seal": seal, "answers": answers}


def main():
    if log_file(FORMAT_VERSION).exists():
        raise SystemExit(f"format {FORMAT_VERSION} is stored already, and must stay as it was written")
    SCRATCH.mkdir()
    try:
        expected = asyncio.run(write(SCRATCH / "log"))
        with closing(sqlite3.connect(SCRATCH / "log" / LOG_FILE)) as file:
            file.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        log_file(FORMAT_VERSION).write_bytes(lzma.compress((SCRATCH / "log" / LOG_FILE).read_bytes()))
        answers_file(FORMAT_VERSION).write_bytes(lzma.compress(json.dumps(expected, indent=1).encode()))
    finally:
        shutil.rmtree(SCRATCH)


if __name__ == "__main__":
    main()
