"""Putting stored values together again."""

from collections.abc import Sequence

from threadlog.log.facts import FactReader, WouldBlock
from threadlog.producers.checkpoints.encoding import Known, Recent
from threadlog.producers.checkpoints.pieces import LITERALS, Expander, pieces_of
from threadlog.producers.checkpoints.serializing import Raw, Serializer
from threadlog.schemas.base import Fact
from threadlog.schemas.checkpoints import StateEvent, StoredValue
from threadlog.schemas.codec import NotAnEvent
from threadlog.schemas.errors import CheckpointUnreadable

_KEPT_LITERAL_BYTES = 64 * 2**20
_QUICK_EVENTS = 8


def state_of(fact: Fact) -> StateEvent:
    if not isinstance(fact.event, StateEvent):
        raise CheckpointUnreadable(f"a value refers to seq {fact.seq}, which holds no state")
    return fact.event


class Decoder:
    """Reads one thread's values. With `quick` it raises `WouldBlock` rather than follow a long chain."""

    def __init__(
        self, reader: FactReader, partition: int, serializer: Serializer, recent: Recent, *, quick: bool
    ) -> None:
        self._reader, self._partition, self._serializer, self._quick = reader, partition, serializer, quick
        self._at_hand = {(known.seq, known.slot): known for known in recent.values()}
        self._expander = Expander(self.value_at)
        self._literals: dict[int, bytes] = {}
        self._events: dict[int, StateEvent] = {}
        self._followed = 0

    def events(self, seqs: Sequence[int]) -> list[StateEvent]:
        if sum(map(len, self._literals.values())) > _KEPT_LITERAL_BYTES:
            self._literals, self._events = {}, {}
        self._fetch(seqs)
        return [self._events[seq] for seq in seqs]

    def _fetch(self, seqs: Sequence[int]) -> None:
        if missing := [seq for seq in seqs if seq not in self._events]:
            try:
                facts = self._reader.facts(self._partition, missing, quick=self._quick)
            except NotAnEvent as error:
                raise CheckpointUnreadable(f"a value refers to a record that {error}") from error
            self._events |= {fact.seq: state_of(fact) for fact in facts}

    def value_at(self, seq: int, slot: int) -> StoredValue:
        if seq not in self._events:
            self._follow([seq])
        values = self._events[seq].values
        if not 0 <= slot < len(values):
            raise CheckpointUnreadable(f"the event at seq {seq} lacks a value that is needed")
        return values[slot]

    def _follow(self, seqs: Sequence[int]) -> None:
        self._followed += len(seqs)
        if self._quick and self._followed > _QUICK_EVENTS:
            raise WouldBlock
        self._fetch(seqs)

    def raw(self, seq: int, slot: int) -> Raw:
        value = self.value_at(seq, slot)
        return Raw(value.channel, value.type, self.known(seq, slot).data)

    def known(self, seq: int, slot: int) -> Known:
        if known := self._at_hand.get((seq, slot)):
            return known
        value = self.value_at(seq, slot)
        pieces = self._expander.expand(pieces_of(value, seq), self._at_hand)
        if (
            len(pieces) == 1
            and (same := self._at_hand.get(pieces[0][:2]))
            and len(same.data) == pieces[0].length
        ):
            return same
        if sealed := {piece.seq for piece in pieces if piece.slot == LITERALS} - self._literals.keys():
            self._follow([seq for seq in sealed if seq not in self._events])
            self._literals |= {seq: self._serializer.unseal(self._events[seq]) for seq in sealed}
        parts = [
            memoryview(self._literals[at] if part == LITERALS else self._at_hand[at, part].data)[
                start : start + length
            ]
            for at, part, start, length in pieces
        ]
        return Known(seq, slot, value.depth, b"".join(parts))
