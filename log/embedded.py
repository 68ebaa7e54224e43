"""The default log: one SQLite file, shared by the processes of one machine."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from threadlog.log.erasing import erased_seqs
from threadlog.log.interface import IDENTITY_ENTRY, Erasures, Identity, Outgoing
from threadlog.log.record_file import RecordFile
from threadlog.log.slots import Slot, make_private_folder
from threadlog.schemas.errors import LogNotFound, LogUnavailable

LOG_FILE = "log.sqlite"


class EmbeddedLog:
    is_local = True

    def __init__(self, folder: Path, *, create_as: Identity | None, timeout_seconds: float) -> None:
        self.address = str(folder)
        self.timeout_seconds = timeout_seconds
        folder = folder.absolute()
        try:
            if create_as is None and not (folder / LOG_FILE).is_file():
                raise LogNotFound(f"there is no log at {self.address}")
            make_private_folder(folder)
            self.file = RecordFile(folder / LOG_FILE, durable=True, timeout_seconds=timeout_seconds)
        except OSError as error:
            raise LogUnavailable(f"cannot keep a log in {self.address}: {error.strerror}") from error
        try:
            self.identity = self._identify(create_as)
            self.slot = Slot.take(folder / "projections")
        except BaseException:
            self.file.close()
            raise

    def _identify(self, create_as: Identity | None) -> Identity:
        if IDENTITY_ENTRY not in self.catalog():
            if create_as is None:
                raise LogNotFound(f"there is no log at {self.address}")
            self.describe({IDENTITY_ENTRY: create_as.as_text()})
        return Identity.parse(self.catalog()[IDENTITY_ENTRY])

    def append(self, records: Sequence[Outgoing]) -> list[int]:
        return self.file.append([(partition, value) for partition, _, value in records])

    def sync(self, partitions: Collection[int]) -> None:
        pass

    def ends(self) -> Sequence[int]:
        return self.file.ends(self.identity.partitions)

    def read(self, partition: int, after: int, through: int) -> list[tuple[int, bytes]]:
        return self.file.read(partition, after, through)

    def get(self, partition: int, seqs: Sequence[int]) -> dict[int, bytes]:
        return self.file.get(partition, seqs)

    def place(self, partition: int, records: Sequence[tuple[int, bytes]], through: int) -> None:
        self.file.place([(partition, *record) for record in records], {partition: through})

    def remove(self, erasures: Erasures) -> None:
        self.file.remove(erased_seqs(self.file.read, erasures))

    def prompt_removal(self, partitions: Collection[int]) -> None:
        pass

    def remove_copies(self, erasures: Erasures) -> None:
        pass

    def refetch(self) -> None:
        pass

    def catalog(self) -> Mapping[str, str]:
        return self.file.catalog()

    def describe(self, entries: Mapping[str, str]) -> None:
        self.file.describe(entries)

    def close(self) -> None:
        self.file.close()
        self.slot.release()
