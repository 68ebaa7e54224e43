import click

from threadlog.cli.options import at_option, json_option, load_object, log_option, open_log, serde_option
from threadlog.cli.output import plain, print_json
from threadlog.cli.subjects import subject_as_of
from threadlog.producers.rules.summaries import summary_of
from threadlog.schemas.errors import NotFound


@click.command("state")
@click.argument("thread")
@click.option("--checkpoint", "checkpoint_id", help="A checkpoint's id. Default: the latest.")
@click.option("--namespace", default="", help="A subgraph's checkpoint namespace.")
@serde_option
@at_option
@json_option
@log_option
def command(
    thread: str, checkpoint_id: str | None, namespace: str, serde: str | None, at: str | None, as_json: bool
) -> None:
    """Show THREAD's graph state as plain data. No code that the state names is imported or run."""
    log, _, _ = subject_as_of(open_log(serde=load_object(serde) if serde else None), at, None, thread, None)
    state = log.sync.state(thread, checkpoint_id=checkpoint_id, checkpoint_ns=namespace)
    if state is None:
        which = f"checkpoint {checkpoint_id}" if checkpoint_id else "checkpoint"
        raise NotFound(f"thread {thread} has no {which}" + (" at that moment" if at else ""))
    if as_json:
        print_json(state)
        return
    click.echo(plain(f"Checkpoint {state['checkpoint_id']} of {state['created_at']}"))
    for channel, value in state["values"].items():
        _print_value(channel, value)
    for write in state["pending_writes"]:
        _print_value(f"{write['channel']} (pending)", write["value"])


def _print_value(name: str, value: object) -> None:
    if not isinstance(value, list) or not value:
        click.echo(f"{plain(name)}: {'null' if value is None else plain(value)}")
        return
    click.echo(f"{plain(name)}:")
    for item in value:
        is_message = isinstance(item, dict) and {"type", "content"} <= item.keys()
        click.echo("  - " + plain(f"{item['type']}: {summary_of(item)}" if is_message else item))
