"""Each read twice: as the product answers it, and as the model says that it should."""

import json
from random import Random


def state_for(number):
    """A checkpoint's value. They share most of their bytes, so that they are stored as differences."""
    return _SHARED[: 300 + number % 7 * 50] + Random(number).randbytes(number % 3 * 150)


_SHARED = Random(0).randbytes(600)


async def read_runs(process, thread_id):
    rows = await process.runs.list_by_thread(thread_id, limit=1000)
    fields = ("status", "owner_worker_id", "lease_expires_at", "total_tokens", "cancel_action")
    return {row["run_id"]: tuple(row[name] for name in fields) for row in rows}


def runs_of(thread):
    return {
        run_id: (run.status, run.owner, run.lease.isoformat(), run.tokens, run.cancel)
        for run_id, run in thread.runs.items()
    }


async def read_journal(process, thread_id, after_seq=0):
    rows = await process.events.list_by_thread(thread_id, limit=1000, after_seq=after_seq)
    return [(row["seq"], row["run_id"], row["content"]) for row in rows]


def journal_of(thread, after_seq=0):
    return [(seq, e.run_id, json.loads(e.content)) for seq, e in thread.journal.items() if seq > after_seq]


async def read_checkpoint(process, thread_id):
    found = await process.checkpointer.aget_tuple({"configurable": {"thread_id": thread_id}})
    return found and (
        found.checkpoint["id"],
        found.checkpoint["channel_values"]["state"],
        sorted((task_id, value) for task_id, _, value in found.pending_writes),
    )


def checkpoint_of(thread):
    latest = max(
        (e.checkpoint_id for e in thread.saved.values() if e.kind == "checkpoint.saved"), default=None
    )
    tasks = [
        e.task_id
        for e in thread.saved.values()
        if e.kind == "checkpoint.writes" and e.checkpoint_id == latest
    ]
    return latest and (latest, state_for(int(latest)), sorted((task, state_for(int(task))) for task in tasks))


VIEWS = [(read_runs, runs_of), (read_journal, journal_of), (read_checkpoint, checkpoint_of)]
