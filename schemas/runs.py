"""Events of a run's lifecycle."""

from typing import Literal

from threadlog.schemas.base import Count, Event, Id, JsonObject, JsonText, Label, Part, Stamp, Text, Time
from threadlog.schemas.values import load_json

Status = Literal["pending", "running", "success", "error", "timeout", "interrupted"]
CancelAction = Literal["interrupt", "rollback"]
ReleaseReason = Literal["shutdown", "effect_unresolved"]

ACTIVE: tuple[Status, ...] = ("pending", "running")


class RunEvent(Event):
    run_id: Id


class RunFields(RunEvent):
    status: Status = "pending"
    operation_kind: Id = "run"
    multitask_strategy: Id = "reject"
    assistant_id: Label | None = None
    user_id: Label | None = None
    model_name: Text | None = None
    metadata: JsonObject = "{}"
    kwargs: JsonObject = "{}"
    error: Text | None = None
    stop_reason: Text | None = None
    follow_up_to_run_id: Label | None = None
    owner_worker_id: Label | None = None
    lease_expires_at: Time | None = None
    idempotency_key: Label | None = None
    created_at: Time | None = None
    receipt_waived: bool = False


class RunAdmitted(RunFields):
    """A run came into being. Its owner's epoch is this event's seq."""

    kind = "run.admitted"


class RunRevised(RunFields):
    """An existing run's fields were replaced. Its creation time, usage and cancel request stay."""

    kind = "run.revised"


class Serialized(Part):
    """A value as the checkpointer's serializer wrote it. Opaque to everything else."""

    type: str
    data: bytes


class RunPlanned(RunEvent):
    """All that another worker needs to carry the run on."""

    kind = "run.planned"

    input: Serialized
    config: JsonObject = "{}"
    output_dir: Text | None = None
    deadline: Time | None = None


class OutputFile(Part):
    """A file in a run's output folder, by its path inside that folder."""

    path: Text
    size: Count | None = None
    sha256: str | None = None


class OutputsSnapshotted(RunEvent):
    """What the output folder held before the run started."""

    kind = "run.snapshotted"

    files: list[OutputFile]


class RunStatusChanged(RunEvent):
    """A run started or ended. A null error or stop reason keeps the stored one."""

    kind = "run.status"

    status: Status
    error: Text | None = None
    stop_reason: Text | None = None
    receipt_waived: bool = False


class RunFinalizing(RunEvent):
    """The graph is done and the outcome chosen. From here the run takes no checkpoint and no cancel."""

    kind = "run.finalizing"

    outcome: Status
    error: Text | None = None
    stop_reason: Text | None = None


class CancelRequested(RunEvent):
    """Someone asked the run's owner to stop it."""

    kind = "run.cancel_requested"

    action: CancelAction


class UsageRecorded(RunEvent):
    """A run's totals so far. A null field keeps the stored value."""

    kind = "run.usage"
    role = "data"

    total_input_tokens: Count | None = None
    total_output_tokens: Count | None = None
    total_tokens: Count | None = None
    llm_call_count: Count | None = None
    lead_agent_tokens: Count | None = None
    subagent_tokens: Count | None = None
    middleware_tokens: Count | None = None
    message_count: Count | None = None
    token_usage_by_model: JsonText | None = None
    first_human_message: Text | None = None
    last_ai_message: Text | None = None

    def is_sound(self, stamp: Stamp) -> bool:
        if self.token_usage_by_model is None:
            return True
        try:
            return is_usage_by_model(load_json(self.token_usage_by_model))
        except ValueError:
            return False


def is_usage_by_model(value: object) -> bool:
    return isinstance(value, dict) and all(
        isinstance(counts, dict) and isinstance(counts.get("total_tokens", 0), int)
        for counts in value.values()
    )


class ModelNamed(RunEvent):
    """The model that a run uses became known."""

    kind = "run.model"

    model_name: Text | None


class RunImported(RunEvent):
    """The run came from another store, where these were its times and its cancel request."""

    kind = "run.imported"

    source: Text
    updated_at: Time
    cancel_action: CancelAction | None = None
    cancel_requested_at: Time | None = None


class RunDeleted(RunEvent):
    """A run was hidden from every view. Its history stays in the log."""

    kind = "run.deleted"


class LeaseRenewed(RunEvent):
    """The owner moved its lease's deadline."""

    kind = "lease.renewed"

    lease_expires_at: Time


class LeaseReleased(RunEvent):
    """The owner let go of an unfinished run, and may write no more for it."""

    kind = "lease.released"

    reason: ReleaseReason


class RunTakenOver(RunEvent):
    """A run changed hands. The new epoch is this event's seq; the old owner's writes no longer count."""

    kind = "lease.taken_over"

    owner_worker_id: Label | None
    lease_expires_at: Time | None
