"""The tables of LangGraph's SQLite and PostgreSQL savers."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any

from langgraph.checkpoint.serde.base import CipherProtocol
from langgraph.checkpoint.serde.types import TASKS

from threadlog.importing.sources import values
from threadlog.importing.sources.database import Database, Row, placeholders, thread_ids
from threadlog.importing.sources.records import SourceCheckpoint, SourceWrite, Step, WriteKey, reading
from threadlog.producers.checkpoints.serializing import Raw
from threadlog.projections.state import Address
from threadlog.schemas.errors import InvalidInput

_Blobs = dict[tuple[str, str], Raw]
"""Values by channel and version."""

_FIRST_VERSION = f"{1:032}.0"
_FORMAT_WITH_OWN_SENDS = 4


class Saver(ABC):
    _writes_table: str
    _write_column: str
    _values_table: str
    _value_column: str

    def __init__(self, database: Database, cipher: CipherProtocol | None) -> None:
        self._database, self._cipher = database, cipher
        # Found out now, or what is not encrypted would be in the log before the key is missed.
        for table, column in (
            (self._values_table, self._value_column),
            (self._writes_table, self._write_column),
        ):
            for row in database.query(f"SELECT type, {column} FROM {table} WHERE type LIKE ? LIMIT 1", "%+%"):
                self._raw("", row["type"], row[column])

    def thread_ids(self) -> Iterator[str]:
        return thread_ids(self._database, "checkpoints")

    def addresses(self, thread_id: str) -> set[Address]:
        sql = "SELECT checkpoint_ns, checkpoint_id FROM checkpoints WHERE thread_id = ?"
        return set(map(_address, self._database.query(sql, thread_id)))

    def write_keys(self, thread_id: str) -> set[WriteKey]:
        sql = (
            f"SELECT checkpoint_ns, checkpoint_id, task_id, idx FROM {self._writes_table} WHERE thread_id = ?"
        )
        return {(_address(row), row["task_id"], row["idx"]) for row in self._database.query(sql, thread_id)}

    def steps(self, thread_id: str, addresses: Iterable[Address]) -> Iterator[Step]:
        """By namespace, oldest first."""
        at_once = self._database.steps_at_once
        for namespace, group in groupby(sorted(addresses), itemgetter(0)):
            ids = [checkpoint_id for _, checkpoint_id in group]
            blobs: _Blobs = {}
            for start in range(0, len(ids), at_once):
                page = ids[start : start + at_once]
                rows = self._rows("checkpoints", thread_id, namespace, page)
                writes = self._rows(self._writes_table, thread_id, namespace, page)
                for checkpoint_id in page:
                    with reading(f"checkpoint {checkpoint_id}"):
                        found = [self._checkpoint(row, blobs) for row in rows[checkpoint_id]]
                        pending = self._writes(writes[checkpoint_id])
                    yield Step((namespace, checkpoint_id), found[0] if found else None, pending)

    def _rows(self, table: str, thread_id: str, namespace: str, ids: list[str]) -> dict[str, list[Row]]:
        sql = f"SELECT * FROM {table} WHERE thread_id = ? AND checkpoint_ns = ? AND checkpoint_id IN "
        found: dict[str, list[Row]] = {checkpoint_id: [] for checkpoint_id in ids}
        for row in self._database.query(f"{sql}({placeholders(ids)})", thread_id, namespace, *ids):
            found[row["checkpoint_id"]].append(row)
        return found

    def _checkpoint(self, row: Row, blobs: _Blobs) -> SourceCheckpoint:
        metadata = json.loads(row["metadata"] or "{}")
        if not isinstance(metadata, dict):
            raise InvalidInput("its metadata is not a JSON object")
        return SourceCheckpoint(row["parent_checkpoint_id"] or None, metadata, self._values(row, blobs))

    @abstractmethod
    def _values(self, row: Row, blobs: _Blobs) -> list[Raw]:
        """`blobs` is for keeping what the namespace's next checkpoint may share."""

    def _writes(self, rows: Iterable[Row]) -> list[SourceWrite]:
        """In the order that a step applies them. Older tables have no task path."""
        writes = (
            SourceWrite(
                *(row["task_id"], row.get("task_path", ""), row["idx"]),
                self._raw(row["channel"], row["type"], row[self._write_column]),
            )
            for row in rows
        )
        return sorted(writes, key=lambda write: (write.task_path, write.task_id, write.idx))

    def _raw(self, channel: str, kind: object, data: object) -> Raw:
        if not isinstance(kind, str) or not isinstance(data, bytes | None):
            raise InvalidInput("a value is not stored as typed bytes")
        return values.decrypted(Raw(channel, kind, data or b""), self._cipher)


class _SqliteSaver(Saver):
    _writes_table, _write_column = "writes", "value"
    _values_table, _value_column = "checkpoints", "checkpoint"

    def _values(self, row: Row, blobs: _Blobs) -> list[Raw]:
        whole = self._raw("", row["type"], row["checkpoint"])
        return values.split_checkpoint(values.plain_data(whole), whole.type)


class _PostgresSaver(Saver):
    """Simple values are in the checkpoint's JSON. The others are blobs, stored once for each version."""

    _writes_table, _write_column = "checkpoint_writes", "blob"
    _values_table, _value_column = "checkpoint_blobs", "blob"

    def _values(self, row: Row, blobs: _Blobs) -> list[Raw]:
        checkpoint = json.loads(row["checkpoint"])
        versions = checkpoint["channel_versions"]
        self._fetch_blobs(row, [(channel, str(version)) for channel, version in versions.items()], blobs)
        stored = [raw for raw in blobs.values() if raw.type != "empty"]
        if sends := self._parents_sends(row, checkpoint):
            stored.append(values.as_one_list(sends))
            versions[TASKS] = max(versions.values(), default=_FIRST_VERSION)
        try:
            inline = values.split_checkpoint(checkpoint, "msgpack")
        except TypeError:  # JSON holds integers that msgpack cannot.
            inline = values.split_checkpoint(checkpoint, "json")
        return list({raw.channel: raw for raw in [*inline, *stored]}.values())

    def _fetch_blobs(self, row: Row, wanted: list[tuple[str, str]], blobs: _Blobs) -> None:
        """Leave exactly the wanted ones in `blobs`."""
        for key in blobs.keys() - wanted:
            del blobs[key]
        if missing := [key for key in wanted if key not in blobs]:
            blobs |= {key: Raw(key[0], "empty", b"") for key in missing}
            sql = """SELECT found.* FROM unnest(?::text[], ?::text[]) AS wanted(channel, version), LATERAL (
                SELECT channel, version, type, blob FROM checkpoint_blobs WHERE thread_id = ?
                AND checkpoint_ns = ? AND channel = wanted.channel AND version = wanted.version LIMIT 1
            ) AS found"""
            channels, versions = map(list, zip(*missing, strict=True))
            for blob in self._database.query(sql, channels, versions, row["thread_id"], row["checkpoint_ns"]):
                blobs[blob["channel"], blob["version"]] = self._raw(
                    blob["channel"], blob["type"], blob["blob"]
                )

    def _parents_sends(self, row: Row, checkpoint: dict[str, Any]) -> list[Raw]:
        """The saver adds these to a checkpoint of an old format as it reads it."""
        parent_id = row["parent_checkpoint_id"]
        if checkpoint["v"] >= _FORMAT_WITH_OWN_SENDS or not parent_id:
            return []
        rows = self._rows(self._writes_table, row["thread_id"], row["checkpoint_ns"], [parent_id])[parent_id]
        return [write.raw for write in self._writes(rows) if write.raw.channel == TASKS]


def saver_in(database: Database, cipher: CipherProtocol | None) -> Saver | None:
    if "parent_checkpoint_id" not in database.columns("checkpoints"):
        return None
    return (_PostgresSaver if database.columns("checkpoint_blobs") else _SqliteSaver)(database, cipher)


def _address(row: Row) -> Address:
    return row["checkpoint_ns"], row["checkpoint_id"]
