"""`log.checkpointer`: LangGraph's checkpoint interface, for sync and async callers alike."""

import random
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    get_checkpoint_id,
    get_checkpoint_metadata,
)
from langgraph.checkpoint.serde.base import SerializerProtocol

from threadlog.producers.checkpoints import history
from threadlog.producers.checkpoints.decoding import Decoder
from threadlog.producers.checkpoints.encoding import SKELETON
from threadlog.producers.checkpoints.listing import list_checkpoints, threads_of_runs
from threadlog.producers.checkpoints.serializing import Raw, Serializer
from threadlog.producers.checkpoints.store import StateStore
from threadlog.producers.command import Command, no_answer
from threadlog.producers.engine import Engine
from threadlog.producers.ownership import acting_for
from threadlog.producers.rules import checkpoints as rules
from threadlog.producers.rules.fencing import Fence
from threadlog.projections.state import Checkpoints
from threadlog.projections.waiting import blocking, blocking_iterator
from threadlog.schemas.base import Event, check_thread_id
from threadlog.schemas.checkpoints import CheckpointSaved, WritesSaved
from threadlog.schemas.errors import CheckpointUnreadable, InvalidInput
from threadlog.schemas.redaction import redacted
from threadlog.schemas.values import dump_json, load_json


class Checkpointer(BaseCheckpointSaver[str]):
    """LangGraph makes shallow copies with another `serde`, so all that changes lives in `store`."""

    def __init__(self, engine: Engine, serde: SerializerProtocol | None = None) -> None:
        super().__init__(serde=serde)
        self.store = StateStore(engine)
        self._engine = engine

    @property
    def serializer(self) -> Serializer:
        return Serializer(self.serde, self.store.messages)

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        """Every channel is compared by content: `new_versions` would miss one that was changed in place."""
        thread_id, checkpoint_ns = _place(config)
        serializer = self.serializer
        skeleton = {name: value for name, value in checkpoint.items() if name != "channel_values"}
        raws = [
            serializer.dumps(*item) for item in [(SKELETON, skeleton), *checkpoint["channel_values"].items()]
        ]
        described = redacted(get_checkpoint_metadata(config, metadata))
        run_id, fences = self._writer(config, thread_id, described.get("run_id"))
        parent_id = get_checkpoint_id(config) or None
        if parent_id and not self.store.knows(thread_id):
            await self._use_as_base(config)
        if parent_id:
            raws += await self._inherited(config, checkpoint, metadata, new_versions)
        fields = {
            "run_id": run_id,
            "checkpoint_ns": checkpoint_ns,
            "checkpoint_id": checkpoint["id"],
            "parent_checkpoint_id": parent_id,
            "metadata": dump_json(described),
        }
        await self.store.save(thread_id, serializer, CheckpointSaved, fields, raws, fences)
        self.store.note_channels((thread_id, checkpoint_ns, checkpoint["id"]), raws)
        return _config(thread_id, checkpoint_ns, checkpoint["id"])

    async def _inherited(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> list[Raw]:
        """A graph keeps the version of a channel that it does not know, and leaves the value to its saver."""
        versions = checkpoint["channel_versions"]
        deltas = metadata.get("counters_since_delta_snapshot") or ()
        absent = set(versions).difference(checkpoint["channel_values"], new_versions, deltas)
        noted = self.store.channels_of.get((*_place(config), get_checkpoint_id(config) or ""))
        if not (absent if noted is None else absent & noted):
            return []
        thread_id, located = await self._locate(config)
        if located is None:
            return []
        load = partial(self.store.channels, thread_id, seq=located.checkpoint.seq, as_base=False)
        try:
            skeleton, *raws = await self.store.read(thread_id, self.serializer, load)
            before = self.serializer.loads(skeleton)["channel_versions"]
        except CheckpointUnreadable:
            return []
        return [r for r in raws if r.channel in absent and before.get(r.channel) == versions[r.channel]]

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        thread_id, checkpoint_ns = _place(config)
        serializer = self.serializer
        raws = [serializer.dumps(channel, value) for channel, value in writes]
        run_id, fences = self._writer(config, thread_id, None)
        fields = {
            "run_id": run_id,
            "checkpoint_ns": checkpoint_ns,
            "checkpoint_id": get_checkpoint_id(config),
            "task_id": task_id,
            "task_path": task_path,
            "indexes": [WRITES_IDX_MAP.get(raw.channel, index) for index, raw in enumerate(raws)],
        }
        if raws:
            await self.store.save(thread_id, serializer, WritesSaved, fields, raws, fences)

    def _writer(
        self, config: RunnableConfig, thread_id: str, described_run: object
    ) -> tuple[str | None, Sequence[Fence]]:
        """The run that a write belongs to, and this handle's claim to it."""
        acting = acting_for.get()
        if acting is not None and acting.thread_id == thread_id:
            return acting.run_id, (acting,)
        named = (config.get("metadata") or {}).get("run_id") or config["configurable"].get("run_id")
        fences = self._engine.ownership.fences(thread_id, str(named) if named else None)
        run_id = described_run or named or (fences[0].run_id if fences else None)
        return str(run_id) if run_id else None, fences

    async def _use_as_base(self, config: RunnableConfig) -> None:
        thread_id, located = await self._locate(config)
        if located is not None:
            load = partial(self.store.channels, thread_id, seq=located.checkpoint.seq, as_base=True)
            with suppress(CheckpointUnreadable):  # The new checkpoint is then stored whole.
                await self.store.read(thread_id, self.serializer, load)

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        thread_id, located = await self._locate(config)
        return None if located is None else await self._load(thread_id, located, as_base=True)

    async def _locate(self, config: RunnableConfig) -> tuple[str, rules.Located | None]:
        thread_id, checkpoint_ns = _place(config)
        checkpoint_id = get_checkpoint_id(config) or None
        return thread_id, await self._engine.reads.thread(
            thread_id,
            lambda thread: rules.locate(thread.checkpoints, checkpoint_ns, checkpoint_id),
            "checkpoints",
        )

    async def _load(self, thread_id: str, located: rules.Located, *, as_base: bool) -> CheckpointTuple:
        saved, write_seqs = located
        serializer = self.serializer

        def gather(decoder: Decoder) -> tuple[str, Sequence[Raw], Sequence[tuple[str, Raw]]]:
            [event] = decoder.events([saved.seq])
            assert isinstance(event, CheckpointSaved)
            raws = self.store.channels(thread_id, decoder, saved.seq, as_base=as_base)
            return event.metadata, raws, history.pending_writes(decoder, write_seqs)

        metadata, raws, writes = await self.store.read(thread_id, serializer, gather)
        self.store.note_channels((thread_id, saved.checkpoint_ns, saved.checkpoint_id), raws)
        checkpoint: Checkpoint = serializer.loads(raws[0])
        if not isinstance(checkpoint, dict):
            raise CheckpointUnreadable(f"checkpoint {saved.checkpoint_id} is not in LangGraph's form")
        checkpoint["channel_values"] = {raw.channel: serializer.loads(raw) for raw in raws[1:]}
        parent_id = saved.parent_checkpoint_id
        return CheckpointTuple(
            _config(thread_id, saved.checkpoint_ns, saved.checkpoint_id),
            checkpoint,
            load_json(metadata),
            _config(thread_id, saved.checkpoint_ns, parent_id) if parent_id else None,
            [(task_id, raw.channel, serializer.loads(raw)) for task_id, raw in writes],
        )

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        before_id = get_checkpoint_id(before) if before else None
        scope = (config or {}).get("configurable", {})
        async for thread_id, located in list_checkpoints(self._engine.reads, scope, filter, before_id, limit):
            yield await self._load(thread_id, located, as_base=False)

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        thread_id, located = await self._locate(config)
        target = located.checkpoint if located else None
        return await history.delta_history(self.store, self.serializer, thread_id, target, channels)

    async def adelete_thread(self, thread_id: str) -> None:
        await self._delete(thread_id, rules.delete_all)

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        wanted = set(map(str, run_ids))
        for thread_id in await threads_of_runs(self._engine.reads, wanted):
            await self._delete(thread_id, lambda index: rules.delete_for_runs(index, wanted))

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        rule = {"keep_latest": rules.keep_latest, "delete": rules.delete_all}.get(strategy)
        if rule is None or isinstance(thread_ids, str):
            raise InvalidInput("prune takes a list of thread ids, and the strategy keep_latest or delete")
        for thread_id in thread_ids:
            await self._delete(thread_id, rule)

    async def _delete(self, thread_id: object, rule: Callable[[Checkpoints], Sequence[Event]]) -> None:
        thread_id = check_thread_id(str(thread_id))
        fences = self._engine.ownership.fences(thread_id, None)
        await self._engine.committer.run(
            Command(thread_id, lambda thread, now: rule(thread.checkpoints), no_answer, fences, "checkpoints")
        )

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        await history.copy_thread(self.store, self.serializer, str(source_thread_id), str(target_thread_id))

    def get_next_version(self, current: str | None, channel: None = None) -> str:
        """In the form of the stock savers, so that imported versions and new ones compare rightly."""
        counter = 0 if current is None else int(str(current).split(".")[0])
        return f"{counter + 1:032}.{random.getrandbits(26):08}"

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return blocking(self.aput(config, checkpoint, metadata, new_versions))

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        blocking(self.aput_writes(config, writes, task_id, task_path))

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return blocking(self.aget_tuple(config))

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return blocking(self.aget_delta_channel_history(config=config, channels=channels))

    def delete_thread(self, thread_id: str) -> None:
        blocking(self.adelete_thread(thread_id))

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        blocking(self.adelete_for_runs(run_ids))

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        blocking(self.aprune(thread_ids, strategy=strategy))

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        blocking(self.acopy_thread(source_thread_id, target_thread_id))

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        return blocking_iterator(self.alist(config, filter=filter, before=before, limit=limit))


def _place(config: RunnableConfig) -> tuple[str, str]:
    configurable = config.get("configurable", {})
    if configurable.get("thread_id") is None:
        raise InvalidInput('the config needs {"configurable": {"thread_id": ...}}')
    return str(configurable["thread_id"]), configurable.get("checkpoint_ns") or ""


def _config(thread_id: str, checkpoint_ns: str, checkpoint_id: str) -> RunnableConfig:
    return {
        "configurable": {
            "thread_id": thread_id,
            "checkpoint_ns": checkpoint_ns,
            "checkpoint_id": checkpoint_id,
        }
    }
