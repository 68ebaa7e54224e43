"""A log as it stood at an earlier moment, less whatever has been erased since."""

import shutil
import tempfile
import threading
from bisect import bisect_right
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NoReturn

from threadlog.projections.audit.cuts import Erasures, cut_at, erasures_in
from threadlog.projections.audit.fixed_log import FixedLog
from threadlog.projections.audit.moments import Moment, in_words
from threadlog.projections.reads import Reads
from threadlog.projections.waiting import blocking
from threadlog.schemas.codec import stamp_of
from threadlog.schemas.errors import Refusal

_RECORDS_PER_READ = 128


class PastLog(FixedLog):
    """Every read passes through `sync`, and meets new erasures there."""

    def __init__(self, present: Reads, moment: Moment, thread_id: str | None, root: Path) -> None:
        self._present, self._moment = present, moment
        self._cut = blocking(present.stored(lambda: cut_at(present.projector, moment, thread_id)))
        self._erasures = self._present_erasures()
        self._erasing = threading.Lock()
        self.on_erasure: Callable[[], None] = lambda: None
        """Must drop all that was read from this log so far."""
        super().__init__(present.log, self._cut.ends, Path(tempfile.mkdtemp(dir=root)) / "slot")

    def _present_erasures(self) -> Erasures:
        erasures = blocking(self._present.stored(lambda: erasures_in(self._present.projector.database)))
        return {name: seqs for name, seqs in erasures.items() if self._cut.thread_id in (None, name)}

    def sync(self, partitions: Collection[int]) -> None:
        with self._erasing:
            if (erasures := self._present_erasures()) != self._erasures:
                self._erasures = erasures
                self.on_erasure()

    def read(self, partition: int, after: int, through: int) -> list[tuple[int, bytes]]:
        while after < through:
            records, after = self._next_records(partition, after, through)
            if kept := [record for record in records if self._holds(*record)]:
                return kept
        return []

    def _next_records(self, partition: int, after: int, through: int) -> tuple[list[tuple[int, bytes]], int]:
        if self._cut.thread_id is None:
            records = self.source.read(partition, after, through)
            return records, records[-1][0] if records else through
        start = bisect_right(self._cut.seqs, after)
        seqs = [seq for seq in self._cut.seqs[start : start + _RECORDS_PER_READ] if seq <= through]
        return sorted(self.source.get(partition, seqs).items()), seqs[-1] if seqs else through

    def _holds(self, seq: int, record: bytes) -> bool:
        stamp = stamp_of(record)
        if stamp is None:
            return self._cut.thread_id is None
        erasures = self._erasures.get(stamp.thread_id, [0])
        return (seq > erasures[-1] or seq in erasures) and self._cut.holds(seq, stamp.thread_id, stamp.at)

    def refuse_write(self) -> NoReturn:
        raise Refusal(f"this is the log as of {in_words(self._moment)}, and the past is read-only")

    def close(self) -> None:
        super().close()
        shutil.rmtree(self.slot.path.parent, ignore_errors=True)
