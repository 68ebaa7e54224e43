"""The one interface that both logs implement."""

import json
import uuid
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import NamedTuple, Protocol, runtime_checkable

from threadlog.log.slots import Slot
from threadlog.schemas.errors import InvalidInput, UpgradeRequired

FORMAT_VERSION = 1
DEFAULT_PARTITIONS = 16
MAX_PARTITIONS = 1024
IDENTITY_ENTRY = "identity"


@dataclass(frozen=True)
class Identity:
    """What a log says of itself. None of it ever changes."""

    log_id: str
    partitions: int
    format_version: int = FORMAT_VERSION

    @classmethod
    def new(cls, partitions: int) -> "Identity":
        if not 1 <= partitions <= MAX_PARTITIONS:
            raise InvalidInput(f"a log has 1 to {MAX_PARTITIONS} partitions, not {partitions}")
        return cls(uuid.uuid4().hex, partitions)

    @classmethod
    def parse(cls, text: str) -> "Identity":
        fields = json.loads(text)
        if fields["format_version"] > FORMAT_VERSION:
            raise UpgradeRequired(
                f"the log has format {fields['format_version']} and this threadlog reads up to "
                f"{FORMAT_VERSION}; upgrade to read it"
            )
        return cls(fields["log_id"], fields["partitions"], fields["format_version"])

    def as_text(self) -> str:
        return json.dumps(asdict(self))


class Outgoing(NamedTuple):
    partition: int
    key: bytes
    """Unique to the record, so that compaction removes only what an erasure names."""
    value: bytes


class Log(Protocol):
    """Partitions of records, each record at a seq: its offset plus one. Safe to share between threads.

    Reads are served from this machine. They show every record up to `ends()`, and `sync` moves that
    past all that any process had been acknowledged when it was called.
    """

    address: str
    """Where the log is, with no credential in it."""
    identity: Identity
    slot: Slot
    """A folder for this handle's projections."""
    is_local: bool
    """Whether `ends()` is always current, so that `sync` has nothing to do."""
    timeout_seconds: float

    def append(self, records: Sequence[Outgoing]) -> list[int]:
        """Store the records durably, in order within each partition, and return their seqs.

        Raises `LogUnavailable` if none landed, and `WriteOutcomeUnknown` if some may have, or may yet.
        """

    def sync(self, partitions: Collection[int]) -> None: ...

    def ends(self) -> Sequence[int]:
        """Each partition's last seq, or 0."""

    def read(self, partition: int, after: int, through: int) -> list[tuple[int, bytes]]:
        """The first records in a range of seqs, as many as make a batch. Empty only if it has none."""

    def get(self, partition: int, seqs: Sequence[int]) -> dict[int, bytes]:
        """Those of the records that exist."""

    def catalog(self) -> Mapping[str, str]:
        """The log's description of itself, kept outside the partitions."""

    def describe(self, entries: Mapping[str, str]) -> None:
        """Add to the catalog. The first value under a name stands."""

    def close(self) -> None: ...


Erasures = Mapping[int, Mapping[str, int]]
"""By partition, the seq of each erased thread's latest erasure."""


@runtime_checkable
class StoredLog(Log, Protocol):
    """A log that keeps its own records, as opposed to a view of one. These calls are rare, and slow."""

    def place(self, partition: int, records: Sequence[tuple[int, bytes]], through: int) -> None:
        """Store records at their given seqs, past the end, and leave the partition ending at `through`."""

    def remove(self, erasures: Erasures) -> None:
        """Remove the erased records for good."""

    def prompt_removal(self, partitions: Collection[int]) -> None:
        """Help on a removal that the log carries out later."""

    def remove_copies(self, erasures: Erasures) -> None:
        """Remove them from this handle's copy of a remote log."""

    def refetch(self) -> None:
        """Throw that copy away, and fetch it again."""
