"""The SQL behind the lists of runs and deliveries, and the charts."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from datetime import datetime
from typing import Any, get_args

from threadlog.handle.analytics import Analytics
from threadlog.schemas.errors import InvalidInput
from threadlog.schemas.values import from_micros, to_micros
from threadlog.server import models

Row = dict[str, Any]

_HOUR, _DAY = 3600, 86_400
# Each window's bucket, in seconds, and how many of them it has.
_WINDOWS = {
    "1h": (120, 30),
    "24h": (_HOUR, 24),
    "7d": (6 * _HOUR, 28),
    "30d": (_DAY, 30),
    "90d": (3 * _DAY, 30),
}

_RUNS = """(
    SELECT runs.*, receipt.status AS delivery, satisfied, files, presented, receipt_seq, recorded_at
    FROM runs JOIN deliveries AS receipt USING (thread_id, run_id)
)"""
_SEARCHED = (
    "concat_ws(' ', run_id, thread_id, user_id, assistant_id, first_human_message, last_ai_message, error)"
)
_DELIVERY_NAMES = {"status": "delivery", "run_status": "status"}
_DELIVERY_COLUMNS = ", ".join(
    f"{_DELIVERY_NAMES.get(name, name)} AS {name}" for name in models.Delivery.model_fields
)


def _selected(selection: models.Selection, **equal: str | None) -> tuple[str, list[object]]:
    """A subquery of the chosen runs, and its parameters."""
    equal |= selection.model_dump(include={"thread_id", "user_id", "assistant_id"})
    conditions = {f"{column} = ?": value for column, value in equal.items() if value is not None}
    if selection.q:
        conditions[f"contains(lower({_SEARCHED}), lower(?))"] = selection.q
    return f"(FROM {_RUNS} WHERE {' AND '.join(conditions) or 'true'})", list(conditions.values())


async def _newest(
    log: Analytics, columns: str, selected: tuple[str, list[object]], paging: models.Paging
) -> Row:
    source, parameters = selected
    older = "true"
    if paging.cursor is not None:
        older = "(epoch_us(created_at), run_id) < (?::BIGINT, ?::VARCHAR)"
        parameters += _place_of(paging.cursor)
    rows = await log.sql(
        f"SELECT {columns} FROM {source} WHERE {older} ORDER BY created_at DESC, run_id DESC LIMIT ?",
        [*parameters, paging.limit + 1],
    )
    items = rows[: paging.limit]
    return {"items": items, "next_cursor": _cursor_after(items[-1]) if len(rows) > len(items) else None}


def _cursor_after(row: Row) -> str:
    return urlsafe_b64encode(f"{to_micros(row['created_at'])} {row['run_id']}".encode()).decode().rstrip("=")


def _place_of(cursor: str) -> list[object]:
    try:
        micros, run_id = urlsafe_b64decode(f"{cursor}==").decode().split(" ", 1)
        return [to_micros(from_micros(int(micros))), run_id]
    except (ValueError, OverflowError):
        raise InvalidInput("cursor: give the next_cursor of an earlier page") from None


async def runs(log: Analytics, query: models.RunsQuery) -> Row:
    selected = _selected(query, status=query.status, delivery=query.delivery)
    return await _newest(log, ", ".join(models.RunSummary.model_fields), selected, query)


async def deliveries(log: Analytics, query: models.DeliveriesQuery) -> Row:
    return await _newest(
        log, _DELIVERY_COLUMNS, _selected(query, run_id=query.run_id, delivery=query.status), query
    )


async def run(log: Analytics, run_id: str) -> Row | None:
    rows = await log.sql(f"FROM {_RUNS} WHERE run_id = ?", [run_id])
    if not rows:
        return None
    row = rows[0] | {"receipt": None}
    if row["receipt_seq"] is not None:
        row["receipt"] = {name: row[_DELIVERY_NAMES.get(name, name)] for name in models.Delivery.model_fields}
    return {name: row[name] for name in models.Run.model_fields}


async def stats(log: Analytics, query: models.StatsQuery, as_of: datetime) -> Row:
    source, parameters = _selected(query, status=query.status, delivery=query.delivery)
    now = to_micros(as_of) // 10**6
    window: str | None = query.window
    if window is None:
        [found] = await log.sql(f"SELECT min(epoch_us(created_at)) AS oldest FROM {source}", parameters)
        oldest = now if found["oldest"] is None else found["oldest"] // 10**6
        window = next(
            (name for name in _WINDOWS if _starts(name, now)[0] <= oldest), get_args(models.Window)[-1]
        )
    starts = _starts(window, now)
    rows = await log.sql(
        f"""SELECT
                -- A writer's clock may be a little ahead of this one.
                least(epoch_us(created_at) // 1000000 // {starts.step} * {starts.step}, {starts[-1]})
                    AS start,
                sum(total_input_tokens) AS input_tokens, sum(total_output_tokens) AS output_tokens,
                histogram(status) AS outcomes, histogram(delivery) AS deliveries
            FROM {source} WHERE epoch_us(created_at) >= {starts[0] * 10**6} GROUP BY ALL""",
        parameters,
    )
    filled = {row["start"]: row for row in rows}
    empty = {"input_tokens": 0, "output_tokens": 0, "outcomes": {}, "deliveries": {}}
    buckets = [filled.get(start, empty) | {"start": from_micros(start * 10**6)} for start in starts]
    return {"as_of": as_of, "window": window, "bucket_seconds": starts.step, "buckets": buckets}


def _starts(window: str, now: int) -> range:
    seconds, count = _WINDOWS[window]
    last = now // seconds * seconds
    return range(last - (count - 1) * seconds, last + 1, seconds)
