"""From a thread to its partition, as Kafka's Java client maps a key."""

import struct
from functools import lru_cache

_MULTIPLIER = 0x5BD1E995
_SEED = 0x9747B28C
_MASK = 0xFFFFFFFF


@lru_cache(maxsize=16_384)
def partition_of(thread_id: str, partitions: int) -> int:
    return (_murmur2(thread_id.encode(errors="surrogatepass")) & 0x7FFFFFFF) % partitions


def _murmur2(data: bytes) -> int:
    """Written out, since importing kafka-python's would slow the start of every embedded command."""
    whole = len(data) & ~3
    state = _SEED ^ len(data)
    for (word,) in struct.iter_unpack("<I", data[:whole]):
        word = word * _MULTIPLIER & _MASK
        state = (state * _MULTIPLIER ^ (word ^ word >> 24) * _MULTIPLIER) & _MASK
    if whole < len(data):
        state = (state ^ int.from_bytes(data[whole:], "little")) * _MULTIPLIER & _MASK
    state = (state ^ state >> 13) * _MULTIPLIER & _MASK
    return state ^ state >> 15
