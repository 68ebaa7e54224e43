import click

from threadlog.cli.options import log_option, open_log
from threadlog.schemas.errors import NotFound, Refusal


@click.command("cancel")
@click.argument("run_id")
@click.option("--rollback", is_flag=True, help="Also undo its checkpoints and compensate its effects.")
@log_option
def command(run_id: str, rollback: bool) -> None:
    """Ask the worker that has RUN_ID, or the next to recover it, to stop it."""
    runs = open_log().sync.runs
    if action := runs.request_cancel(run_id, action="rollback" if rollback else "interrupt"):
        click.echo(f"Run {run_id} will stop, with the action {action}.")
    elif runs.get(run_id) is None:
        raise NotFound(f"there is no run {run_id}")
    else:
        raise Refusal(f"run {run_id} has already reached its outcome")
