"""Events of LangGraph checkpoints. State is opaque bytes to all but the checkpointer."""

from typing import Literal

from threadlog.schemas.base import Count, Event, Id, JsonObject, Label, Part, Stamp, Text

DeletionReason = Literal["deleted", "pruned", "rolled_back"]


class StoredValue(Part):
    """Serialized bytes, as pieces of four numbers each: seq, slot, start, length.

    A piece copies from the event at `seq` on the same thread (0 is this event): from its value
    number `slot`, or from its `literals` when `slot` is -1. `depth` bounds the chain of such values.
    """

    channel: Text
    type: str
    pieces: list[int]
    depth: Count


class StateEvent(Event):
    role = "data"

    run_id: Label | None = None
    checkpoint_ns: Label
    checkpoint_id: Id
    values: list[StoredValue]
    literals: bytes
    cipher: str | None = None
    pruned: bool = False


class CheckpointSaved(StateEvent):
    """A checkpoint. Its first value is the checkpoint without channel values; one per channel follows.

    `literals` is one Zstandard frame, encrypted when `cipher` is set.
    """

    kind = "checkpoint.saved"

    parent_checkpoint_id: Id | None = None
    metadata: JsonObject

    def is_sound(self, stamp: Stamp) -> bool:
        return bool(self.values)


class WritesSaved(StateEvent):
    """A task's pending writes, one value for each of `indexes`. Their checkpoint may arrive later."""

    kind = "checkpoint.writes"

    task_id: Label
    task_path: Text
    indexes: list[int]

    def is_sound(self, stamp: Stamp) -> bool:
        return len(self.indexes) == len(self.values)


class CheckpointsDeleted(Event):
    """Checkpoints and writes were hidden. Pruned ones still serve as ancestors of delta channels."""

    kind = "checkpoint.deleted"
    role = "exclusive"

    run_id: Id | None = None
    reason: DeletionReason
    seqs: list[Count]
