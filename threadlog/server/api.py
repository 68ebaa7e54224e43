"""The routes under /api."""

from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Query, Request
from starlette.responses import Response

from threadlog.handle import ThreadLog
from threadlog.handle.past import Past, Recollection
from threadlog.projections.audit.story import find_subject
from threadlog.schemas.errors import InvalidInput, NotFound
from threadlog.schemas.values import from_micros
from threadlog.server import following, listings, models
from threadlog.server.following import ReadAfter
from threadlog.server.models import PathId
from threadlog.server.pasts import Pasts
from threadlog.server.responses import json
from threadlog.server.sse import EventStream, OpenStreams

Subject = tuple[str, str | None]
"""A thread, and a run of it if one is meant."""


class Sources:
    def __init__(self, log: ThreadLog) -> None:
        self.log, self.pasts, self.streams = log, Pasts(log), OpenStreams()


async def _sources(request: Request) -> Sources:
    sources: Sources = request.app.state.sources
    return sources


Server = Annotated[Sources, Depends(_sources)]
LastEventId = Annotated[str | None, Header(description="The last id received.")]


async def _refuse_repeats(request: Request) -> None:
    """Otherwise all but the last would be dropped in silence."""
    for name in request.query_params:
        if name != "event_type" and len(request.query_params.getlist(name)) > 1:
            raise InvalidInput(f"{name}: give it only once")


router = APIRouter(
    prefix="/api",
    dependencies=[Depends(_refuse_repeats)],
    responses={
        "4XX": {"model": models.Problem, "description": "The request is wrong, or there is no such id."},
        503: {"model": models.Problem, "description": "The log cannot be read, or the server is busy."},
    },
)


@router.get("/runs", response_model=models.Newest[models.RunSummary])
async def list_runs(server: Server, query: Annotated[models.RunsQuery, Query()]) -> Response:
    async with server.pasts.view(query.at, query.thread_id) as log:
        return json(await listings.runs(log, query))


@router.get("/runs/{run_id}", response_model=models.Run)
async def get_run(server: Server, run_id: PathId, query: Annotated[models.Moment, Query()]) -> Response:
    thread_id, _ = await _run(server, run_id)
    async with server.pasts.view(query.at, thread_id) as log:
        if (run := await listings.run(log, run_id)) is None:
            raise NotFound(f"there {'is' if query.at is None else 'was then'} no run {run_id}")
        return json(run)


@router.get("/deliveries", response_model=models.Newest[models.Delivery])
async def list_deliveries(server: Server, query: Annotated[models.DeliveriesQuery, Query()]) -> Response:
    """What each run produced and presented."""
    async with server.pasts.view(query.at, query.thread_id) as log:
        return json(await listings.deliveries(log, query))


@router.get("/stats", response_model=models.Stats)
async def get_stats(server: Server, query: Annotated[models.StatsQuery, Query()]) -> Response:
    """Tokens, outcomes and deliveries over time."""
    async with server.pasts.view(query.at, query.thread_id) as log:
        as_of = log.moment if isinstance(log, Past) else from_micros(log.engine.clock())
        if not isinstance(as_of, datetime):
            raise InvalidInput("at: statistics need a time, not a position")
        if as_of.year < 1970:
            raise InvalidInput("at: statistics begin in 1970")
        return json(await listings.stats(log, query, as_of))


@router.get("/runs/{run_id}/stream", response_class=EventStream)
async def follow_frames(
    server: Server,
    run_id: PathId,
    query: Annotated[models.FramesQuery, Query()],
    last_event_id: LastEventId = None,
) -> Response:
    """A run's live frames, then `end`, or `gap` if some are missing. Reconnecting reruns nothing."""
    log = server.log
    if not await log.engine.reads.run(run_id) and not await log.stream.stream_exists(run_id):
        raise NotFound(f"there is no run {run_id}")
    return EventStream(following.frames(log, run_id, last_event_id or query.after_id), server.streams)


async def _run(server: Server, run_id: PathId) -> Subject:
    reads = server.log.engine.reads
    found = await reads.run(run_id)
    return (found[0], run_id) if found else await find_subject(reads, None, None, run_id)


async def _thread(server: Server, thread_id: PathId) -> Subject:
    return await find_subject(server.log.engine.reads, None, thread_id)


def _events(log: Recollection, subject: Subject, query: models.EventFilter) -> ReadAfter:
    return lambda seq, limit: log.events.list_by_thread(
        subject[0],
        run_id=subject[1],
        event_types=query.event_type,
        category=query.category,
        after_seq=seq,
        limit=limit,
    )


def _history(log: Recollection, subject: Subject, query: models.HistoryFilter) -> ReadAfter:
    return lambda seq, limit: log.history(
        thread_id=subject[0],
        run_id=subject[1],
        deleted=query.deleted,
        routine=query.routine,
        after_seq=seq,
        limit=limit,
    )


async def _page(read_after: ReadAfter, query: models.SeqPage) -> Response:
    found = await read_after(query.after_seq, query.limit + 1)
    items = found[: query.limit]
    next_after_seq = items[-1]["seq"] if items else query.after_seq
    return json({"items": items, "next_after_seq": next_after_seq, "has_more": len(found) > len(items)})


def _follow(server: Sources, subject: Subject, read_after: ReadAfter, cursor: str | int) -> Response:
    engine, text = server.log.engine, str(cursor)
    end = engine.log.ends()[engine.reads.partition_of(subject[0])]
    if not (text.isdecimal() and len(text) < 20 and int(text) <= end):
        raise InvalidInput("Last-Event-ID or after_seq must be a seq that this log has reached")
    return EventStream(following.stored(server.log, *subject, read_after, int(text)), server.streams)


def _add_routes_of(noun: str, find: Any) -> None:
    """Runs and threads have the same four."""
    base, subject_in_path = f"/{noun}s/{{{noun}_id}}", Depends(find)

    @router.get(f"{base}/events", name=f"list_{noun}_events", response_model=models.InOrder[models.Event])
    async def list_events(
        server: Server, query: Annotated[models.EventsQuery, Query()], subject: Subject = subject_in_path
    ) -> Response:
        """The journal: messages, model and tool calls, and the receipt."""
        async with server.pasts.view(query.at, subject[0]) as log:
            return await _page(_events(log, subject, query), query)

    @router.get(
        f"{base}/history", name=f"get_{noun}_history", response_model=models.InOrder[models.HistoryItem]
    )
    async def get_history(
        server: Server, query: Annotated[models.HistoryQuery, Query()], subject: Subject = subject_in_path
    ) -> Response:
        """The whole story: the journal, and also owners, effects, checkpoints and refused writes."""
        async with server.pasts.view(query.at, subject[0]) as log:
            return await _page(_history(log, subject, query), query)

    @router.get(f"{base}/events/stream", name=f"follow_{noun}_events", response_class=EventStream)
    async def follow_events(
        server: Server,
        query: Annotated[models.EventFilter, Query()],
        last_event_id: LastEventId = None,
        subject: Subject = subject_in_path,
    ) -> Response:
        """Each entry as an `item` whose id is its seq, `caught_up` once, and `end` when a run ends."""
        return _follow(server, subject, _events(server.log, subject, query), last_event_id or query.after_seq)

    @router.get(f"{base}/history/stream", name=f"follow_{noun}_history", response_class=EventStream)
    async def follow_history(
        server: Server,
        query: Annotated[models.HistoryFilter, Query()],
        last_event_id: LastEventId = None,
        subject: Subject = subject_in_path,
    ) -> Response:
        """Each step as an `item` whose id is its seq, `caught_up` once, and `end` when a run ends."""
        return _follow(
            server, subject, _history(server.log, subject, query), last_event_id or query.after_seq
        )


_add_routes_of("run", _run)
_add_routes_of("thread", _thread)
