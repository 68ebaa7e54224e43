"""The calls that clients make. Each leaves its number in what it writes, and says what its answer claims."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field

from tests.simulation import views
from threadlog.producers.command import Command
from threadlog.producers.rules import recovery
from threadlog.schemas import errors
from threadlog.schemas.control import ThreadErased
from threadlog.schemas.values import from_micros

LEASE_SECONDS = 0.2
GRACE_SECONDS = 0.05


@dataclass
class Call:
    number: int
    name: str
    thread_id: str
    run_id: str
    writer: int
    as_owner: bool
    """Whether its process had been told that the run was its own."""
    began: int
    """The end of the thread's partition when it began."""
    ended: int | None = None
    met_compaction: bool = False
    outcome: str = "unknown"
    """Or `answered`, or the name of the error."""
    wrote: int = 0
    """How many marked events its answer says were stored."""
    seqs: list | None = None
    claim: Callable | None = field(default=None, repr=False)
    """What its answer says of the thread. It must have been so at some moment during the call."""


def mark_of(event):
    """The number of the call that wrote the event, if the event shows it."""
    match event.kind:
        case "journal.entry" | "delivery.recorded":
            return json.loads(event.content)["call"]
        case "run.admitted":
            return int(event.run_id.removeprefix("run-"))
        case "run.status":
            return event.stop_reason and int(event.stop_reason)
        case "run.usage":
            return event.total_tokens
        case "lease.renewed":
            return event.lease_expires_at.microsecond % 1000
        case "checkpoint.saved":
            return int(event.checkpoint_id)
        case "checkpoint.writes":
            return int(event.task_id)
        case "thread.erased":
            return int(event.reason)
    return None


class Client:
    """Makes one call."""

    def __init__(self, world, process, call):
        self.world, self.process, self.call, self.random = world, process, call, world.random
        self.thread_id, self.run_id = call.thread_id, call.run_id

    async def make(self):
        call = self.call
        try:
            await getattr(self, call.name)()
            call.outcome = "answered"
        except errors.WriteOutcomeUnknown:
            pass
        except (errors.Refusal, errors.LogUnavailable, errors.WriteContended, errors.LogDamaged) as error:
            call.outcome, call.claim = type(error).__name__, self._claim_of(error)

    def _claim_of(self, error):
        match error:
            case errors.ThreadBusy():
                return lambda thread: error.run_id in thread.active()
            case errors.OwnershipLost():
                return self._is_lost
            case errors.ReceiptMissing():
                return lambda thread: not thread.receipts.get(self.run_id, (0, False))[1]
            case errors.IdempotencyConflict() if error.existing["thread_id"] == self.thread_id:
                return lambda thread: error.existing["run_id"] in thread.runs
            case errors.IdempotencyConflict() | errors.LogUnavailable() | errors.WriteContended():
                return None
        return lambda thread: False

    def _is_lost(self, thread):
        run = thread.runs.get(self.run_id)
        # A process that takes its own run over also fences the calls that it had begun.
        return (
            run is None
            or run.holder != self.call.writer
            or run.owner != self._first_owner()
            or self._is_over(thread)
        )

    def _first_owner(self):
        return self.run_id.replace("run", "worker")

    def _is_over(self, thread):
        return self.run_id not in thread.active()

    def _answered(self, was_applied, otherwise):
        self.call.wrote = int(was_applied)
        self.call.claim = None if was_applied else otherwise

    def _lease(self):
        micros = self.process.clock() + int(LEASE_SECONDS * 10**6)
        return from_micros(micros - micros % 1000 + self.call.number)

    def _entry(self, event_type, **content):
        padding = "x" * self.random.choice([0, 0, 0, 700])
        content = {"call": self.call.number, "padding": padding, **content}
        return {
            "thread_id": self.thread_id,
            "run_id": self.run_id,
            "event_type": event_type,
            "category": "message",
            "content": content,
        }

    def _config(self, **more):
        return {"configurable": {"thread_id": self.thread_id, "run_id": self.run_id, **more}}

    async def admit(self):
        run_id, owner = f"run-{self.call.number}", f"worker-{self.call.number}"
        await self.process.runs.create_thread_operation_atomic(
            run_id,
            thread_id=self.thread_id,
            owner_worker_id=owner,
            lease_expires_at=self._lease(),
            multitask_strategy=self.random.choice(["reject", "interrupt"]),
            grace_seconds=GRACE_SECONDS,
            idempotency_key=self.random.choice([None, None, "key-a", "key-b"]),
        )
        self.call.wrote = 1
        self.world.run_ids[self.thread_id].append(run_id)
        self.process.owned[run_id] = owner

    async def renew(self):
        owner = self.process.owned.get(self.run_id, "nobody")
        renewed = await self.process.runs.update_lease(
            self.run_id, owner_worker_id=owner, lease_expires_at=self._lease()
        )
        self._answered(renewed, lambda thread: self._is_lost(thread) or owner == "nobody")

    async def finish(self):
        status = self.random.choice(["running", "success", "success", "success", "error"])
        applied = await self.process.runs.update_status(
            self.run_id, status, stop_reason=str(self.call.number)
        )
        self._answered(applied, self._is_lost)

    async def record_usage(self):
        self.call.wrote = None  # The answer does not say.
        await self.process.runs.update_run_progress(self.run_id, total_tokens=self.call.number)

    async def cancel(self):
        action = await self.process.runs.request_cancel(
            self.run_id, action=self.random.choice(["interrupt", "rollback"])
        )
        self.call.claim = lambda t: action == (None if self._is_over(t) else t.runs[self.run_id].cancel)

    async def fail_orphan(self):
        number = str(self.call.number)
        failed = await self.process.runs.claim_for_takeover(
            self.run_id, grace_seconds=GRACE_SECONDS, error="lapsed", stop_reason=number
        )
        self._answered(failed, None)

    async def take_over(self):
        owner = f"worker-{self.call.number}"
        if await self.process.engine.change_runs(
            self.thread_id,
            lambda thread, now: recovery.take_over(
                thread, self.run_id, owner, now, LEASE_SECONDS, GRACE_SECONDS
            ),
            lambda thread, facts: bool(facts),
        ):
            self.process.owned[self.run_id] = owner
            self.call.claim = lambda t: self.run_id in t.runs and t.runs[self.run_id].owner == owner

    async def put(self):
        entries = [
            self._entry(self.random.choice(["note", "note", "once"]))
            for _ in range(self.random.choice([1, 1, 3]))
        ]
        self.call.seqs = [row["seq"] for row in await self.process.events.put_batch(entries)]
        self.call.wrote = len(entries)

    async def put_once(self):
        await self._put_if_absent(self._entry("once"))

    async def put_receipt(self):
        await self._put_if_absent(self._entry("run.delivery", satisfied=self.random.random() < 0.7))

    async def _put_if_absent(self, entry):
        row, created = await self.process.events.put_if_absent(**entry)
        self.call.wrote = int(created)

        def is_first(thread):
            wanted = (self.run_id, entry["event_type"])
            return [s for s, e in thread.journal.items() if (e.run_id, e.event_type) == wanted][:1] == [
                row["seq"]
            ]

        self.call.claim = is_first

    async def save_checkpoint(self):
        number = self.call.number
        values, versions = {"state": views.state_for(number)}, {"state": number}
        checkpoint = {"v": 4, "id": f"{number:04}", "channel_values": values, "channel_versions": versions}
        parent = self._config(checkpoint_id=self.world.checkpoint_ids.get(self.thread_id))
        self.world.checkpoint_ids[self.thread_id] = checkpoint["id"]
        await self.process.checkpointer.aput(parent, checkpoint, {}, versions)
        self.call.wrote = 1

    async def save_writes(self):
        config = self._config(checkpoint_id=self.world.checkpoint_ids.get(self.thread_id, "0000"))
        writes = [("state", views.state_for(self.call.number))]
        await self.process.checkpointer.aput_writes(config, writes, str(self.call.number))
        self.call.wrote = 1

    async def delete_run(self):
        await self.process.runs.delete(self.run_id)
        self.call.claim = lambda thread: self.run_id not in thread.runs

    async def delete_journal(self):
        await self.process.events.delete_by_run(self.thread_id, self.run_id)
        self.call.claim = lambda thread: all(e.run_id != self.run_id for e in thread.journal.values())

    async def delete_checkpoints(self):
        try:
            await self.process.checkpointer.adelete_thread(self.thread_id)
        except errors.OwnershipLost:
            return  # Of whichever run the process last had on the thread.
        self.call.claim = lambda thread: not thread.saved

    async def erase(self):
        erased = ThreadErased(
            erased_by="simulation", reason=str(self.call.number), record_count=0, byte_count=0
        )
        command = Command(self.thread_id, lambda thread, now: [erased], lambda thread, facts: facts[0].seq)
        self.call.seqs = [await self.process.engine.committer.run(command)]
        self.call.wrote = 1
        self.world.compact(self.thread_id, self.call.seqs[0])

    async def read(self):
        read, expected = self.random.choice(views.VIEWS)
        found = await read(self.process, self.thread_id)
        self.call.claim = lambda thread: expected(thread) == found

    async def follow(self):
        cursor = self.process.cursors.get(self.thread_id, 0)
        found = await views.read_journal(self.process, self.thread_id, cursor)
        self.process.cursors[self.thread_id] = found[-1][0] if found else cursor
        self.call.claim = lambda thread: views.journal_of(thread, cursor) == found


WEIGHTS = {
    "admit": 5,
    "renew": 2,
    "finish": 4,
    "record_usage": 1,
    "cancel": 1,
    "fail_orphan": 1,
    "take_over": 3,
    "put": 6,
    "put_once": 1,
    "put_receipt": 2,
    "save_checkpoint": 3,
    "save_writes": 1,
    "delete_run": 0.5,
    "delete_journal": 0.7,
    "delete_checkpoints": 0.5,
    "erase": 0.7,
    "read": 3,
    "follow": 2,
}
FENCED = {
    "renew",
    "finish",
    "record_usage",
    "put",
    "put_once",
    "put_receipt",
    "save_checkpoint",
    "save_writes",
}
"""The calls that write as a run's owner."""
