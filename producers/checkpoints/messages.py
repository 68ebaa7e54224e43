"""Serializing a list of chat messages at the cost of its new ones.

The bytes are those of LangGraph's serializer. Each message's fields are compared with what was
serialized before, by content, so one that was changed in place is never missed.
"""

from typing import Any, NamedTuple

import ormsgpack
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from langgraph.checkpoint.serde.base import SerializerProtocol

CACHE_BYTES = 48 * 2**20
_ENTRY_BYTES = 300
_set = object.__setattr__
_MESSAGE_TYPES = frozenset({AIMessage, HumanMessage, SystemMessage, ToolMessage})

# With these, packing refuses all but exact built-in types, so equal bytes mean equal fields.
_PLAIN_ONLY = (
    ormsgpack.OPT_PASSTHROUGH_BIG_INT
    | ormsgpack.OPT_PASSTHROUGH_DATACLASS
    | ormsgpack.OPT_PASSTHROUGH_DATETIME
    | ormsgpack.OPT_PASSTHROUGH_ENUM
    | ormsgpack.OPT_PASSTHROUGH_SUBCLASS
    | ormsgpack.OPT_PASSTHROUGH_TUPLE
    | ormsgpack.OPT_PASSTHROUGH_UUID
)


class _Dumped(NamedTuple):
    message_type: type
    fields: bytes
    serialized: bytes


class _Loaded(NamedTuple):
    message_type: type[BaseMessage]
    fields: bytes
    fields_set: set[str]


def _packed_fields(message: Any) -> bytes | None:
    if type(message) not in _MESSAGE_TYPES or message.__pydantic_extra__ or message.__pydantic_private__:
        return None
    try:
        return ormsgpack.packb(message.__dict__, option=_PLAIN_ONLY)
    except ormsgpack.MsgpackEncodeError:
        return None


def _array_header(length: int) -> bytes:
    if length < 16:
        return bytes([0x90 | length])
    return b"\xdc" + length.to_bytes(2) if length < 2**16 else b"\xdd" + length.to_bytes(4)


class MessageCache:
    """For LangGraph's own msgpack serializer only. Emptied when full, so that a hit costs one look-up."""

    def __init__(self) -> None:
        self._dumped: dict[str | None, _Dumped] = {}
        self._loaded: dict[bytes, _Loaded] = {}
        self._size = 0

    def dumps(self, serde: SerializerProtocol, value: Any) -> tuple[str, bytes]:
        if type(value) is not list or not value or type(value[0]) not in _MESSAGE_TYPES:
            return serde.dumps_typed(value)
        parts = [b""]
        for message in value:
            fields = _packed_fields(message)
            known = fields and type(message.id) is str and self._dumped.get(message.id)
            if known and known[1] == fields and known[0] is type(message):
                parts.append(known[2])
                continue
            kind, serialized = serde.dumps_typed(message)
            if kind != "msgpack":
                return serde.dumps_typed(value)
            # Checked again, since LangGraph gives a message its id from another thread.
            if fields and type(message.id) is str and fields == _packed_fields(message):
                self._make_room(len(fields))
                self._dumped[message.id] = _Dumped(type(message), fields, serialized)
            parts.append(serialized)
        parts[0] = _array_header(len(parts) - 1)
        return "msgpack", b"".join(parts)

    def loads(self, serde: SerializerProtocol, kind: str, data: bytes) -> Any:
        if kind != "msgpack":
            return serde.loads_typed((kind, data))

        def load_object(code: int, payload: bytes) -> Any:
            if known := self._loaded.get(payload):
                return _fresh_copy(known)
            loaded = serde.loads_typed(("msgpack", ormsgpack.packb(ormsgpack.Ext(code, payload))))
            # Some versions give None for an object whose class is gone. The next checkpoint would keep that.
            if loaded is None:
                raise ValueError("it holds an object whose class cannot be imported or built")
            if fields := _packed_fields(loaded):
                self._make_room(len(fields))
                self._loaded[payload] = _Loaded(type(loaded), fields, set(loaded.model_fields_set))
            return loaded

        return ormsgpack.unpackb(data, ext_hook=load_object, option=ormsgpack.OPT_NON_STR_KEYS)

    def _make_room(self, size: int) -> None:
        if self._size > CACHE_BYTES:
            self.clear()
        self._size += 2 * size + _ENTRY_BYTES

    def clear(self) -> None:
        self._dumped, self._loaded, self._size = {}, {}, 0


def _fresh_copy(known: _Loaded) -> BaseMessage:
    message = object.__new__(known[0])
    # What `__setstate__` does, in half the time.
    _set(message, "__dict__", ormsgpack.unpackb(known[1]))
    _set(message, "__pydantic_fields_set__", known[2].copy())
    _set(message, "__pydantic_extra__", {})
    _set(message, "__pydantic_private__", None)
    return message
