import click

from threadlog.cli.options import at_option, json_option, log_option, open_log
from threadlog.cli.output import print_rows
from threadlog.cli.subjects import scope_as_of


@click.command("deliveries")
@click.option("--thread", help="Only this thread's.")
@click.option("--run", help="Only this run's.")
@click.option("--status", type=click.Choice(["pending", "delivered", "undelivered", "unproven"]))
@click.option("--limit", type=click.IntRange(min=0), default=100, show_default=True)
@at_option
@json_option
@log_option
def command(
    thread: str | None, run: str | None, status: str | None, limit: int, at: str | None, as_json: bool
) -> None:
    """Show what each run produced and presented, newest first."""
    rows = scope_as_of(open_log(), at, thread, run).sync.sql(
        """FROM deliveries
           WHERE thread_id = coalesce($1, thread_id) AND run_id = coalesce($2, run_id)
               AND status = coalesce($3, status)
           ORDER BY created_at DESC, run_id DESC LIMIT $4""",
        [thread, run, status, limit],
    )
    print_rows(
        rows, as_json, ("run_id", "thread_id", "run_status", "status", "produced", "presented"), "No runs."
    )
