"""Events around a tool's outside action."""

from typing import Literal

from threadlog.schemas.base import Id, JsonObject, Text
from threadlog.schemas.runs import RunEvent, Serialized

EffectOutcome = Literal["done", "failed", "not_done"]


class EffectIntended(RunEvent):
    """An outside action is about to happen. `undoes` names the effect that it compensates."""

    kind = "effect.intended"

    key: Id
    name: Id
    arguments: JsonObject
    call: Serialized | None = None
    safe_to_retry: bool = False
    compensable: bool = False
    undoes: Id | None = None


class EffectSettled(RunEvent):
    """How an outside action ended, as its worker saw it or as the person in `resolved_by` found it."""

    kind = "effect.settled"

    key: Id
    outcome: EffectOutcome
    result: Serialized | None = None
    error: Text | None = None
    resolved_by: Text | None = None
