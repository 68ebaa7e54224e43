"""A stored value is a list of pieces. This follows them down to the bytes that some event holds."""

from bisect import bisect_right
from collections.abc import Callable, Container, Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

from threadlog.schemas.checkpoints import StoredValue
from threadlog.schemas.errors import CheckpointUnreadable

LITERALS = -1
"""The slot of an event's literal bytes."""
THIS_EVENT = 0


class Piece(NamedTuple):
    seq: int
    slot: int
    start: int
    length: int


def pieces_of(value: StoredValue, seq: int) -> list[Piece]:
    numbers = value.pieces
    if len(numbers) % 4:
        raise CheckpointUnreadable(f"a value at seq {seq} has an incomplete piece")
    return [Piece(numbers[at] or seq, *numbers[at + 1 : at + 4]) for at in range(0, len(numbers), 4)]


def as_numbers(pieces: Iterable[Piece]) -> list[int]:
    return [number for piece in pieces for number in piece]


class Expander:
    """Rewrites pieces that copy from values as pieces that copy from literals."""

    def __init__(self, value_at: Callable[[int, int], StoredValue]) -> None:
        self._value_at = value_at
        self._layouts: dict[tuple[int, int], tuple[list[Piece], list[int]]] = {}

    def expand(self, pieces: Sequence[Piece], at_hand: Container[tuple[int, int]] = ()) -> list[Piece]:
        """Pieces of values whose (seq, slot) is `at_hand` are left as they are."""
        expanded: list[Piece] = []
        pending = list(reversed(pieces))
        while pending:
            piece = pending.pop()
            if piece.slot != LITERALS and piece[:2] not in at_hand:
                pending += reversed(self._one_level(piece))
            elif (
                expanded
                and (last := expanded[-1])[:2] == piece[:2]
                and last.start + last.length == piece.start
            ):
                expanded[-1] = last._replace(length=last.length + piece.length)
            else:
                expanded.append(piece)
        return expanded

    def _one_level(self, piece: Piece) -> list[Piece]:
        parts, starts = self._layout(piece.seq, piece.slot)
        begin, end = piece.start, piece.start + piece.length
        first, stop = bisect_right(starts, begin) - 1, bisect_right(starts, end - 1)
        if begin < 0 or end > starts[-1]:
            raise CheckpointUnreadable(f"a value reaches past the end of the one at seq {piece.seq}")
        clipped = parts[first:stop]
        if cut := starts[stop] - end:
            clipped[-1] = clipped[-1]._replace(length=clipped[-1].length - cut)
        if cut := begin - starts[first]:
            clipped[0] = clipped[0]._replace(start=clipped[0].start + cut, length=clipped[0].length - cut)
        return clipped

    def _layout(self, seq: int, slot: int) -> tuple[list[Piece], list[int]]:
        if (layout := self._layouts.get((seq, slot))) is None:
            parts = pieces_of(self._value_at(seq, slot), seq)
            if seq != THIS_EVENT and any(part[:2] >= (seq, slot) for part in parts):
                raise CheckpointUnreadable(f"the value at seq {seq} refers to itself or to a later one")
            layout = self._layouts[seq, slot] = (parts, [0, *accumulate(part.length for part in parts)])
        return layout
