"""Which records an erasure takes: all of its thread's before it, void ones too, except earlier erasures."""

from collections.abc import Callable, Iterator, Mapping

from threadlog.log.interface import Erasures
from threadlog.schemas.codec import stamp_of

Read = Callable[[int, int, int], list[tuple[int, bytes]]]


def thread_of(record: bytes) -> str | None:
    stamp = stamp_of(record)
    return stamp.thread_id if stamp else None


def is_erased(erased_at: Mapping[str, int], seq: int, record: bytes) -> bool:
    stamp = stamp_of(record)
    return stamp is not None and stamp.role != "erasure" and seq < erased_at.get(stamp.thread_id, 0)


def records_of(read: Read, partition: int, after: int, through: int) -> Iterator[tuple[int, bytes]]:
    while batch := read(partition, after, through):
        yield from batch
        after = batch[-1][0]


def erased_seqs(read: Read, erasures: Erasures) -> dict[int, list[int]]:
    return {
        partition: [
            seq
            for seq, record in records_of(read, partition, 0, max(erased_at.values()))
            if is_erased(erased_at, seq, record)
        ]
        for partition, erased_at in erasures.items()
    }
