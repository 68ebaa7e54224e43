import click

from threadlog.cli.options import at_option, json_option, log_option, open_log
from threadlog.cli.output import print_rows
from threadlog.cli.subjects import scope_as_of
from threadlog.schemas.errors import NotFound

STATUSES = ("pending", "running", "success", "error", "timeout", "interrupted")
_COLUMNS = (
    "run_id",
    "thread_id",
    "assistant_id",
    "status",
    "total_tokens",
    "created_at",
    "stop_reason",
    "error",
)


@click.command("runs")
@click.argument("run_id", required=False)
@click.option("--thread", help="Only this thread's.")
@click.option("--status", type=click.Choice(STATUSES))
@click.option("--user", help="Only this user's.")
@click.option("--limit", type=click.IntRange(min=0), default=100, show_default=True)
@at_option
@json_option
@log_option
def command(
    run_id: str | None,
    thread: str | None,
    status: str | None,
    user: str | None,
    limit: int,
    at: str | None,
    as_json: bool,
) -> None:
    """List runs, newest first, or only RUN_ID."""
    rows = scope_as_of(open_log(), at, thread, run_id).sync.sql(
        """SELECT * EXCLUDE (metadata_json, kwargs_json) FROM runs
           WHERE operation_kind = 'run' AND run_id = coalesce($1, run_id)
               AND thread_id = coalesce($2, thread_id)
               AND status = coalesce($3, status) AND ($4::VARCHAR IS NULL OR user_id = $4)
           ORDER BY created_at DESC, run_id DESC LIMIT $5""",
        [run_id, thread, status, user, limit],
    )
    if run_id and not rows:
        raise NotFound(f"there is no run {run_id}" + (" at that moment" if at else ""))
    print_rows(rows, as_json, _COLUMNS, "No runs.")
