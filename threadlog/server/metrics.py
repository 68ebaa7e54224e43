"""Prometheus metrics, in its text format."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, get_args

from threadlog.handle import ThreadLog
from threadlog.schemas.runs import Status
from threadlog.server.models import DeliveryStatus, Health

CONTENT_TYPE = "text/plain; version=0.0.4"
_BUCKET_SECONDS = (0.005, 0.025, 0.1, 0.5, 2.5, 10.0, float("inf"))
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})

_RUN_TOTALS = """
SELECT
    coalesce(sum(total_input_tokens), 0) AS input_tokens,
    coalesce(sum(total_output_tokens), 0) AS output_tokens,
    coalesce(sum(takeovers), 0) AS takeovers,
    count(*) FILTER (status IN ('pending', 'running') AND epoch_us(lease_expires_at) < ?) AS lapsed_leases
FROM runs"""
_GAUGES = {
    "events": "Events that count.",
    "threads": "Threads with an event.",
    "bytes": "Size of the events that count.",
    "void_records": "Records that lost to another write.",
    "junk_records": "Records that are not events.",
    "effects_without_result": "Outside actions that were begun and have no recorded result.",
    "takeovers": "Times that a run was taken from its owner.",
    "lapsed_leases": "Active runs whose lease has run out.",
}


class Traffic:
    def __init__(self) -> None:
        self.requests: Counter[tuple[str, int]] = Counter()
        self.buckets: Counter[tuple[str, float]] = Counter()
        self.seconds: defaultdict[str, float] = defaultdict(float)

    def note(self, route: str, status: int, seconds: float) -> None:
        self.requests[route, status] += 1
        self.seconds[route] += seconds
        for bound in _BUCKET_SECONDS:
            self.buckets[route, bound] += seconds <= bound


async def count(log: ThreadLog) -> dict[str, Any]:
    [totals] = await log.sql(_RUN_TOTALS, [log.engine.clock()])
    return await log.status() | totals


def render(health: Health, counts: Mapping[str, Any] | None, traffic: Traffic, open_streams: int) -> str:
    """Without `counts`, their metrics are absent: a zero or an old value would mislead."""
    lines = [
        *_gauge("log_up", "Whether the log can be reached.", health.log.state == "ok"),
        *_gauge("projection_up", "Whether the projection is current.", health.projection.state == "ok"),
        *_gauge("projection_lag_records", "Records not yet projected.", health.lag_records),
        *_gauge("open_streams", "Open server-sent event streams.", open_streams),
        *_of_traffic(traffic),
        *(() if counts is None else _of_counts(counts)),
    ]
    return "\n".join([*lines, ""])


def _of_counts(counts: Mapping[str, Any]) -> Iterator[str]:
    for name, meaning in _GAUGES.items():
        yield from _gauge(name, meaning, counts[name])
    for name, statuses in (("runs", Status), ("deliveries", DeliveryStatus)):
        by_status = {status: counts[name].get(status, 0) for status in get_args(statuses)}
        yield from _gauges(name, f"{name.capitalize()} by status.", "status", by_status.items())
    tokens = [(direction, counts[f"{direction}_tokens"]) for direction in ("input", "output")]
    yield from _gauges("tokens", "Tokens used by the runs in the log.", "direction", tokens)
    yield from _gauges("position", "The last projected seq.", "partition", enumerate(counts["positions"]))
    lags = [(subscription["name"], subscription["lag"]) for subscription in counts.get("subscriptions", ())]
    yield from _gauges("subscription_lag", "How far a subscription is behind.", "name", lags)


def _of_traffic(traffic: Traffic) -> Iterator[str]:
    yield from _heading("http_requests_total", "counter", "Requests answered.")
    for (route, status), requests in traffic.requests.items():
        yield _sample("http_requests_total", requests, route=route, status=status)
    name = "http_request_duration_seconds"
    yield from _heading(name, "histogram", "Time until the response begins.")
    for route, seconds in traffic.seconds.items():
        for bound in _BUCKET_SECONDS:
            upper = str(bound).replace("inf", "+Inf")
            yield _sample(f"{name}_bucket", traffic.buckets[route, bound], route=route, le=upper)
        yield _sample(f"{name}_sum", seconds, route=route)
        yield _sample(f"{name}_count", traffic.buckets[route, _BUCKET_SECONDS[-1]], route=route)


def _gauge(name: str, meaning: str, value: int) -> list[str]:
    return [*_heading(name, "gauge", meaning), _sample(name, int(value))]


def _gauges(name: str, meaning: str, label: str, values: Iterable[tuple[object, int]]) -> list[str]:
    return [*_heading(name, "gauge", meaning), *(_sample(name, n, **{label: key}) for key, n in values)]


def _heading(name: str, kind: str, meaning: str) -> list[str]:
    return [f"# HELP threadlog_{name} {meaning}", f"# TYPE threadlog_{name} {kind}"]


def _sample(name: str, value: float, /, **labels: object) -> str:
    pairs = ",".join(f'{label}="{str(text).translate(_ESCAPES)}"' for label, text in labels.items())
    return f"threadlog_{name}{{{pairs}}} {value}" if pairs else f"threadlog_{name} {value}"
