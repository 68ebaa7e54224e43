"""Finding the thread or run that a command's argument names."""

from typing import TYPE_CHECKING

from threadlog.cli.options import as_of

if TYPE_CHECKING:
    from threadlog.handle import ThreadLog
    from threadlog.handle.past import Past


def thread_and_run(
    log: "ThreadLog | Past", either: str | None, thread_id: str | None = None, run_id: str | None = None
) -> tuple[str | None, str | None]:
    """With no name at all, the latest run, or nothing on an empty log."""
    from threadlog.projections.audit.story import find_subject
    from threadlog.projections.waiting import blocking

    if either is None and thread_id is None and run_id is None:
        rows = log.sync.sql(
            'SELECT thread_id, run_id FROM facts WHERE run_id IS NOT NULL ORDER BY "at" DESC LIMIT 1'
        )
        return (rows[0]["thread_id"], rows[0]["run_id"]) if rows else (None, None)
    return blocking(find_subject(log.engine.reads, either, thread_id, run_id))


def subject_as_of(
    log: "ThreadLog", at: str | None, either: str | None, thread_id: str | None, run_id: str | None
) -> tuple["ThreadLog | Past", str | None, str | None]:
    """The log as of `--at`, with the thread and run. With no name, the run that was the latest then."""
    if either is None and thread_id is None and run_id is None:
        view = as_of(log, at)
        return view, *thread_and_run(view, None)
    thread_id, run_id = thread_and_run(log, either, thread_id, run_id)
    return as_of(log, at, thread_id), thread_id, run_id


def scope_as_of(
    log: "ThreadLog", at: str | None, thread_id: str | None, run_id: str | None
) -> "ThreadLog | Past":
    """The log as of `--at`, narrowed to one thread if a filter names it or its run."""
    if at is not None and thread_id is None and run_id is not None:
        thread_id, _ = thread_and_run(log, None, None, run_id)
    return as_of(log, at, thread_id)
