"""Looking at unfinished runs and settling effects in doubt. None of it needs a graph."""

import getpass
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from threadlog.producers.command import Command, no_answer
from threadlog.producers.engine import Engine
from threadlog.producers.rules import effects, recovery
from threadlog.projections.state import Thread
from threadlog.schemas.effects import EffectIntended, EffectSettled
from threadlog.schemas.errors import NotFound
from threadlog.schemas.runs import Serialized
from threadlog.schemas.values import iso_time, load_json


@dataclass(frozen=True)
class Orphan:
    """An unfinished run that no worker holds: the facts that exist, and what recovery would do."""

    run_id: str
    thread_id: str
    graph: str | None
    status: str
    last_owner: str | None
    lease_expired_at: str | None
    takeovers: int
    checkpoint_id: str | None
    is_finalizing: bool
    has_receipt: bool
    cancel_action: str | None
    unresolved_effects: list[str]
    action: str
    explanation: str


async def find_orphans(engine: Engine, grace_seconds: float, max_attempts: int) -> list[Orphan]:
    def describe(run_id: str, thread: Thread) -> Orphan | None:
        if run_id not in thread.runs or not recovery.is_orphan(
            thread.runs[run_id], engine.clock(), grace_seconds
        ):
            return None
        evidence = recovery.evidence_of(thread, run_id)
        run, action = evidence.run, recovery.action_after_takeover(evidence, max_attempts)
        return Orphan(
            run_id,
            thread.thread_id,
            run.assistant_id,
            run.status,
            run.owner_worker_id,
            iso_time(run.lease_expires_at),
            run.takeovers,
            evidence.checkpoint_id,
            run.finalizing_seq is not None,
            evidence.has_receipt,
            run.cancel_action,
            [effect.key for effect in evidence.blocking_effects],
            action,
            recovery.EXPLANATIONS[action],
        )

    active, now = await engine.reads.active_runs(engine.reads.followed), engine.clock()
    described = [
        await engine.reads.thread(thread_id, partial(describe, run.run_id), "checkpoints")
        for thread_id, run in active
        if recovery.is_orphan(run, now, grace_seconds)
    ]
    return [orphan for orphan in described if orphan is not None]


class Effects:
    """`log.effects`: the outside actions of runs, for the person who has to settle those in doubt."""

    def __init__(self, engine: Engine, pack: Callable[[Any], Serialized]) -> None:
        self._engine = engine
        self._pack = pack

    async def list(self, *, run_id: str | None = None, unresolved: bool = False) -> list[dict[str, Any]]:
        """Oldest first. With `unresolved`, only those that have an intent and no result."""
        query = """FROM effects WHERE ($1::VARCHAR IS NULL OR run_id = $1) AND (NOT $2 OR state = 'intended')
            ORDER BY intended_at, seq"""
        reads = self._engine.reads
        rows = await reads.call(lambda: self._engine.queries.rows(query, [run_id, unresolved]))
        for row in rows:
            [fact] = await reads.facts(row["thread_id"], [row["seq"]])
            assert isinstance(fact.event, EffectIntended)
            row["arguments"] = load_json(fact.event.arguments)
        return rows

    async def resolve(self, key: str, *, happened: bool, result: Any = None, by: str | None = None) -> None:
        """Say what became of an action. Its run then goes on with `result`, or acts again if it had not."""
        query = "SELECT thread_id, run_id FROM effects WHERE key = ?"
        found = await self._engine.reads.call(lambda: self._engine.queries.rows(query, [key]))
        if not found:
            raise NotFound(f"there is no effect {key}")
        settled = EffectSettled(
            run_id=found[0]["run_id"],
            key=key,
            outcome="done" if happened else "not_done",
            result=self._pack(result) if happened and result is not None else None,
            resolved_by=by or getpass.getuser(),
        )
        await self._engine.committer.run(
            Command(found[0]["thread_id"], lambda thread, now: effects.resolve(thread, settled), no_answer)
        )
