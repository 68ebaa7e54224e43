"""Logs that can only be read, so that the ordinary projector can replay part of another log."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from threadlog.log.interface import Log, Outgoing
from threadlog.log.slots import Slot
from threadlog.schemas.errors import LogDamaged, Refusal

_SEQS_AROUND_DAMAGE = 256


class FixedLog:
    """Implements `Log` over another log's records up to fixed ends, with a slot of its own."""

    is_local = False

    def __init__(self, source: Log, ends: Sequence[int], slot_path: Path) -> None:
        self.source, self._ends = source, ends
        self.address, self.identity = source.address, source.identity
        self.timeout_seconds = source.timeout_seconds
        self.slot = Slot(slot_path)

    def sync(self, partitions: Collection[int]) -> None:
        pass

    def ends(self) -> Sequence[int]:
        return self._ends

    def read(self, partition: int, after: int, through: int) -> list[tuple[int, bytes]]:
        return self.source.read(partition, after, through)

    def get(self, partition: int, seqs: Sequence[int]) -> dict[int, bytes]:
        return self.source.get(partition, seqs)

    def refetch(self) -> None:
        pass

    def catalog(self) -> Mapping[str, str]:
        return self.source.catalog()

    def refuse_write(self) -> NoReturn:
        raise Refusal("this view of the log is read-only")

    def append(self, records: Sequence[Outgoing]) -> list[int]:
        self.refuse_write()

    def describe(self, entries: Mapping[str, str]) -> None:
        self.refuse_write()

    def close(self) -> None:
        self.slot.release()


class SalvagedLog(FixedLog):
    """Steps over records that fail their checksum, so that one cannot stop the check of the others."""

    def __init__(self, source: Log, ends: Sequence[int], slot_path: Path) -> None:
        super().__init__(source, ends, slot_path)
        self.damaged: set[tuple[int, int]] = set()
        """The partition and seq of each that was met."""

    def read(self, partition: int, after: int, through: int) -> list[tuple[int, bytes]]:
        while after < through:
            try:
                return self.source.read(partition, after, through)
            except LogDamaged:
                seqs = range(after + 1, min(after + _SEQS_AROUND_DAMAGE, through) + 1)
                if records := self.get(partition, seqs):
                    return sorted(records.items())
                after = seqs[-1]
        return []

    def get(self, partition: int, seqs: Sequence[int]) -> dict[int, bytes]:
        try:
            return self.source.get(partition, seqs)
        except LogDamaged:
            if len(seqs) == 1:
                self.damaged.add((partition, seqs[0]))
                return {}
        half = len(seqs) // 2
        return self.get(partition, seqs[:half]) | self.get(partition, seqs[half:])


def batches(log: Log, partition: int, after: int, through: int) -> Iterator[list[tuple[int, bytes]]]:
    while after < through and (records := log.read(partition, after, through)):
        yield records
        after = records[-1][0]
