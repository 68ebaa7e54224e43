"""Storing a thread's checkpoints and writes as differences, many to a commit."""

from itertools import groupby
from typing import Any

from threadlog.importing.appending import Appender
from threadlog.importing.holdings import Holdings
from threadlog.importing.sources.records import SourceCheckpoint, SourceWrite
from threadlog.producers.checkpoints.encoding import Encoder, Recent, is_worth_knowing, placed_at, with_newest
from threadlog.producers.checkpoints.pieces import LITERALS, THIS_EVENT, pieces_of
from threadlog.producers.checkpoints.serializing import Raw
from threadlog.projections.state import Address
from threadlog.schemas.checkpoints import CheckpointSaved, StateEvent, WritesSaved
from threadlog.schemas.redaction import redacted
from threadlog.schemas.values import dump_json

# A value can only refer to events that have a seq. Until a commit, later values repeat the new bytes.
_MAX_NEW_BYTES = 512
_MAX_PENDING_BYTES = 16 * 2**20


def stored_metadata(checkpoint: SourceCheckpoint) -> str:
    return dump_json(redacted(checkpoint.metadata))


class StateWriter:
    def __init__(self, held: Holdings, appender: Appender) -> None:
        self._held, self._appender = held, appender
        self._recent: Recent = {}
        self._pending: list[Recent] = []
        self._new_bytes = self._pending_bytes = 0

    def add_checkpoint(self, address: Address, checkpoint: SourceCheckpoint) -> None:
        if not self._recent and checkpoint.parent_id:
            self._start_from((address[0], checkpoint.parent_id))
        run_id = checkpoint.metadata.get("run_id")
        self._add(
            *(CheckpointSaved, address, checkpoint.raws),
            run_id=str(run_id) if run_id else None,
            parent_checkpoint_id=checkpoint.parent_id,
            metadata=stored_metadata(checkpoint),
        )

    def add_writes(self, address: Address, writes: list[SourceWrite]) -> None:
        for (task_path, task_id), group in groupby(writes, lambda write: (write.task_path, write.task_id)):
            own = list(group)
            raws, indexes = [write.raw for write in own], [write.idx for write in own]
            self._add(WritesSaved, address, raws, task_id=task_id, task_path=task_path, indexes=indexes)

    def commit(self) -> None:
        for fact, newest in zip(self._appender.commit(), self._pending, strict=True):
            placed = placed_at(fact.seq, newest)
            self._recent = with_newest(self._recent, placed) if placed else self._recent
        self._pending, self._new_bytes, self._pending_bytes = [], 0, 0

    def _start_from(self, address: Address) -> None:
        """A resumed import stores its first checkpoint against the parent that the log already has."""
        if parent := self._held.checkpoints.get(address):
            decoder = self._held.decoder()
            for slot, value in enumerate(decoder.events([parent.seq])[0].values):
                known = decoder.known(parent.seq, slot)
                if is_worth_knowing(Raw(value.channel, value.type, known.data)):
                    self._recent |= {(address[0], value.channel, None): known}

    def _add(self, event_type: type[StateEvent], address: Address, raws: list[Raw], **fields: Any) -> None:
        checkpoint_ns, checkpoint_id = address
        encoder = Encoder(self._recent, self._held.decoder().value_at)
        for raw in raws:
            encoder.add((checkpoint_ns, raw.channel, fields.get("task_id")), raw)
        cipher, literals = self._held.serializer.seal(encoder.literals)
        event = event_type(
            **fields,
            checkpoint_ns=checkpoint_ns,
            checkpoint_id=checkpoint_id,
            values=encoder.values,
            literals=literals,
            cipher=cipher,
        )
        self._pending.append(encoder.newest)
        for known in encoder.newest.values():
            self._pending_bytes += len(known.data)
            if known.seq == THIS_EVENT:
                pieces = pieces_of(encoder.values[known.slot], THIS_EVENT)
                self._new_bytes += sum(p.length for p in pieces if p[:2] == (THIS_EVENT, LITERALS))
        is_full = self._appender.add(event, len(literals) + len(fields.get("metadata", "")))
        if is_full or self._new_bytes >= _MAX_NEW_BYTES or self._pending_bytes >= _MAX_PENDING_BYTES:
            self.commit()
