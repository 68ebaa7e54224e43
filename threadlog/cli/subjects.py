"""Finding the thread or run that a command's argument names."""

from typing import TYPE_CHECKING

from threadlog.schemas.errors import NotFound

if TYPE_CHECKING:
    from threadlog.handle import ThreadLog


def thread_and_run(
    log: "ThreadLog", either: str | None, thread_id: str | None = None, run_id: str | None = None
) -> tuple[str | None, str | None]:
    """With no name at all, the latest run, or nothing on an empty log."""
    if either is None and thread_id is None and run_id is None:
        rows = log.sync.sql(
            'SELECT thread_id, run_id FROM facts WHERE run_id IS NOT NULL ORDER BY "at" DESC LIMIT 1'
        )
        return (rows[0]["thread_id"], rows[0]["run_id"]) if rows else (None, None)
    named_thread = thread_id or either
    if named_thread is not None and log.sync.sql(
        "SELECT 1 FROM facts WHERE thread_id = ? LIMIT 1", [named_thread]
    ):
        return named_thread, run_id or (either if thread_id else None)
    run_id = run_id or either
    if thread_id is None and (
        rows := log.sync.sql("SELECT thread_id FROM facts WHERE run_id = ? LIMIT 1", [run_id])
    ):
        return rows[0]["thread_id"], run_id
    what = "thread" if thread_id else "thread or run" if either else "run"
    raise NotFound(f"there is no {what} {thread_id or run_id}")
