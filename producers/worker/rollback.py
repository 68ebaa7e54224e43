"""Undoing a run's outside actions, last first."""

import asyncio
import inspect
from collections.abc import Callable
from typing import Any

from threadlog.producers.rules import effects as rules
from threadlog.producers.worker.context import RunScope
from threadlog.producers.worker.effects import COMPENSATIONS, act_once
from threadlog.projections.state import Effect
from threadlog.schemas.effects import EffectIntended, EffectSettled
from threadlog.schemas.errors import EffectFailed, ThreadlogError


async def compensate(scope: RunScope) -> list[str]:
    """A compensation is an effect too, so none is repeated. Returns a note on each action left standing."""
    thread_id, run_id = scope.fence.thread_id, scope.run.run_id
    standing = []
    for done in await scope.engine.reads.thread(thread_id, lambda thread: rules.to_undo(thread, run_id)):
        undo = scope.compensations.get(done.name) or COMPENSATIONS.get(done.name)
        if undo is None or not done.compensable:
            standing.append(
                f"{done.name} ({'not known to this worker' if done.compensable else 'no compensation'})"
            )
            continue
        try:
            await _undo(scope, done, undo)
        except Exception as error:
            if isinstance(error, ThreadlogError) and not isinstance(error, EffectFailed):
                raise
            standing.append(f"{done.name} (its compensation failed: {error})")
    return standing


async def _undo(scope: RunScope, done: Effect, undo: Callable[..., Any]) -> None:
    facts = await scope.engine.reads.facts(scope.fence.thread_id, [done.intent_seq, done.settled_seq or 0])
    intent, settled = (fact.event for fact in facts)
    assert isinstance(intent, EffectIntended) and intent.call and isinstance(settled, EffectSettled)
    args, kwargs = scope.serializer.unpack(intent.call)
    result = scope.serializer.unpack(settled.result) if settled.result else None

    async def act() -> None:
        outcome = await asyncio.to_thread(undo, result, *args, **kwargs)
        if inspect.isawaitable(outcome):
            await outcome

    undoing = EffectIntended(
        run_id=done.run_id,
        key=rules.undo_key(done.key),
        name=done.name,
        arguments=intent.arguments,
        safe_to_retry=done.safe_to_retry,
        undoes=done.key,
    )
    await act_once(scope, undoing, act)
