"""Positions as text and as bookmarks, and finding the one that a caller names."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime

from threadlog.log.interface import Log
from threadlog.log.subscribers.interface import Bookmark, Bookmarks, Position
from threadlog.projections.database import record_crc
from threadlog.projections.reads import Reads
from threadlog.projections.waiting import blocking
from threadlog.schemas.errors import InvalidInput, LogMismatch
from threadlog.schemas.values import parse_time, to_micros

Start = str | datetime | int
"""`beginning`, `end`, a position's text, a time, or a seq of the one thread that is selected."""

_ONE = r"\d{1,15}(?:\.\d{1,15})?"
_TEXT = re.compile(rf"(?P<log_id>[0-9a-f]{{32}}):(?P<positions>{_ONE}(?:,{_ONE})*)")


def as_text(log_id: str, positions: Sequence[Position]) -> str:
    return f"{log_id}:" + ",".join(
        str(seq) if seq == commit_seq else f"{commit_seq}.{seq}" for commit_seq, seq in positions
    )


def bookmarks_at(log: Log, positions: Mapping[int, Position]) -> Bookmarks:
    return {
        partition: Bookmark(log.identity.log_id, position, record_crc(log, partition, position.commit_seq))
        for partition, position in positions.items()
    }


def mismatch_of(log: Log, bookmarks: Bookmarks) -> str | None:
    """Why the bookmarks do not fit this log, if they do not. Sync the log after reading them."""
    ends = log.ends()
    for partition, (log_id, (seq, _), crc) in bookmarks.items():
        if log_id != log.identity.log_id:
            return f"is of log {log_id}, and {log.address} is log {log.identity.log_id}"
        if seq > ends[partition]:
            return f"is at seq {seq} of partition {partition}, which ends at {ends[partition]}"
        # A record that is gone was erased.
        if crc is not None and record_crc(log, partition, seq) not in (crc, None):
            return f"is past records of partition {partition} that have since been replaced"
    return None


def resolve(reads: Reads, start: Start, threads: frozenset[str] | None = None) -> list[Position]:
    """Each partition's position at `start`. Blocks."""
    log = reads.log
    log.sync(reads.partitions)
    if start == "beginning":
        return [Position.after(0) for _ in reads.partitions]
    if start == "end":
        return list(map(Position.after, log.ends()))
    if isinstance(start, int):
        if threads is None or len(threads) != 1 or not 0 <= start < 2**63:
            raise InvalidInput("to start after a seq, select exactly one thread and give a seq of 0 or more")
        return _after_seq(reads, min(threads), start)
    if isinstance(start, str) and (match := _TEXT.fullmatch(start)):
        return _parsed(log, match["log_id"], match["positions"])
    try:
        moment = parse_time(start)
    except InvalidInput:
        raise InvalidInput(f"{start!r} is not beginning, end, a position or an ISO-8601 time") from None
    return _before_first(reads, '"at" >= ?', [to_micros(moment)])


def _parsed(log: Log, log_id: str, text: str) -> list[Position]:
    pairs = [part.split(".") for part in text.split(",")]
    positions = [Position(int(pair[0]), int(pair[-1])) for pair in pairs]
    is_malformed = len(positions) != log.identity.partitions or any(seq > top for top, seq in positions)
    if log_id == log.identity.log_id and is_malformed:
        raise InvalidInput("the position is incomplete or altered")
    if reason := mismatch_of(log, {n: Bookmark(log_id, at, None) for n, at in enumerate(positions)}):
        raise LogMismatch(f"the position {reason}")
    return positions


def _after_seq(reads: Reads, thread_id: str, seq: int) -> list[Position]:
    positions = _before_first(reads, "thread_id = ? AND seq > ?", [thread_id, seq])
    partition = reads.partition_of(thread_id)
    if seq > (end := reads.log.ends()[partition]):
        raise InvalidInput(f"seq {seq} is past the end of the thread's partition, which is {end}")
    return positions


def _before_first(reads: Reads, condition: str, parameters: Sequence[object]) -> list[Position]:
    """Just before each partition's first event that meets the condition, or else at its end."""
    projector = reads.projector
    query = f"""SELECT partition, min(commit_seq), arg_min(seq, (commit_seq, seq)) - 1
        FROM replay.facts WHERE {condition} GROUP BY partition"""

    def find() -> list[Position]:
        firsts = {row[0]: Position(*row[1:]) for row in projector.database.query(query, parameters)}
        return [firsts.get(number, Position.after(end)) for number, end in enumerate(projector.positions)]

    return blocking(reads.stored(find))
