"""Events by which the log keeps its own order."""

from threadlog.schemas.base import Count, Event, Id, Part, Stamp, Text


class Barrier(Event):
    """A decision that changes nothing. Once it counts, every write sent before it has landed or is void."""

    kind = "log.barrier"


class Fragment(Event):
    """One part of a record that is too large to append whole. The event takes its last part's seq."""

    kind = "log.fragment"
    role = "data"

    part: Count
    parts: Count
    data: bytes

    def is_sound(self, stamp: Stamp) -> bool:
        first = stamp.position - self.part
        return self.parts > max(self.part, 1) and 0 <= first <= stamp.group_size - self.parts


class KeyClaimed(Event):
    """On an idempotency key's own thread: only `for_thread_id` may admit a run under the key."""

    kind = "key.claimed"

    for_thread_id: Id


class KeyReleased(Event):
    """This thread gave up the claim at `claim_seq` without having used it."""

    kind = "key.released"

    key_digest: str
    claim_seq: Count


class LateChange(Part):
    """A run's change whose time lay behind changes already handed out, and the number it got instead."""

    run_id: Id
    seq: Count
    change_seq: Count


class ChangesSequenced(Event):
    """Run changes up to `positions`, one per partition, now have numbers. Later ones go above `ceiling`."""

    kind = "changes.sequenced"

    positions: list[Count]
    ceiling: Count
    late: list[LateChange]


class ThreadErased(Event):
    """Every earlier record of the thread is to be removed for good. This is the evidence that stays."""

    kind = "thread.erased"
    role = "erasure"

    erased_by: Text
    reason: Text | None = None
    record_count: Count
    byte_count: Count
