"""Which stored frames a subscriber is owed, where some are missing, and when a stream is over."""

from collections.abc import Iterator

from threadlog.log.frames.chunks import Chunk, Mark, decode_frames
from threadlog.log.frames.store import Page
from threadlog.producers.stream.items import CUT_SENTINEL, StreamEvent, StreamGap
from threadlog.projections.state import Run

FROM_THE_START = (None, "", "-1")


class Cursor:
    """Is shown every kept chunk of a run in order, those before `last_event_id` included."""

    def __init__(self, last_event_id: str | None) -> None:
        self.position = 0
        self.last_chunk: Chunk | None = None
        self.has_hole = False
        self.is_adrift = False
        """Whether the last chunk read has since been dropped, and perhaps unread ones with it."""
        self.is_seeking = last_event_id not in FROM_THE_START
        self.delivered_id = last_event_id if self.is_seeking else None
        self._is_live = False
        self._epoch = 0
        self._next_numbers: dict[int, int] = {}
        self._earliest_id: str | None = None
        self._latest_id: str | None = None

    @property
    def has_ended(self) -> bool:
        return self.last_chunk is not None and bool(self.last_chunk.marks & Mark.ENDS)

    def gap(self) -> StreamGap:
        if self.is_adrift:
            return StreamGap(self.delivered_id, None, None)
        return StreamGap(self.delivered_id, self._earliest_id, self._latest_id)

    def advance(self, page: Page) -> Iterator[StreamEvent]:
        """The page's frames up to the first hole. Pages after that only widen the gap's bounds."""
        self.is_adrift = self.is_adrift or not page.is_adjoining
        for chunk in page.chunks:
            if not self._is_stale(chunk):
                yield from self._take(chunk)
        self.position = page.position
        self._is_live = self._is_live or page.is_last

    def _is_stale(self, chunk: Chunk) -> bool:
        """From an owner who has been replaced, or the second copy of a write that was retried."""
        expected, stop = self._next_numbers.get(chunk.publisher, 0), chunk.first + chunk.size
        is_repeat = stop < expected or (stop == expected and not chunk.marks & Mark.ENDS)
        return is_repeat or 0 < chunk.epoch < self._epoch

    def _follows_a_hole(self, chunk: Chunk) -> bool:
        if (expected := self._next_numbers.get(chunk.publisher)) is not None:
            return chunk.first > expected
        return self.is_adrift or (chunk.first > 0 and (self._is_live or bool(chunk.marks & Mark.AFTER_LOSS)))

    def _take(self, chunk: Chunk) -> Iterator[StreamEvent]:
        stop = chunk.first + chunk.size
        start = max(chunk.first, self._next_numbers.get(chunk.publisher, 0))
        is_after_cut = 0 < self._epoch < chunk.epoch and not self.has_ended and not self.is_seeking
        if self.is_seeking:
            if (found := self._sought_in(chunk)) is not None:
                self.is_seeking, start = False, found + 1
        elif not self.has_hole and self._follows_a_hole(chunk):
            self.has_hole, self._earliest_id = True, None
        self.is_adrift, self.last_chunk = False, chunk
        self._epoch = max(self._epoch, chunk.epoch)
        self._next_numbers[chunk.publisher] = stop
        if chunk.size:
            self._earliest_id = self._earliest_id or chunk.frame_id(chunk.first)
        if stop:
            self._latest_id = chunk.frame_id(stop - 1)
        if self.is_seeking or self.has_hole:
            return
        if is_after_cut:
            yield CUT_SENTINEL
        for number, (event, data) in enumerate(decode_frames(chunk.body)[start - chunk.first :], start):
            self.delivered_id = chunk.frame_id(number)
            yield StreamEvent(self.delivered_id, event, data)

    def _sought_in(self, chunk: Chunk) -> int | None:
        """The cursor's frame, if it is in the chunk or just before it."""
        publisher, _, number = (self.delivered_id or "").partition("-")
        if publisher != str(chunk.publisher) or not number.isdecimal() or len(number) > 18:
            return None
        return int(number) if chunk.first - 1 <= int(number) < chunk.first + chunk.size else None


def has_changed_hands(run: Run) -> bool:
    return run.epoch != run.admitted_seq


def may_end(run: Run | None, epoch: int) -> bool:
    """Whether an end from a publisher of this epoch is the stream's end.

    An owner who lost the run sends one too, while the next owner may be publishing.
    """
    if run is None or epoch == run.epoch or not has_changed_hands(run):
        return True
    is_resumable = run.plan_seq is not None
    return not run.is_active and (epoch == 0 or not is_resumable)
