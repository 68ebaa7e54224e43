"""The API's parameters and answers, from which its OpenAPI description is made."""

from datetime import datetime
from typing import Annotated, Any, Generic, Literal, TypeVar
from urllib.parse import unquote

from fastapi import Path
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from threadlog.schemas.base import MAX_ID_CHARS
from threadlog.schemas.runs import Status

T = TypeVar("T")
MAX_PAGE_ITEMS = 1000

DeliveryStatus = Literal["pending", "delivered", "undelivered", "unproven"]
State = Literal["ok", "catching_up", "stalled", "failed", "unreachable"]
Window = Literal["1h", "24h", "7d", "30d", "90d"]
PathId = Annotated[
    str, Path(max_length=3 * MAX_ID_CHARS, description="Percent-encoded."), AfterValidator(unquote)
]
Text = Annotated[str, Field(max_length=8 * MAX_ID_CHARS)]
Limit = Annotated[int, Field(ge=1, le=MAX_PAGE_ITEMS)]
Seq = Annotated[int, Field(ge=0, lt=2**62)]


class Parameters(BaseModel):
    # A mistyped filter must not pass for no filter.
    model_config = ConfigDict(extra="forbid")


class Moment(Parameters):
    at: Text | None = Field(
        None,
        description='Answer as of a time ("14:05", "2h ago", ISO 8601; UTC unless it names a zone) '
        "or, for one run or thread, a seq.",
    )


class Selection(Moment):
    thread_id: Text | None = None
    user_id: Text | None = None
    assistant_id: Text | None = Field(None, description="The graph's name.")
    q: Text | None = Field(None, description="Text in an id, the first or last message, or the error.")


class Paging(Parameters):
    cursor: Text | None = Field(None, description="`next_cursor` of the page before.")
    limit: Limit = 100


class RunFilter(Selection):
    status: Status | None = None
    delivery: DeliveryStatus | None = None


class RunsQuery(RunFilter, Paging):
    pass


class DeliveriesQuery(Selection, Paging):
    run_id: Text | None = None
    status: DeliveryStatus | None = None


class StatsQuery(RunFilter):
    window: Window | None = Field(None, description="By default, the shortest that holds every run.")


class FramesQuery(Parameters):
    after_id: Text | None = Field(None, description="For a client that cannot set Last-Event-ID.")


class SeqCursor(Parameters):
    after_seq: Seq = Field(0, description="Only what has a greater seq.")


class SeqPage(Moment, SeqCursor):
    limit: Limit = 200


class EventFilter(SeqCursor):
    event_type: list[Text] = Field([], description="May be repeated.")
    category: Text | None = None


class EventsQuery(EventFilter, SeqPage):
    pass


class HistoryFilter(SeqCursor):
    deleted: bool = Field(False, description="Include deleted items, marked as such.")
    routine: bool = Field(False, description="Include lease renewals, usage totals and pending writes.")


class HistoryQuery(HistoryFilter, SeqPage):
    pass


class Problem(BaseModel):
    error: str = Field(description="The kind of error, such as `NotFound` or `LogUnavailable`.")
    message: str


class RunSummary(BaseModel):
    run_id: str
    thread_id: str
    assistant_id: str | None
    user_id: str | None
    status: Status
    delivery: DeliveryStatus | None
    owner_worker_id: str | None
    takeovers: int
    model_name: str | None
    total_input_tokens: int
    total_output_tokens: int
    total_tokens: int
    llm_call_count: int
    first_human_message: str | None
    last_ai_message: str | None
    error: str | None
    stop_reason: str | None
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None


class File(BaseModel):
    path: str
    size: int
    sha256: str | None


class Delivery(BaseModel):
    run_id: str
    thread_id: str
    user_id: str | None
    status: DeliveryStatus
    run_status: Status
    satisfied: bool | None = Field(description="Null while there is no receipt.")
    files: list[File] = Field(description="What the run produced.")
    presented: list[str]
    receipt_seq: int | None
    recorded_at: datetime | None
    created_at: datetime


class Run(RunSummary):
    metadata: Any
    token_usage_by_model: Any
    cancel_action: str | None
    lease_expires_at: datetime | None
    receipt: Delivery | None


class Event(BaseModel):
    seq: int
    thread_id: str
    run_id: str
    user_id: str | None
    event_type: str
    category: str
    content: Any
    metadata: dict[str, Any]
    created_at: datetime


class HistoryItem(BaseModel):
    seq: int
    at: datetime
    kind: str
    event_type: str | None
    thread_id: str
    run_id: str | None
    owner: str | None
    summary: str
    deleted: str | None
    details: dict[str, Any]


class Newest(BaseModel, Generic[T]):
    items: list[T] = Field(description="Newest first.")
    next_cursor: str | None = Field(description="Null on the last page.")


class InOrder(BaseModel, Generic[T]):
    items: list[T]
    next_after_seq: int = Field(description="Where to go on, now or later.")
    has_more: bool


class Bucket(BaseModel):
    start: datetime
    input_tokens: int
    output_tokens: int
    outcomes: dict[Status, int]
    deliveries: dict[DeliveryStatus, int]


class Stats(BaseModel):
    as_of: datetime
    window: Window
    bucket_seconds: int
    buckets: list[Bucket] = Field(description="Runs count in the bucket in which they were admitted.")


class Check(BaseModel):
    state: State
    detail: str | None = None


class Health(BaseModel):
    status: Literal["ok", "unhealthy"]
    log: Check
    projection: Check
    lag_records: int = Field(description="Records known to be in the log and not yet projected.")
