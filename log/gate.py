"""The rule of which records count. Every reader applies it alike, so it can never change.

Kafka has no conditional append. A writer therefore stamps each group of records with its `basis`,
the seq up to which it had read, and the group is void if something that it should have known
about came between that and its last record.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from threadlog.schemas.base import Stamp

Void = tuple[int, str]
"""A seq that does not count, and why."""


@dataclass(slots=True)
class Gate:
    """What the rule remembers of one thread."""

    counted_seq: int = 0
    decided_seq: int = 0
    erased_seq: int = 0
    writers: dict[int, int] = field(default_factory=dict)
    """Each writer's last counted seq since the last decision."""
    open_groups: dict[str, list[int]] = field(default_factory=dict)

    def offer(self, seq: int, stamp: Stamp, voids: list[Void]) -> Sequence[int]:
        """Judge the thread's next record. Return the seqs that now count; add the void ones to `voids`."""
        members = (seq,) if stamp.group_size == 1 else self._gather(seq, stamp, voids)
        if not members:
            return ()
        if reason := self.objection(stamp):
            voids += [(member, reason) for member in members]
            return ()
        if self.open_groups:
            # Were they to count later, their first events would appear behind this one.
            voids += [(member, "interleaved") for group in self.open_groups.values() for member in group]
            self.open_groups.clear()
        self.counted_seq = seq
        if stamp.role == "data":
            self.writers[stamp.writer] = seq
        else:
            self.decided_seq = seq
            self.writers.clear()
            if stamp.role == "erasure":
                self.erased_seq = seq
        return members

    def _gather(self, seq: int, stamp: Stamp, voids: list[Void]) -> Sequence[int]:
        """The group's seqs once its last record is here."""
        name = f"{stamp.writer}:{stamp.number}"
        members = self.open_groups.get(name, [])
        if stamp.position != len(members):
            voids.append((seq, "incomplete"))
            return ()
        members.append(seq)
        if len(members) < stamp.group_size:
            self.open_groups[name] = members
            return ()
        self.open_groups.pop(name, None)
        return members

    def objection(self, stamp: Stamp) -> str | None:
        """Why a group with this stamp would be void now. Once there is a reason, there always will be."""
        if stamp.role == "erasure":
            # Compaction removes the thread's other records bit by bit, so they cannot bear on this one.
            return "stale" if self.erased_seq > stamp.basis else None
        if (self.counted_seq if stamp.role == "exclusive" else self.decided_seq) > stamp.basis:
            return "stale"
        # A writer reads its own record before it writes to the thread again, so this is a late copy.
        return "repeated" if self.writers.get(stamp.writer, 0) > stamp.basis else None
