"""A seal: a digest of each thread's records, so that erasing one thread leaves the others provable."""

import hashlib
import json
import os
import struct
from base64 import b64decode, b64encode
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, StringConstraints, ValidationError

from threadlog.log.erasing import thread_of
from threadlog.log.facts import FactReader, writer_schemas
from threadlog.log.gate import Gate
from threadlog.log.interface import Log
from threadlog.log.partitioning import partition_of
from threadlog.projections.audit import locating
from threadlog.projections.audit.fixed_log import batches
from threadlog.projections.audit.report import Finding, Report
from threadlog.projections.progress import Progress
from threadlog.schemas.base import Count
from threadlog.schemas.codec import MARKER, NotAnEvent
from threadlog.schemas.control import ThreadErased
from threadlog.schemas.errors import InvalidInput

_DIGEST_BYTES = 20
_PROOF = struct.Struct(f">{_DIGEST_BYTES}s4I")

Key = tuple[str | None, bool]
"""A thread, or None for records of no thread, and whether these are its erasures, which outlast the rest."""


class Leaf(NamedTuple):
    thread_id: str | None
    of_erasures: bool
    partition: Count
    records: Count
    first_seq: Count
    last_seq: Count
    proof: Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9+/]{48}$")]
    """A digest of the records and their seqs, and the sums that locate a change."""


class Seal(BaseModel):
    format: Literal["threadlog-seal-1"] = "threadlog-seal-1"
    digest: str = ""
    """Of all the other fields. Whoever keeps only this can tell whether a seal is the same one."""
    log_id: str
    sealed_at: str
    positions: list[Count]
    schemas: dict[str, str]
    threads: list[Leaf]

    def own_digest(self) -> str:
        return _sha256_of_json(self.model_dump(mode="json", exclude={"digest"}))


@dataclass(slots=True)
class _Growing:
    first_seq: int
    last_seq: int = 0
    records: int = 0
    digest: bytes = b""
    sums: locating.Sums = (0, 0, 0, 0)

    def add(self, seq: int, record: bytes) -> None:
        hashed = hashlib.sha256(record).digest()
        self.digest = hashlib.sha256(self.digest + seq.to_bytes(8) + hashed).digest()
        self.sums = locating.with_record(self.sums, seq, int.from_bytes(hashed[:4]))
        self.last_seq, self.records = seq, self.records + 1

    def leaf(self, key: Key, partition: int) -> Leaf:
        proof = _PROOF.pack(self.digest, *(total % locating.PRIME for total in self.sums))
        return Leaf(*key, partition, self.records, self.first_seq, self.last_seq, b64encode(proof).decode())


def make_seal(log: Log, sealed_at: str, progress: Progress | None = None) -> dict[str, Any]:
    positions = list(log.ends())
    leaves: list[Leaf] = []
    for partition, end in enumerate(positions):
        leaves += _leaves(log, partition, end).values()
        if progress:
            progress(sum(positions[: partition + 1]), sum(positions))
    seal = Seal(
        log_id=log.identity.log_id,
        sealed_at=sealed_at,
        positions=positions,
        schemas=_schema_digests(log),
        threads=leaves,
    )
    seal.digest = seal.own_digest()
    return seal.model_dump(mode="json")


def parse_seal(given: Mapping[str, Any] | str | os.PathLike[str]) -> Seal:
    try:
        if isinstance(given, str | os.PathLike):
            seal = Seal.model_validate_json(Path(given).read_bytes())
        else:
            seal = Seal.model_validate(given)
    except OSError as error:
        raise InvalidInput(f"cannot read the seal {str(given)[:200]}: {error.strerror}") from None
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        raise InvalidInput(f"this is not a seal: {'.'.join(map(str, first['loc']))} {first['msg']}") from None
    if seal.digest != seal.own_digest():
        raise InvalidInput("the seal does not match its own digest: it was changed after it was made")
    return seal


def check_seal(seal: Seal, log: Log, report: Report) -> None:
    report.seal_digest = seal.digest
    if (seal.log_id, len(seal.positions)) != (log.identity.log_id, log.identity.partitions):
        report.findings.add(Finding("seal", f"the seal is of another log, {seal.log_id}"))
        return
    schemas = _schema_digests(log)
    for name in (name for name, digest in seal.schemas.items() if schemas.get(name) != digest):
        report.findings.add(Finding("seal", f"the log's schema {name} was altered or removed"))
    by_partition: dict[int, dict[Key, Leaf]] = {}
    for leaf in seal.threads:
        by_partition.setdefault(leaf.partition, {})[leaf.thread_id, leaf.of_erasures] = leaf
    for partition, (position, end) in enumerate(zip(seal.positions, log.ends(), strict=True)):
        if end < position:
            message = f"the partition ends here, and reached offset {position - 1} when it was sealed"
            report.findings.add(Finding("seal", message, None, partition, end + 1))
        sealed, found = by_partition.get(partition, {}), _leaves(log, partition, min(position, end))
        for key in sealed | found:
            _check_leaf(sealed.get(key), found.get(key), position, log, report)


def _check_leaf(sealed: Leaf | None, found: Leaf | None, position: int, log: Log, report: Report) -> None:
    leaves = [leaf for leaf in (sealed, found) if leaf is not None]
    thread_id, of_erasures, partition = leaves[0][:3]
    is_at_home = partition_of(thread_id or "", log.identity.partitions) == partition
    if is_at_home and not of_erasures and report.is_erased(thread_id, position):
        report.checked["sealed_records_erased"] += sealed.records if sealed else 0
        return
    report.checked["sealed_records"] += sealed.records if sealed else 0
    if sealed == found:
        return
    span = range(min(leaf.first_seq for leaf in leaves), max(leaf.last_seq for leaf in leaves) + 1)
    gained = (found.records if found else 0) - (sealed.records if sealed else 0)
    seqs = locating.changed_seqs(_sums(sealed), _sums(found), span)
    present = log.get(partition, seqs)
    for seq in seqs:
        if seq not in present or thread_of(present[seq]) != thread_id:
            change = "removed or replaced"
        else:
            change = (
                "inserted" if gained == len(seqs) else "altered" if len(seqs) == 1 else "altered or moved"
            )
        report.findings.add(Finding("seal", f"the record was {change}", thread_id, partition, seq))
    if not seqs:
        count = f"{abs(gained)} {'more' if gained > 0 else 'fewer'}" if gained else "as many"
        message = f"records from here to offset {span[-1] - 1} were changed; there are {count} now"
        report.findings.add(Finding("seal", message, thread_id, partition, span.start))


def _leaves(log: Log, partition: int, through: int) -> dict[Key, Leaf]:
    """What an erasure names is left out, so it makes no difference how much of that is gone yet."""
    decode = FactReader(log).decode
    erasure_prefixes = tuple(
        MARKER + bytes.fromhex(name)
        for name, text in writer_schemas(log).items()
        if f'"{ThreadErased.__name__}"' in text
    )
    gates: dict[str, Gate] = {}

    def erases(seq: int, record: bytes) -> bool:
        with suppress(NotAnEvent):
            stamp, event = decode(record)
            if type(event) is ThreadErased and stamp.role == "erasure":
                return partition_of(stamp.thread_id, log.identity.partitions) == partition and bool(
                    gates.setdefault(stamp.thread_id, Gate()).offer(seq, stamp, [])
                )
        return False

    growing: dict[Key, _Growing] = {}
    for records in batches(log, partition, 0, through):
        for seq, record in records:
            key = (thread_of(record), record.startswith(erasure_prefixes) and erases(seq, record))
            if key[1]:
                growing.pop((key[0], False), None)
            if key not in growing:
                growing[key] = _Growing(seq)
            growing[key].add(seq, record)
    return {key: grown.leaf(key, partition) for key, grown in growing.items()}


def _sums(leaf: Leaf | None) -> tuple[int, ...]:
    return _PROOF.unpack(b64decode(leaf.proof))[1:] if leaf else (0, 0, 0, 0)


def _schema_digests(log: Log) -> dict[str, str]:
    return {
        name: b64encode(hashlib.sha256(text.encode()).digest()[:_DIGEST_BYTES]).decode()
        for name, text in sorted(writer_schemas(log).items())
    }


def _sha256_of_json(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
