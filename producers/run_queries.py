"""The reading half of the run store."""

from collections.abc import Iterable
from datetime import datetime

from threadlog.producers import change_feed
from threadlog.producers.engine import Engine
from threadlog.producers.rules import leases
from threadlog.producers.rules.rows import Row, run_row, token_totals
from threadlog.projections.state import Run
from threadlog.schemas.errors import InvalidInput
from threadlog.schemas.values import load_json, parse_time, to_micros

Moment = str | datetime


def is_visible_to(run: Run, user_id: str | None) -> bool:
    return user_id is None or run.user_id == user_id


class RunQueries:
    """An omitted `user_id` means no filter."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._reads = engine.reads

    async def get(self, run_id: str, *, user_id: str | None = None) -> Row | None:
        found = await self._reads.run(run_id)
        return run_row(*found) if found and is_visible_to(found[1], user_id) else None

    async def list_by_thread(
        self,
        thread_id: str,
        *,
        user_id: str | None = None,
        limit: int = 100,
        before_created_at: Moment | None = None,
        before_run_id: str | None = None,
    ) -> list[Row]:
        """Newest first. The last row's `created_at` and `run_id` are the cursor for the next page."""
        _check_limit(limit)
        runs = await self._runs_of(thread_id, user_id)
        if before_created_at is not None:
            cursor = (to_micros(parse_time(before_created_at)), before_run_id or "")
            runs = [run for run in runs if _age(run) < cursor]
        return [run_row(thread_id, run) for run in sorted(runs, key=_age, reverse=True)[:limit]]

    async def get_many_by_thread(
        self, thread_id: str, run_ids: Iterable[str], *, user_id: str | None = None
    ) -> dict[str, Row]:
        wanted = set(run_ids)
        runs = await self._runs_of(thread_id, user_id) if wanted else []
        return {run.run_id: run_row(thread_id, run) for run in runs if run.run_id in wanted}

    async def list_successful_regenerate_sources(
        self, thread_id: str, *, user_id: str | None = None
    ) -> set[str]:
        runs = await self._runs_of(thread_id, user_id)
        return {source for run in runs if run.status == "success" and (source := _regenerated_from(run))}

    async def list_edit_regenerate_runs(self, thread_id: str, *, user_id: str | None = None) -> list[Row]:
        return [
            run_row(thread_id, run)
            for run in sorted(await self._runs_of(thread_id, user_id, any_kind=True), key=_age)
            if _regenerated_from(run) and load_json(run.metadata).get("replay_kind") == "edit"
        ]

    async def aggregate_tokens_by_thread(self, thread_id: str, *, include_active: bool = False) -> Row:
        statuses = ("success", "error", "running") if include_active else ("success", "error")
        runs = sorted(await self._runs_of(thread_id, None), key=_age)
        return token_totals(run for run in runs if run.status in statuses)

    async def list_pending(self, *, before: Moment | None = None) -> list[Row]:
        active = await self._active(before)
        return [
            run_row(t, run) for t, run in active if (run.status, run.operation_kind) == ("pending", "run")
        ]

    async def list_inflight(self, *, before: Moment | None = None) -> list[Row]:
        return [run_row(*found) for found in await self._active(before)]

    async def list_inflight_with_expired_lease(
        self, *, before: Moment | None = None, grace_seconds: float = 10
    ) -> list[Row]:
        active, now = await self._active(before), self._engine.clock()
        return [run_row(t, run) for t, run in active if leases.has_lapsed(run, now, grace_seconds)]

    async def list_changed(
        self,
        *,
        after_change_seq: int = -1,
        after_run_id: str = "",
        user_id: str | None = None,
        limit: int = 100,
    ) -> list[Row]:
        """Runs by their last change, ascending. Renewals, progress and deletes are not changes."""
        _check_limit(limit)
        return await change_feed.list_changed(self._engine, (after_change_seq, after_run_id), user_id, limit)

    async def _runs_of(self, thread_id: str, user_id: str | None, *, any_kind: bool = False) -> list[Run]:
        runs = await self._reads.thread(thread_id, lambda thread: list(thread.runs.values()))
        return [
            run for run in runs if is_visible_to(run, user_id) and (any_kind or run.operation_kind == "run")
        ]

    async def _active(self, before: Moment | None) -> list[tuple[str, Run]]:
        cutoff = self._engine.clock() if before is None else to_micros(parse_time(before))
        active = await self._reads.active_runs(self._reads.partitions)
        return [found for found in active if found[1].created_at <= cutoff]


def _age(run: Run) -> tuple[int, str]:
    return run.created_at, run.run_id


def _regenerated_from(run: Run) -> str | None:
    source = load_json(run.metadata).get("regenerate_from_run_id")
    return source if isinstance(source, str) else None


def _check_limit(limit: int) -> None:
    if limit < 0:
        raise InvalidInput(f"limit must be 0 or more, not {limit}")
