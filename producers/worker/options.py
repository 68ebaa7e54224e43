"""The keyword arguments that calls pass on to a worker, for type checkers."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypedDict

from langchain_core.runnables import RunnableConfig
from langgraph.types import StreamMode

from threadlog.producers.worker.context import RunContext

Strategy = Literal["reject", "interrupt", "rollback"]
Folder = str | os.PathLike[str]


class WorkerOptions(TypedDict, total=False):
    lease_seconds: float
    grace_seconds: float
    max_attempts: int
    outputs: Folder | None
    config: RunnableConfig | None
    context: Callable[[RunContext], Any] | None
    stream_modes: Sequence[StreamMode]
    worker_id: str | None


class RunOptions(TypedDict, total=False):
    run_id: str | None
    user_id: str | None
    metadata: Mapping[str, Any] | None
    config: RunnableConfig | None
    multitask_strategy: Strategy
    idempotency_key: str | None
    timeout_seconds: float | None
    output_dir: Folder | None
