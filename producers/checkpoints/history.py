"""Work over many checkpoints of a thread: the history of delta channels, and copying."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from langgraph.checkpoint.base import DeltaChannelHistory
from langgraph.checkpoint.serde.jsonplus import EXT_DELTA_SNAPSHOT

from threadlog.producers.checkpoints.decoding import Decoder
from threadlog.producers.checkpoints.serializing import Raw, Serializer
from threadlog.producers.checkpoints.store import StateStore
from threadlog.producers.rules import checkpoints as rules
from threadlog.projections.state import Saved, Thread
from threadlog.schemas.checkpoints import CheckpointSaved, StateEvent, WritesSaved
from threadlog.schemas.values import load_json

_ANCESTORS_AT_ONCE = 48
_CONTROL_CHANNELS = ("__", "branch:", "join:", "start:")
_EXTENSION_CODE_AT = {0xC7: 2, 0xC8: 3, 0xC9: 5} | dict.fromkeys(range(0xD4, 0xD9), 1)
_ENCODED_FIELDS = ("values", "literals", "cipher")


def pending_writes(
    decoder: Decoder, seqs: Sequence[int], channels: Sequence[str] | None = None
) -> list[tuple[str, Raw]]:
    events = [
        (seq, e) for seq, e in zip(seqs, decoder.events(seqs), strict=True) if isinstance(e, WritesSaved)
    ]
    return [
        (task_id, decoder.raw(seq, slot))
        for task_id, seq, slot in rules.standing_writes(events)
        if channels is None or decoder.value_at(seq, slot).channel in channels
    ]


async def delta_history(
    store: StateStore, serializer: Serializer, thread_id: str, target: Saved | None, channels: Sequence[str]
) -> dict[str, DeltaChannelHistory]:
    """Each channel's nearest stored value among the target's ancestors, and the writes since."""
    histories: dict[str, DeltaChannelHistory] = {channel: {"writes": []} for channel in channels}
    visited = set()
    while target is not None and (
        unseeded := [c for c, history in histories.items() if "seed" not in history]
    ):
        nearest = await store.engine.reads.thread(thread_id, partial(_ancestors, target), "checkpoints")
        nearest = [located for located in nearest if located.checkpoint.seq not in visited]
        nearest = list({located.checkpoint.seq: located for located in nearest}.values())  # Parents may loop.
        visited |= {located.checkpoint.seq for located in nearest}
        writes, seeds = await store.read(thread_id, serializer, partial(_walk, nearest, unseeded))
        for task_id, raw in writes:
            histories[raw.channel]["writes"].append((task_id, raw.channel, serializer.loads(raw)))
        for raw in seeds:
            histories[raw.channel]["seed"] = serializer.loads(raw)
        target = nearest[-1].checkpoint if len(nearest) == _ANCESTORS_AT_ONCE else None
    for history in histories.values():
        history["writes"].reverse()
    return histories


def _ancestors(child: Saved, thread: Thread) -> list[rules.Located]:
    return rules.ancestors(thread.checkpoints, child, _ANCESTORS_AT_ONCE)


def _walk(
    ancestors: Sequence[rules.Located], channels: Sequence[str], decoder: Decoder
) -> tuple[list[tuple[str, Raw]], list[Raw]]:
    """Writes, newest first, back to and including the ancestor that holds each channel's value."""
    writes: list[tuple[str, Raw]] = []
    seeds: list[Raw] = []
    for checkpoint, write_seqs in ancestors:
        writes += reversed(pending_writes(decoder, write_seqs, channels))
        [event] = decoder.events([checkpoint.seq])
        slots = [slot for slot, value in enumerate(event.values) if slot and value.channel in channels]
        seeds += [decoder.raw(checkpoint.seq, slot) for slot in slots]
        channels = [channel for channel in channels if all(seed.channel != channel for seed in seeds)]
        if not channels:
            break
    return writes, seeds


async def delta_channels(store: StateStore, serializer: Serializer, thread_id: str) -> list[str]:
    """The channels that the latest checkpoint keeps as deltas, known by their counters or snapshots."""
    latest = await store.engine.reads.thread(thread_id, lambda t: t.checkpoints.find(""), "checkpoints")
    if latest is None:
        return []
    event, raws = await store.read(thread_id, serializer, partial(_whole_event, store, thread_id, latest.seq))
    assert isinstance(event, CheckpointSaved)
    counted = load_json(event.metadata).get("counters_since_delta_snapshot") or {}
    return sorted({*counted, *(raw.channel for raw in raws if _is_delta_snapshot(raw))})


def _is_delta_snapshot(raw: Raw) -> bool:
    """Read from the msgpack extension header, which spares building the value."""
    code_at = _EXTENSION_CODE_AT.get(raw.data[0]) if raw.type == "msgpack" else None
    return code_at is not None and raw.data[code_at] == EXT_DELTA_SNAPSHOT


async def copy_thread(store: StateStore, serializer: Serializer, source: str, target: str) -> None:
    """Oldest first, so that an interrupted copy is a true earlier state. The copy shares no bytes."""
    entries = await store.engine.reads.thread(source, lambda t: list(t.checkpoints.entries), "checkpoints")
    if any(entry.pruned for entry in entries) and not await _needs_ancestors(
        store, serializer, source, entries
    ):
        entries = [entry for entry in entries if not entry.pruned]
    fences = store.engine.ownership.fences(target, None)
    for entry in entries:
        event, raws = await store.read(source, serializer, partial(_whole_event, store, source, entry.seq))
        fields: dict[str, Any] = {name: value for name, value in event if name not in _ENCODED_FIELDS}
        await store.save(target, serializer, type(event), fields | {"pruned": entry.pruned}, raws, fences)


def _whole_event(
    store: StateStore, thread_id: str, seq: int, decoder: Decoder
) -> tuple[StateEvent, list[Raw]]:
    [event] = decoder.events([seq])
    # As a base, each checkpoint spares the next one its whole chain.
    return event, store.channels(thread_id, decoder, seq, as_base=not isinstance(event, WritesSaved))


async def _needs_ancestors(
    store: StateStore, serializer: Serializer, thread_id: str, entries: Sequence[Saved]
) -> bool:
    """Whether a listed checkpoint has a channel that was written to, yet holds no value for it."""
    for entry in entries:
        if not entry.pruned and not entry.is_writes:
            _, raws = await store.read(
                thread_id, serializer, partial(_whole_event, store, thread_id, entry.seq)
            )
            absent = serializer.loads(raws[0])["channel_versions"].keys() - {raw.channel for raw in raws}
            if any(not channel.startswith(_CONTROL_CHANNELS) for channel in absent):
                return True
    return False
