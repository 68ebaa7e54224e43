"""Graph state as plain data. Nothing that a record names is imported, built or called."""

from collections.abc import Callable
from typing import Any

import ormsgpack
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import EXT_DELTA_SNAPSHOT

from threadlog.producers.checkpoints.saver import Checkpointer
from threadlog.producers.engine import Engine
from threadlog.schemas.errors import Refusal
from threadlog.schemas.values import as_strict_json, load_json

_MAX_NESTED_OBJECTS = 32


class PlainSerializer:
    """Reads what LangGraph's serializer wrote. An object becomes its fields, with its name as `__class__`."""

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        raise Refusal("plain state can only be read")

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        kind, payload = data
        readers: dict[str, Callable[[bytes], Any]] = {
            "null": lambda _: None,
            "bytes": bytes,
            "bytearray": bytes,
            "json": load_json,
            "msgpack": _unpacked,
        }
        return readers[kind](payload) if kind in readers else {"__opaque__": kind, "bytes": len(payload)}


def _unpacked(payload: bytes, depth: int = 0) -> Any:
    def described(code: int, inner: bytes) -> Any:
        if depth == _MAX_NESTED_OBJECTS:
            return {"__opaque__": "nested too deeply", "bytes": len(inner)}
        match _unpacked(inner, depth + 1):
            case snapshot if code == EXT_DELTA_SNAPSHOT:
                return snapshot
            case [str(module), str(name), dict(fields), *_]:
                return fields | {"__class__": f"{module}.{name}"}
            case [str(module), str(name), value, *_]:
                return {"__class__": f"{module}.{name}", "value": value}
            case other:
                return {"__opaque__": f"msgpack extension {code}", "value": other}

    return ormsgpack.unpackb(payload, ext_hook=described, option=ormsgpack.OPT_NON_STR_KEYS)


async def plain_state(
    engine: Engine, serde: SerializerProtocol | None, config: RunnableConfig
) -> dict[str, Any] | None:
    """Of the handle's serializer, only the cipher is used."""
    plain: SerializerProtocol = PlainSerializer()
    if type(serde) is EncryptedSerializer:
        plain = EncryptedSerializer(serde.cipher, plain)
    checkpointer = Checkpointer(engine, plain)
    found = await checkpointer.aget_tuple(config)
    if found is None:
        return None
    values = found.checkpoint["channel_values"]
    counted = found.metadata.get("counters_since_delta_snapshot")
    # Only the graph's own reducer could join a delta channel's writes, so they are shown as they are.
    if isinstance(counted, dict) and (channels := [channel for channel in counted if channel not in values]):
        histories = await checkpointer.aget_delta_channel_history(config=found.config, channels=channels)
        for channel, history in histories.items():
            values[channel] = {
                "seed": history.get("seed"),
                "writes": [write[2] for write in history["writes"]],
            }
    state = {
        **found.config["configurable"],
        "parent_checkpoint_id": found.parent_config and found.parent_config["configurable"]["checkpoint_id"],
        "created_at": found.checkpoint.get("ts"),
        "metadata": found.metadata,
        "values": values,
        "pending_writes": [
            {"task_id": task_id, "channel": channel, "value": value}
            for task_id, channel, value in found.pending_writes or ()
        ],
    }
    as_json: dict[str, Any] = as_strict_json(state)
    return as_json
