"""Storing values as what is new in them."""

from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from threadlog.producers.checkpoints.diff import MIN_COPY_BYTES, find_copies
from threadlog.producers.checkpoints.pieces import LITERALS, THIS_EVENT, Expander, Piece, as_numbers
from threadlog.producers.checkpoints.serializing import Raw
from threadlog.schemas.checkpoints import StoredValue

SKELETON = ""
"""The channel name of a checkpoint's own fields. They change all over at each step, and compress well."""

SHARED_GROUP_BYTES = 4096
"""A value can only refer to events that have a seq, so a larger write gets its seq before the next."""

_MAX_SOURCES = 24
_MAX_KNOWN = 96
_SPARE_BYTES = 4 * 2**20
_MIN_DEPTH_LIMIT, _MAX_DEPTH_LIMIT = 32, 1024
_BYTES_PER_LEVEL = 8192

Key = tuple[str, str, str | None]
"""A namespace, a channel, and the task that wrote to it or None for a checkpoint's value."""


class Known(NamedTuple):
    """A stored value whose bytes are in memory."""

    seq: int
    slot: int
    depth: int
    data: bytes


Recent = dict[Key, Known]
"""The values that a thread's next ones probably resemble, oldest first. Replaced, never changed."""


def placed_at(seq: int, newest: Recent) -> Recent:
    """An encoder's newest values, once its event has a seq."""
    return {
        key: known._replace(seq=seq) if known.seq == THIS_EVENT else known for key, known in newest.items()
    }


def with_newest(recent: Recent, newest: Recent, absorbed: Collection[Key] = ()) -> Recent:
    """Drop the absorbed values, and the oldest once they far outweigh the new ones."""
    room = _SPARE_BYTES + 3 * max([len(known.data) for known in (recent | newest).values()], default=0)
    older: list[tuple[Key, Known]] = []
    for key, known in reversed(recent.items()):
        if key not in newest and key not in absorbed and len(known.data) <= room and len(older) < _MAX_KNOWN:
            room -= len(known.data)
            older.append((key, known))
    return dict(reversed(older)) | newest


def is_worth_knowing(raw: Raw) -> bool:
    return len(raw.data) >= MIN_COPY_BYTES and raw.channel != SKELETON


class Encoder:
    """Encodes the values of one event."""

    def __init__(self, recent: Recent, value_at: Callable[[int, int], StoredValue]) -> None:
        self.values: list[StoredValue] = []
        self.newest: Recent = {}
        self.absorbed: set[Key] = set()
        """Tasks' writes that a channel's value now holds most of, so there is no more to find in them."""
        self._recent = recent
        self._literals: list[bytes | memoryview] = []
        self._literal_size = 0
        self._expander = Expander(lambda seq, slot: value_at(seq, slot) if seq else self.values[slot])

    @property
    def literals(self) -> bytes:
        return b"".join(self._literals)

    def add(self, key: Key, raw: Raw) -> None:
        data = raw.data
        if not is_worth_knowing(raw):
            self._store(raw, [self._literal(data)] if data else [], 0)
            return
        previous = self._recent.get(key)
        if previous is not None and previous.data == data:
            self.newest[key] = previous  # Later values refer to the original, so no chain grows.
            self._store(raw, [Piece(previous.seq, previous.slot, 0, len(data))], previous.depth + 1)
            return
        pieces, depth = self._difference(key, data)
        if key[2] is None:
            # A small write often shares a commit with its checkpoint, which then holds the bytes itself.
            self.absorbed.update(
                other
                for other, known in self._recent.items()
                if other[2] is not None and other[:2] == key[:2] and len(known.data) < SHARED_GROUP_BYTES
            )
        # A flat list of pieces grows with the value, so a large value is flattened less often.
        if depth > min(max(_MIN_DEPTH_LIMIT, len(data) // _BYTES_PER_LEVEL), _MAX_DEPTH_LIMIT):
            pieces, depth = self._expander.expand(pieces), 0
        self.newest.pop(key, None)
        self.newest[key] = Known(THIS_EVENT, len(self.values), depth, data)
        self._store(raw, pieces, depth)

    def _sources(self, key: Key) -> list[tuple[Key, Known]]:
        """The channel's last value comes first, from another namespace if this one is new."""
        candidates = self._recent | self.newest
        newest_first = list(reversed(candidates.items()))
        same_channel = (
            known for (_, channel, task), known in newest_first if (channel, task) == (key[1], None)
        )
        first = (candidates.get(key) or next(same_channel, None)) if key[2] is None else None
        others = [source for source in newest_first if source[1] is not first][:_MAX_SOURCES]
        return [(key, first or _NOTHING), *others]

    def _difference(self, key: Key, data: bytes) -> tuple[list[Piece], int]:
        view, pieces, reached, depth = memoryview(data), [], 0, 0
        sources = self._sources(key)
        for start, length, number, source_start in find_copies(data, [known.data for _, known in sources]):
            if start > reached:
                pieces.append(self._literal(view[reached:start]))
            source_key, source = sources[number]
            if key[2] is None and source_key[2] is not None and 2 * length > len(source.data):
                self.absorbed.add(source_key)
            pieces.append(Piece(source.seq, source.slot, source_start, length))
            reached, depth = start + length, max(depth, source.depth + 1)
        if reached < len(data):
            pieces.append(self._literal(view[reached:]))
        return pieces, depth

    def _literal(self, data: bytes | memoryview) -> Piece:
        self._literals.append(data)
        self._literal_size += len(data)
        return Piece(THIS_EVENT, LITERALS, self._literal_size - len(data), len(data))

    def _store(self, raw: Raw, pieces: Iterable[Piece], depth: int) -> None:
        self.values.append(
            StoredValue(channel=raw.channel, type=raw.type, pieces=as_numbers(pieces), depth=depth)
        )


_NOTHING = Known(THIS_EVENT, LITERALS, 0, b"")
