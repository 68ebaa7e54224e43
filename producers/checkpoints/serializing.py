"""Values to bytes and back, with encryption applied after differencing rather than before."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import zstandard
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from pydantic import BaseModel

from threadlog.producers.checkpoints.messages import MessageCache
from threadlog.schemas.checkpoints import StateEvent
from threadlog.schemas.errors import CheckpointUnreadable, InvalidInput
from threadlog.schemas.runs import Serialized
from threadlog.schemas.values import clean_text

MAX_STATE_BYTES = 250 * 2**20

_COMPRESSION_LEVEL = 1


class _Zstd(threading.local):
    """Making a compressor takes longer than compressing a message."""

    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(_COMPRESSION_LEVEL)


_zstd = _Zstd()


class Raw(NamedTuple):
    """A channel's value, serialized."""

    channel: str
    type: str
    data: bytes


class Serializer:
    """Ciphertext differs each time, so an `EncryptedSerializer` is taken apart into its two halves."""

    def __init__(self, serde: SerializerProtocol, messages: MessageCache) -> None:
        self._whole = serde
        self._cipher = serde.cipher if type(serde) is EncryptedSerializer else None
        self._serde = serde.serde if type(serde) is EncryptedSerializer else serde
        self._messages = messages if type(self._serde) is JsonPlusSerializer else None

    def dumps(self, channel: str, value: Any) -> Raw:
        dump = partial(self._messages.dumps, self._serde) if self._messages else self._serde.dumps_typed
        return Raw(channel, *_dumped(f"the value of channel {channel!r}", dump, value))

    def loads(self, raw: Raw) -> Any:
        try:
            if self._messages:
                return self._messages.loads(self._serde, raw.type, raw.data)
            return self._serde.loads_typed((raw.type, raw.data))
        except Exception as error:  # A serializer may raise anything.
            raise CheckpointUnreadable(
                f"the value of channel {raw.channel!r} cannot be read: {error}"
            ) from error

    def seal(self, literals: bytes) -> tuple[str | None, bytes]:
        """The cipher's name, and the bytes as they are stored."""
        compressed = _zstd.compressor.compress(literals) if literals else b""
        return self._cipher.encrypt(compressed) if self._cipher else (None, compressed)

    def unseal(self, event: StateEvent) -> bytes:
        where = f"checkpoint {event.checkpoint_id}"
        if (event.cipher is None) != (self._cipher is None):
            state = "is encrypted, and no" if event.cipher else "is not encrypted, though an"
            raise CheckpointUnreadable(f"{where} {state} EncryptedSerializer was given")
        try:
            sealed = event.literals
            compressed = self._cipher.decrypt(event.cipher or "", sealed) if self._cipher else sealed
            if compressed and zstandard.frame_content_size(compressed) > MAX_STATE_BYTES:
                raise ValueError("it claims to be larger than any state")
            return zstandard.decompress(compressed) if compressed else b""
        except Exception as error:  # A cipher may raise anything.
            raise CheckpointUnreadable(f"{where} cannot be decrypted or decompressed: {error}") from error

    def pack(self, what: str, value: Any) -> Serialized:
        """A value that stands alone, such as a run's input."""
        kind, data = _dumped(what, self._whole.dumps_typed, value)
        return Serialized(type=kind, data=data)

    def unpack(self, packed: Serialized) -> Any:
        if self._cipher and "+" not in packed.type:
            raise CheckpointUnreadable(
                "a stored value is not encrypted, though an EncryptedSerializer was given"
            )
        try:
            return self._whole.loads_typed((packed.type, packed.data))
        except Exception as error:
            raise CheckpointUnreadable(f"a stored value cannot be read: {error}") from error


def _dumped(what: str, dump: Callable[[Any], tuple[str, bytes]], value: Any) -> tuple[str, bytes]:
    try:
        try:
            kind, data = dump(value)
        except TypeError:
            kind, data = dump(_with_encodable_keys(value))
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise InvalidInput(f"{what} cannot be serialized: {error}") from error
    return kind, bytes(data)


def _with_encodable_keys(value: Any) -> Any:
    """LangGraph's serializer replaces half a surrogate pair in a value, but refuses one in a key."""
    if type(value) is dict:
        return {
            clean_text(key) if type(key) is str else key: _with_encodable_keys(item)
            for key, item in value.items()
        }
    if type(value) in (list, tuple):
        return type(value)(map(_with_encodable_keys, value))
    if isinstance(value, BaseModel):
        return value.model_copy(update=_with_encodable_keys(vars(value)))
    return value
