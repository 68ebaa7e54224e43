"""Events of a thread's journal: messages, traces and delivery receipts."""

from typing import ClassVar

from threadlog.schemas.base import Count, Event, Id, JsonObject, JsonText, Label, Role, Text, Time
from threadlog.schemas.runs import OutputFile, Status

RECEIPT_EVENT_TYPE = "run.delivery"


class JournalEntry(Event):
    """A message, model call, tool call or other note of a run. A null `created_at` is the stamp's time."""

    kind = "journal.entry"
    role: ClassVar[Role] = "data"

    run_id: Id
    event_type: Id
    category: Id
    user_id: Label | None = None
    message_key: Label | None = None
    content: JsonText
    metadata: JsonObject = "{}"
    created_at: Time | None = None


class DeliveryRecorded(JournalEntry):
    """A run's receipt: what it produced, what it presented and how it means to end. The first one stands."""

    kind = "delivery.recorded"
    role = "decision"

    satisfied: bool
    produced: list[OutputFile]
    presented: list[Text]
    outcome: Status | None = None
    error: Text | None = None


class JournalDeleted(Event):
    """Journal entries were hidden from every view. They stay in the log."""

    kind = "journal.deleted"
    role = "exclusive"

    run_id: Id | None = None
    seqs: list[Count]
