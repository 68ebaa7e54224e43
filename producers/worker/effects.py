"""`@effect`: an outside action is recorded before and after, so that a resume never repeats it."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, cast, overload

from pydantic import BaseModel

from threadlog.producers.command import Command, no_answer
from threadlog.producers.rules import effects as rules
from threadlog.producers.rules.fencing import require_executing
from threadlog.producers.worker.context import RunScope, current_scope, current_step
from threadlog.projections.state import Effect, Thread
from threadlog.projections.waiting import blocking, is_blocking
from threadlog.schemas.base import Event, Fact, size_of
from threadlog.schemas.effects import EffectIntended, EffectOutcome, EffectSettled
from threadlog.schemas.errors import (
    EffectFailed,
    EffectUnresolved,
    InvalidInput,
    OwnershipLost,
    ThreadlogError,
)
from threadlog.schemas.redaction import redacted
from threadlog.schemas.values import dump_json

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

COMPENSATIONS: dict[str, Callable[..., Any]] = {}
"""By effect name, filled as modules are imported, so that another process can roll a run back."""

_acting_key: ContextVar[str | None] = ContextVar("threadlog_effect_key", default=None)


def effect_key() -> str:
    """Inside an effect: a key that is the same on every attempt, to give the outside service."""
    key = _acting_key.get()
    if key is None:
        raise InvalidInput("effect_key() works only inside a function marked with @threadlog.effect")
    return key


@dataclass(frozen=True)
class _Action:
    name: str
    function: Callable[..., Any]
    safe_to_retry: bool
    compensate: Callable[..., Any] | None


@overload
def effect(function: F, /) -> F: ...
@overload
def effect(
    *, name: str | None = None, safe_to_retry: bool = False, compensate: Callable[..., Any] | None = None
) -> Callable[[F], F]: ...
def effect(
    function: F | None = None,
    /,
    *,
    name: str | None = None,
    safe_to_retry: bool = False,
    compensate: Callable[..., Any] | None = None,
) -> F | Callable[[F], F]:
    """Mark a function, sync or async, as an action on the outside world.

    When its step runs again, a recorded result is returned without acting. If the worker died in
    mid-action, the run waits for a person unless the action is `safe_to_retry`. A rollback calls
    `compensate(result, *args, **kwargs)`.
    """

    def decorate(function: F) -> F:
        action = _Action(name or _name_of(function), function, safe_to_retry, compensate)
        if compensate is not None:
            COMPENSATIONS[action.name] = compensate

        @functools.wraps(function)
        async def run_async(*args: Any, **kwargs: Any) -> Any:
            return await _perform(action, args, kwargs)

        @functools.wraps(function)
        def run_sync(*args: Any, **kwargs: Any) -> Any:
            return blocking(_perform(action, args, kwargs))

        return cast(F, run_async if inspect.iscoroutinefunction(function) else run_sync)

    return decorate if function is None else decorate(function)


def _name_of(function: Callable[..., Any]) -> str:
    """The same whether the module was imported or run as a script."""
    module = function.__module__
    if module == "__main__":
        main = sys.modules[module]
        module = main.__spec__.name if main.__spec__ else Path(getattr(main, "__file__", module)).stem
    return f"{module}.{function.__qualname__}"


async def _perform(action: _Action, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    scope, step = current_scope(), current_step()
    arguments = dump_json(
        redacted(_plain(inspect.signature(action.function).bind(*args, **kwargs).arguments))
    )
    ledger = await _ledger(scope, step, action.name)
    with scope.lock:
        key = ledger.match(action.name, arguments)
        if key is None:
            key = rules.effect_key(scope.fence.thread_id, step, action.name, ledger.used_keys)
            ledger.used_keys += 1
    if action.compensate is not None:
        scope.compensations[action.name] = action.compensate
    intent = EffectIntended(
        run_id=scope.run.run_id,
        key=key,
        name=action.name,
        arguments=arguments,
        call=scope.serializer.pack(f"the arguments of {action.name}", [args, kwargs])
        if action.compensate
        else None,
        safe_to_retry=action.safe_to_retry,
        compensable=action.compensate is not None,
    )
    try:
        return await act_once(scope, intent, lambda: action.function(*args, **kwargs))
    except Exception:
        ledger.failed[arguments] = key
        raise


async def _ledger(scope: RunScope, step: str, name: str) -> rules.Ledger:
    if ledger := scope.ledgers.get(step, {}).get(name):
        return ledger

    def earlier_calls(thread: Thread) -> tuple[int, list[int]]:
        keys = rules.keys_of_step(thread, step, name)
        return len(keys), [thread.effects[key].intent_seq for key in keys if not rules.is_undone(thread, key)]

    reads, thread_id = scope.engine.reads, scope.fence.thread_id
    used_keys, seqs = await reads.thread(thread_id, earlier_calls)
    intents = [fact.event for fact in await reads.facts(thread_id, seqs)]
    unmatched = {intent.key: intent.arguments for intent in intents if isinstance(intent, EffectIntended)}
    return scope.ledgers.setdefault(step, {}).setdefault(name, rules.Ledger(unmatched, used_keys))


async def act_once(scope: RunScope, intent: EffectIntended, act: Callable[[], Any]) -> Any:
    """Record the intent, act, and record how it ended; or answer from the record."""
    with _in_flight(scope):
        if intent.undoes is None and scope.lease.stop_reason is not None:
            scope.halt(stopping := OwnershipLost(f"run {intent.run_id} is stopping, and begins no action"))
            raise stopping
        recorded = await _intend(scope, intent)
        if recorded is not None:
            return await _replay(scope, recorded)
        token = _acting_key.set(intent.key)
        try:
            result = _outside_blocking_mode(act)
            if inspect.isawaitable(result):
                result = await result
        except Exception as error:
            await _settle(scope, intent, "failed", error=f"{type(error).__name__}: {error}")
            raise
        finally:
            _acting_key.reset(token)
        try:
            packed = scope.serializer.pack(f"the result of {intent.name}", result)
        except InvalidInput as error:
            await _settle(scope, intent, "done", error=str(error))
            raise
        await _settle(scope, intent, "done", result=packed)
        return result


def _outside_blocking_mode(act: Callable[[], Any]) -> Any:
    token = is_blocking.set(False)
    try:
        return act()
    finally:
        is_blocking.reset(token)


@contextmanager
def _in_flight(scope: RunScope) -> Iterator[None]:
    with scope.lock:
        scope.effects_in_flight += 1
    try:
        yield
    finally:
        with scope.lock:
            scope.effects_in_flight -= 1


async def _intend(scope: RunScope, intent: EffectIntended) -> Effect | None:
    """None once the intent is in the log; or the record that answers for the action."""
    fence = scope.fence

    def decide(thread: Thread, now: int) -> list[Event]:
        if intent.undoes is None:
            require_executing(thread, fence)
        known = thread.effects.get(intent.key)
        if known is None:
            return [intent]
        # A failure that the program has not seen, because its worker died, is shown to it once.
        is_unseen_failure = (
            (known.state, known.run_id) == ("failed", fence.run_id)
            and known.intent_seq < fence.epoch
            and known.key not in scope.replayed_failures
        )
        return [] if known.state == "done" or rules.is_in_doubt(known) or is_unseen_failure else [intent]

    return await _commit(
        scope, intent, decide, lambda thread, facts: None if facts else thread.effects[intent.key]
    )


async def _replay(scope: RunScope, recorded: Effect) -> Any:
    if recorded.settled_seq is None:
        scope.lease.stop("hold")
        scope.halt(
            doubt := EffectUnresolved(f"{recorded.name} was begun as {recorded.key} and has no result")
        )
        raise doubt
    [fact] = await scope.engine.reads.facts(scope.fence.thread_id, [recorded.settled_seq])
    settled = fact.event
    assert isinstance(settled, EffectSettled)
    if settled.error is not None:
        scope.replayed_failures.add(recorded.key)
        raise EffectFailed(settled.error)
    return scope.serializer.unpack(settled.result) if settled.result else None


async def _settle(scope: RunScope, intent: EffectIntended, outcome: EffectOutcome, **fields: Any) -> None:
    settled = EffectSettled(run_id=intent.run_id, key=intent.key, outcome=outcome, **fields)
    await _commit(scope, settled, lambda thread, now: [settled], no_answer)


async def _commit(
    scope: RunScope,
    event: Event,
    decide: Callable[[Thread, int], list[Event]],
    answer: Callable[[Thread, Sequence[Fact]], T],
) -> T:
    try:
        return await scope.engine.committer.run(
            Command(scope.fence.thread_id, decide, answer, (scope.fence,), size=size_of([event]))
        )
    except ThreadlogError as error:
        scope.halt(error)  # Or a tool node would tell the model that the action itself had failed.
        raise


def _plain(value: Any) -> Any:
    """Arguments as data. An object such as a client or a runtime shows as its type, which is stable."""
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    is_data = value is None or isinstance(value, str | int | float | BaseModel)
    return value if is_data or type(value).__module__ in _VALUE_MODULES else f"<{type(value).__name__}>"


_VALUE_MODULES = ("datetime", "decimal", "pathlib", "uuid")
