"""Laying events out as the records of one group, in fragments where one is too large."""

import struct
from collections.abc import Sequence

from threadlog.schemas.base import Event, Stamp
from threadlog.schemas.codec import Body, encode, encode_body, group_encoder
from threadlog.schemas.control import Fragment

# With its stamp, a record stays well under the 1 MiB that a Kafka broker accepts by default.
FRAGMENT_BYTES = 768 * 2**10

Member = tuple[Event, Body, int]
"""An event, its encoded body and the epoch under which it is written."""

_KEY = struct.Struct(">qqi")


def record_key(stamp: Stamp) -> bytes:
    return _KEY.pack(stamp.writer, stamp.number, stamp.position)


def lay_out(members: Sequence[Member], template: Stamp) -> list[tuple[Stamp, Event, bytes]]:
    """Each record's stamp, event and bytes. `template` gives all of the stamp that the group shares."""
    thread_id, at, writer, number, _, _, basis, role, _ = template
    pieces: list[Member] = []
    for member in members:
        _, body, epoch = member
        if len(body.fields) <= FRAGMENT_BYTES:
            pieces.append(member)
        else:
            fragments = _fragments(encode(template._replace(epoch=epoch), body))
            pieces += [(fragment, encode_body(fragment), epoch) for fragment in fragments]
    stamps = [
        Stamp(thread_id, at, writer, number, position, len(pieces), basis, role, piece[2])
        for position, piece in enumerate(pieces)
    ]
    record = group_encoder(stamps[0])
    return [
        (stamps[position], event, record(position, epoch, body))
        for position, (event, body, epoch) in enumerate(pieces)
    ]


def _fragments(record: bytes) -> list[Fragment]:
    starts = range(0, len(record), FRAGMENT_BYTES)
    return [
        Fragment(part=part, parts=len(starts), data=record[start : start + FRAGMENT_BYTES])
        for part, start in enumerate(starts)
    ]
