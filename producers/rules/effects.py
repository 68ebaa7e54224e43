"""Outside actions: which are in doubt, which a repeated call stands for, and which a rollback undoes."""

import hashlib
from dataclasses import dataclass, field

from threadlog.projections.state import Effect, Run, Thread
from threadlog.schemas.base import Event
from threadlog.schemas.effects import EffectSettled
from threadlog.schemas.errors import EffectUnresolved, NotFound, Refusal


def effect_key(thread_id: str, step: str, name: str, number: int) -> str:
    """The same each time that a step of the graph runs, in whichever process or run."""
    return hashlib.sha256(f"{thread_id}\x00{step}\x00{name}\x00{number}".encode()).hexdigest()[:32]


def undo_key(key: str) -> str:
    return f"{key}-undo"


def is_in_doubt(effect: Effect) -> bool:
    return effect.state == "intended" and not effect.safe_to_retry


def is_undone(thread: Thread, key: str) -> bool:
    undo = thread.effects.get(undo_key(key))
    return undo is not None and undo.state == "done"


def blocking_effects(thread: Thread, run: Run) -> list[Effect]:
    """Those that a person has to resolve before the run can go on, or be rolled back."""
    if run.cancel_action == "interrupt" or (run.finalizing_seq is not None and run.cancel_action is None):
        return []
    own = [effect for effect in thread.effects.values() if effect.run_id == run.run_id]
    if run.cancel_action == "rollback":
        # Even one that is safe to retry: whether to undo it depends on whether it happened.
        return [e for e in own if (e.state == "intended" and e.compensable) or (is_in_doubt(e) and e.undoes)]
    # A run is held too when it meets an action that an earlier run on the thread left in doubt.
    suspects = thread.effects.values() if run.released == "effect_unresolved" else own
    return [effect for effect in suspects if is_in_doubt(effect)]


def to_undo(thread: Thread, run_id: str) -> list[Effect]:
    """The run's completed actions that have not been undone, last first."""
    done = (e for e in thread.effects.values() if e.run_id == run_id and e.state == "done" and not e.undoes)
    standing = (effect for effect in done if not is_undone(thread, effect.key))
    return sorted(standing, key=lambda effect: effect.intent_seq, reverse=True)


def resolve(thread: Thread, settled: EffectSettled) -> list[Event]:
    effect = thread.effects.get(settled.key)
    if effect is None:
        raise NotFound(f"there is no effect {settled.key}")
    if effect.state != "intended":
        raise Refusal(f"effect {effect.key} is not in doubt: it is recorded as {effect.state}")
    run = thread.runs.get(effect.run_id)
    if run is not None and run.is_active and not run.released and run.epoch < effect.intent_seq:
        raise Refusal(f"run {run.run_id} may still be carrying out effect {effect.key}; recover it first")
    return [settled]


def keys_of_step(thread: Thread, step: str, name: str) -> list[str]:
    """The keys that calls to one action in one step have used so far, in order."""
    keys: list[str] = []
    while (key := effect_key(thread.thread_id, step, name, len(keys))) in thread.effects:
        keys.append(key)
    return keys


@dataclass
class Ledger:
    """Matches the calls of a step that runs again with the calls that it made before.

    A call is the earlier one with the same arguments, wherever that came in the order. Failing that it is
    the earliest one left, since an argument such as the time may differ from one attempt to the next.
    """

    unmatched: dict[str, str]
    """The arguments of each earlier call, by key."""
    used_keys: int
    displaced: set[str] = field(default_factory=set)
    failed: dict[str, str] = field(default_factory=dict)
    """The key of each call that failed in this attempt, by its arguments. A retry uses it again."""

    def match(self, name: str, arguments: str) -> str | None:
        """The earlier call's key, or None for a new call."""
        if retried := self.failed.pop(arguments, None):
            return retried
        key = next((key for key, earlier in self.unmatched.items() if earlier == arguments), None)
        if key is None and arguments in self.displaced:
            raise EffectUnresolved(
                f"calls to {name} came in another order than before, and cannot be matched"
            )
        if key is None and self.unmatched:
            key = next(iter(self.unmatched))
            self.displaced.add(self.unmatched[key])
        self.unmatched.pop(key or "", None)
        return key
