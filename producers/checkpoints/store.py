"""Writing and reading a thread's state as serialized values. Shared by all copies of a checkpointer."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar

from threadlog.log.facts import WouldBlock
from threadlog.log.lru import WeightedCache
from threadlog.producers.checkpoints.decoding import Decoder
from threadlog.producers.checkpoints.encoding import (
    SHARED_GROUP_BYTES,
    Encoder,
    Key,
    Recent,
    is_worth_knowing,
    placed_at,
    with_newest,
)
from threadlog.producers.checkpoints.messages import MessageCache
from threadlog.producers.checkpoints.serializing import MAX_STATE_BYTES, Raw, Serializer
from threadlog.producers.command import Command
from threadlog.producers.engine import Engine
from threadlog.producers.ownership import acting_for
from threadlog.producers.rules.fencing import Fence, require_executing
from threadlog.projections.state import Thread
from threadlog.schemas.base import Event, Fact, check_thread_id
from threadlog.schemas.checkpoints import StateEvent
from threadlog.schemas.errors import LimitExceeded

T = TypeVar("T")
RECENT_BYTES = 96 * 2**20
_NOTED_CHANNELS = 50_000


class StateStore:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.messages = MessageCache()
        self._recent: WeightedCache[str, Recent] = WeightedCache(RECENT_BYTES)
        self.channels_of: WeightedCache[tuple[str, str, str], set[str]] = WeightedCache(_NOTED_CHANNELS)
        """By thread, namespace and id, the channels that have a value in a recent checkpoint."""

    def note_channels(self, checkpoint: tuple[str, str, str], raws: Sequence[Raw]) -> None:
        self.channels_of.put(checkpoint, {raw.channel for raw in raws}, len(raws))

    def knows(self, thread_id: str) -> bool:
        return self._recent.get(thread_id) is not None

    def forget(self) -> None:
        self._recent.clear()
        self.channels_of.clear()
        self.messages.clear()

    async def save(
        self,
        thread_id: str,
        serializer: Serializer,
        event_type: type[StateEvent],
        fields: dict[str, Any],
        raws: Sequence[Raw],
        fences: Sequence[Fence],
    ) -> None:
        """Append one event of `event_type`, made of `fields` and the encoded values."""
        if (size := sum(len(raw.data) for raw in raws)) > MAX_STATE_BYTES:
            raise LimitExceeded(f"a state of {size} bytes is past the limit of {MAX_STATE_BYTES}")
        acting = acting_for.get()
        encoder: Encoder

        def decide(thread: Thread, now: int) -> list[Event]:
            nonlocal encoder
            if acting is not None and acting in fences:
                require_executing(thread, acting)
            recent = self._recent.get(thread_id) or {}
            if erased_seq := thread.head.gate.erased_seq:
                recent = {key: known for key, known in recent.items() if known.seq > erased_seq}
            encoder = Encoder(recent, self._decoder(thread.partition, serializer, {}, quick=False).value_at)
            for raw in raws:
                encoder.add((fields["checkpoint_ns"], raw.channel, fields.get("task_id")), raw)
            cipher, literals = serializer.seal(encoder.literals)
            return [event_type(**fields, values=encoder.values, literals=literals, cipher=cipher)]

        def learn(thread: Thread, facts: Sequence[Fact]) -> None:
            self._learn(thread_id, placed_at(facts[0].seq, encoder.newest), encoder.absorbed)

        command = Command(
            check_thread_id(thread_id),
            decide,
            learn,
            fences,
            joins_below_bytes=SHARED_GROUP_BYTES,
            size=size,
        )
        await self.engine.committer.run(command)

    async def read(self, thread_id: str, serializer: Serializer, work: Callable[[Decoder], T]) -> T:
        """Do `work` here if memory has nearly all that it needs, and off the event loop if not."""
        reads = self.engine.reads
        partition, recent = reads.partition_of(thread_id), self._recent.get(thread_id) or {}
        try:
            return work(self._decoder(partition, serializer, recent, quick=True))
        except WouldBlock:
            return await reads.call(lambda: work(self._decoder(partition, serializer, recent, quick=False)))

    def channels(self, thread_id: str, decoder: Decoder, seq: int, *, as_base: bool) -> list[Raw]:
        """A checkpoint's values. With `as_base`, the thread's next values are stored against them."""
        [event] = decoder.events([seq])
        raws: list[Raw] = []
        newest: Recent = {}
        for slot, value in enumerate(event.values):
            known = decoder.known(seq, slot)
            raws.append(raw := Raw(value.channel, value.type, known.data))
            if is_worth_knowing(raw):
                newest[event.checkpoint_ns, value.channel, None] = known
        if as_base:
            self._learn(thread_id, newest)
        return raws

    def _learn(self, thread_id: str, newest: Recent, absorbed: Collection[Key] = ()) -> None:
        recent = self._recent.get(thread_id)
        if newest or recent is None:
            recent = with_newest(recent or {}, newest, absorbed)
            self._recent.put(thread_id, recent, 500 + sum(len(known.data) + 300 for known in recent.values()))

    def _decoder(self, partition: int, serializer: Serializer, recent: Recent, *, quick: bool) -> Decoder:
        return Decoder(self.engine.projector.reader, partition, serializer, recent, quick=quick)
