"""Finding the stretches of new bytes that earlier bytes already hold.

A short probe is searched for, and each hit is grown in both directions. Searching and comparing
run in C, so the work in Python goes by the number of differences and not by the size.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

MIN_COPY_BYTES = 256
_PROBE_BYTES = 64
_LONG_PROBE_BYTES = 8192
_SOURCE_BYTES_PER_NEW_BYTE = 32
_SCANS_ALLOWED = 64


class Copy(NamedTuple):
    start: int
    length: int
    source: int
    source_start: int


def find_copies(data: bytes, sources: Sequence[bytes]) -> list[Copy]:
    """Copies that do not overlap, by their start. The first source should be the likeliest."""
    copies: list[Copy] = []
    gaps = [range(len(data))]
    for number, source in enumerate(sources):
        if gaps := [gap for gap in gaps if len(gap) >= MIN_COPY_BYTES]:
            gaps = _match(data, gaps, source, number, copies)
    return sorted(copies)


def _match(data: bytes, gaps: Sequence[range], source: bytes, number: int, copies: list[Copy]) -> list[range]:
    """Add what `source` holds of the gaps to `copies`, and return what is left."""
    whole = range(len(source))
    budget = _SCANS_ALLOWED * (len(source) + sum(map(len, gaps)))
    # Each gap comes with the part of the source that lies between its matched neighbours.
    pending = [(gap, whole if number == 0 else range(0)) for gap in gaps]
    left = []
    while pending:
        gap, between = pending.pop()
        region = whole if len(source) <= _SOURCE_BYTES_PER_NEW_BYTE * len(gap) else between
        copy = None
        if min(len(gap), len(region)) >= MIN_COPY_BYTES and budget > 0:
            budget -= max(len(gap), len(region))
            copy = _one_copy(data, gap, source, region, number)
        if copy is None:
            left.append(gap)
            continue
        copies.append(copy)
        start, length, _, source_start = copy
        pending.append((range(gap.start, start), range(between.start, source_start)))
        pending.append((range(start + length, gap.stop), range(source_start + length, between.stop)))
    return left


def _one_copy(data: bytes, gap: range, source: bytes, region: range, number: int) -> Copy | None:
    for here, there in _hits(data, gap, source, region):
        before = _common(data, here, source, there, min(here - gap.start, there), backwards=True)
        after = _common(data, here, source, there, min(gap.stop - here, len(source) - there), backwards=False)
        if before + after >= MIN_COPY_BYTES:
            return Copy(here - before, before + after, number, there - before)
    return None


def _hits(data: bytes, gap: range, source: bytes, region: range) -> Iterator[tuple[int, int]]:
    """Places in `data` and `source` that begin alike. Probes come from the shorter of the two ranges."""
    from_source = len(region) <= len(gap)
    (short, short_range), (long, long_range) = [(source, region), (data, gap)][:: 1 if from_source else -1]
    for offset, length in _probes(len(short_range)):
        start = short_range.start + offset
        probe = short[start : start + length]
        found = long_range.start + offset
        if not long.startswith(probe, found, long_range.stop):
            found = long.find(probe, long_range.start, long_range.stop)
        if found >= 0:
            yield (found, start) if from_source else (start, found)


def _probes(size: int) -> Iterator[tuple[int, int]]:
    if size >= 4 * _LONG_PROBE_BYTES:
        yield size // 2, _LONG_PROBE_BYTES  # In repetitive data, only a long probe finds its true place.
    yield size // 2, _PROBE_BYTES
    if size >= 16 * MIN_COPY_BYTES:
        for sixteenth in (12, 4, 14, 2, 15, 1):
            yield size * sixteenth // 16, _PROBE_BYTES
        yield size - 2 * MIN_COPY_BYTES, _PROBE_BYTES
        yield MIN_COPY_BYTES, _PROBE_BYTES


def _common(a: bytes, at_a: int, b: bytes, at_b: int, most: int, *, backwards: bool) -> int:
    """How many bytes agree, going on from the two places."""
    view = memoryview(b)

    def agree(skip: int, count: int) -> bool:
        shift = -skip - count if backwards else skip
        return a.startswith(view[at_b + shift : at_b + shift + count], at_a + shift)

    # Most matches run to the end, or up to a list's header, so try nearly all of it first.
    agreed = most - 8 if most > 8 and agree(0, most - 8) else 0
    unknown = most - agreed
    if agree(agreed, unknown):
        return most
    while unknown > 1:
        half = unknown // 2
        if agree(agreed, half):
            agreed, unknown = agreed + half, unknown - half
        else:
            unknown = half
    return agreed
