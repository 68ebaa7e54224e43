"""What an admission needs beyond its own thread: a free run id, and the idempotency key's claim."""

import random
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from threadlog.producers.command import Command, no_answer
from threadlog.producers.engine import Engine
from threadlog.producers.rules import admission
from threadlog.producers.rules.admission import Claim, ClaimLost
from threadlog.projections.state import Thread
from threadlog.projections.waiting import pause
from threadlog.schemas.base import Event, Fact, check_thread_id, size_of
from threadlog.schemas.errors import RunExists, WriteContended
from threadlog.schemas.runs import RunFields

T = TypeVar("T")
Decide = Callable[[Thread, Claim | None, int], Sequence[Event]]

_MAX_ATTEMPTS = 50
_CLAIM_PATIENCE_MICROS = 500_000


async def admit(
    engine: Engine,
    thread_id: str,
    fields: RunFields,
    decide: Decide,
    answer: Callable[[Thread, Sequence[Fact]], T],
    others: Sequence[Event] = (),
) -> T:
    """`others` are any further events that `decide` holds."""
    check_thread_id(thread_id)
    await _refuse_id_in_use(engine, thread_id, fields.run_id)
    fences = engine.ownership.fences(thread_id, fields.run_id)
    key, size = fields.idempotency_key, size_of([fields, *others])

    async def attempt(claim: Claim | None) -> T:
        return await engine.change_runs(
            thread_id, lambda t, now: decide(t, claim, now), answer, fences, size=size
        )

    if key is None:
        return await attempt(None)
    claim = None
    for _ in range(_MAX_ATTEMPTS):
        claim = await _claim(engine, key, thread_id, replacing=claim)
        if claim.thread_id != thread_id:
            await _free(engine, key, claim)
            continue
        try:
            return await attempt(claim)
        except ClaimLost:
            await pause(random.uniform(0, 0.02))
    raise WriteContended("other threads kept claiming the same idempotency key")


async def _refuse_id_in_use(engine: Engine, thread_id: str, run_id: str) -> None:
    """By what this process has read. Run ids are random, so the other partitions are not waited for."""
    if engine.reads.may_know_run(run_id):
        holder = await engine.reads.thread_of_run_in(engine.reads.followed, run_id)
        if holder not in (None, thread_id):
            raise RunExists(f"run {run_id} already exists on another thread")


async def _claim(engine: Engine, key: str, thread_id: str, replacing: Claim | None) -> Claim:
    """Claim the key unless its claim is another than `replacing`, and return the one that stands."""
    claim = await engine.committer.run(
        Command(
            admission.thread_of_key(key),
            lambda key_thread, now: admission.claim_key(key_thread, thread_id, replacing),
            lambda key_thread, facts: admission.claim_on(key_thread),
        )
    )
    assert claim is not None
    return claim


async def _free(engine: Engine, key: str, claim: Claim) -> None:
    """Raise if the claiming thread has used the key; otherwise see that it never will under this claim."""
    for _ in range(_MAX_ATTEMPTS):
        await engine.reads.thread(claim.thread_id, partial(admission.refuse_used_key, key=key))
        # A young claim's admission is probably on its way, and taking the key from it helps nobody.
        if engine.clock() - claim.at > _CLAIM_PATIENCE_MICROS:
            break
        await pause(0.01)
    await engine.committer.run(
        Command(claim.thread_id, lambda thread, now: admission.release_key(thread, key, claim), no_answer)
    )
