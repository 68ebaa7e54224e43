"""Finding checkpoints, newest first, without reading their state."""

from collections.abc import AsyncIterator, Collection, Mapping
from functools import partial
from typing import Any

from threadlog.producers.rules import checkpoints as rules
from threadlog.producers.rules.checkpoints import Located
from threadlog.projections.reads import Reads
from threadlog.projections.state import Thread
from threadlog.schemas.checkpoints import CheckpointSaved
from threadlog.schemas.values import dump_and_load_json, load_json

_PAGE = 64
_ACROSS_THREADS_PAGE = 4096


async def list_checkpoints(
    reads: Reads,
    scope: Mapping[str, Any],
    wanted_metadata: Mapping[str, Any] | None,
    before_id: str | None,
    limit: int | None,
) -> AsyncIterator[tuple[str, Located]]:
    """`scope` may name a thread, a namespace and a checkpoint. The filter comes before the limit."""
    if limit is not None and limit <= 0:
        return
    wanted = dump_and_load_json(wanted_metadata or {})[1]
    checkpoint_ns, checkpoint_id = scope.get("checkpoint_ns"), scope.get("checkpoint_id")
    if checkpoint_id and (before_id is None or checkpoint_id < before_id):
        before_id = f"{checkpoint_id}\x01"  # The least id above it, since none holds a NUL.
    if scope.get("thread_id") is None:
        candidates = _across_threads(reads, checkpoint_ns, before_id)
    else:
        candidates = _in_thread(reads, str(scope["thread_id"]), checkpoint_ns, before_id)
    count = 0
    async for thread_id, located in candidates:
        if checkpoint_id and located.checkpoint.checkpoint_id != checkpoint_id:
            return
        if not wanted or await _matches(reads, thread_id, located, wanted):
            yield thread_id, located
            if (count := count + 1) == limit:
                return


async def _matches(reads: Reads, thread_id: str, located: Located, wanted: Mapping[str, Any]) -> bool:
    [fact] = await reads.facts(thread_id, [located.checkpoint.seq])
    assert isinstance(fact.event, CheckpointSaved)
    metadata = load_json(fact.event.metadata)
    return all(metadata.get(name) == value for name, value in wanted.items())


async def _in_thread(
    reads: Reads, thread_id: str, checkpoint_ns: str | None, before_id: str | None
) -> AsyncIterator[tuple[str, Located]]:
    before = None if before_id is None else (before_id, "")

    def next_page(thread: Thread) -> list[Located]:
        return rules.newest_first(thread.checkpoints, checkpoint_ns, before, _PAGE)

    while True:
        page = await reads.thread(thread_id, next_page, "checkpoints")
        for located in page:
            yield thread_id, located
        if len(page) < _PAGE:
            return
        before = (page[-1].checkpoint.checkpoint_id, page[-1].checkpoint.checkpoint_ns)


async def _across_threads(
    reads: Reads, checkpoint_ns: str | None, before_id: str | None
) -> AsyncIterator[tuple[str, Located]]:
    query = f"""
        SELECT checkpoint_id, checkpoint_ns, thread_id FROM main.checkpoints
        WHERE ($1::VARCHAR IS NULL OR checkpoint_ns = $1)
            AND ($2::VARCHAR IS NULL OR (checkpoint_id, checkpoint_ns, thread_id) < ($2, $3, $4))
        ORDER BY ALL DESC LIMIT {_ACROSS_THREADS_PAGE}"""
    before: tuple[Any, ...] = (before_id, "", "")
    while page := await reads.stored(
        partial(reads.projector.database.query, query, [checkpoint_ns, *before])
    ):
        for checkpoint_id, namespace, thread_id in page:
            if located := await reads.thread(
                thread_id, partial(_locate, namespace, checkpoint_id), "checkpoints"
            ):
                yield thread_id, located
        before = page[-1]


def _locate(checkpoint_ns: str, checkpoint_id: str, thread: Thread) -> Located | None:
    return rules.locate(thread.checkpoints, checkpoint_ns, checkpoint_id)


async def threads_of_runs(reads: Reads, run_ids: Collection[str]) -> list[str]:
    query = "SELECT DISTINCT thread_id FROM replay.checkpoints WHERE run_id IN (SELECT unnest(?::VARCHAR[]))"
    rows = (
        await reads.stored(lambda: reads.projector.database.query(query, [list(run_ids)])) if run_ids else []
    )
    return sorted(thread_id for (thread_id,) in rows)
