"""The list of all event types. Each has one or more versions in `avro/`."""

from threadlog.schemas import checkpoints, control, effects, journal, runs
from threadlog.schemas.base import Event

EVENT_TYPES: tuple[type[Event], ...] = (
    runs.RunAdmitted,
    runs.RunRevised,
    runs.RunPlanned,
    runs.OutputsSnapshotted,
    runs.RunStatusChanged,
    runs.RunFinalizing,
    runs.CancelRequested,
    runs.UsageRecorded,
    runs.ModelNamed,
    runs.RunImported,
    runs.RunDeleted,
    runs.LeaseRenewed,
    runs.LeaseReleased,
    runs.RunTakenOver,
    journal.JournalEntry,
    journal.DeliveryRecorded,
    journal.JournalDeleted,
    checkpoints.CheckpointSaved,
    checkpoints.WritesSaved,
    checkpoints.CheckpointsDeleted,
    effects.EffectIntended,
    effects.EffectSettled,
    control.Barrier,
    control.Fragment,
    control.KeyClaimed,
    control.KeyReleased,
    control.ChangesSequenced,
    control.ThreadErased,
)
