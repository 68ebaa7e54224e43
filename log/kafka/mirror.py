"""This machine's copy of a Kafka log, in the embedded log's own format."""

import threading
from collections.abc import Sequence
from pathlib import Path

from threadlog.log.erasing import erased_seqs
from threadlog.log.interface import Erasures
from threadlog.log.record_file import RecordFile
from threadlog.schemas.errors import LogDamaged

MIRROR_FILE = "mirror.sqlite"


class Mirror:
    """Holds each partition from its start with no hole, up to its end. `lock` guards replacing the file."""

    def __init__(self, folder: Path, partitions: int, timeout_seconds: float) -> None:
        self._path, self._partitions, self._timeout_seconds = (
            folder / MIRROR_FILE,
            partitions,
            timeout_seconds,
        )
        self.lock = threading.RLock()
        self._ends: Sequence[int] | None = None
        """Nothing else writes to the file, so it is asked only once."""
        try:
            self.file = self._open()
        except LogDamaged:
            self._start_afresh()

    def _open(self) -> RecordFile:
        return RecordFile(self._path, durable=False, timeout_seconds=self._timeout_seconds)

    def _start_afresh(self) -> None:
        for path in self._path.parent.glob(f"{MIRROR_FILE}*"):
            path.unlink(missing_ok=True)
        self.file = self._open()

    def clear(self) -> None:
        with self.lock:
            self.file.close()
            self._ends = None
            self._start_afresh()

    def ends(self) -> Sequence[int]:
        with self.lock:
            self._ends = self._ends or self.file.ends(self._partitions)
            return self._ends

    def read(self, partition: int, after: int, through: int) -> list[tuple[int, bytes]]:
        with self.lock:
            return self.file.read(partition, after, through)

    def get(self, partition: int, seqs: Sequence[int]) -> dict[int, bytes]:
        with self.lock:
            return self.file.get(partition, seqs)

    def add_adjoining(self, records: Sequence[tuple[int, int, bytes]]) -> dict[int, int]:
        """Of (partition, seq, value) just sent, add those that need no fetch. Return the seqs left."""
        with self.lock:
            ends, adjoining, behind = list(self.ends()), [], {}
            for partition, seq, value in records:
                if seq == ends[partition] + 1:
                    ends[partition] = seq
                    adjoining.append((partition, seq, value))
                elif seq > ends[partition]:
                    behind[partition] = seq
            if adjoining:
                self._ends = None  # In case it fails.
                self.file.place(adjoining, {})
                self._ends = ends
        return behind

    def add_fetched(self, partition: int, records: Sequence[tuple[int, bytes]], through: int) -> int | None:
        """Add the new records. If one that is here already differs, add none and return its seq."""
        with self.lock:
            end = self.ends()[partition]
            held = self.file.get(partition, [seq for seq, _ in records if seq <= end])
            if differing := [seq for seq, value in records if held.get(seq, value) != value]:
                return differing[0]
            if through > end:
                self._ends = None
                self.file.place(
                    [(partition, *record) for record in records if record[0] > end], {partition: through}
                )
            return None

    def remove(self, erasures: Erasures) -> None:
        if any((seqs := erased_seqs(self.read, erasures)).values()):
            with self.lock:
                self.file.remove(seqs)

    def close(self) -> None:
        with self.lock:
            self._ends = None
            self.file.close()
