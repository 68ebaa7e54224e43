import click

from threadlog.cli.options import json_option, load_object, log_option, mistakes, open_log, serde_option
from threadlog.cli.output import plain, print_json
from threadlog.cli.stories import print_history
from threadlog.producers.rules.summaries import summary_of
from threadlog.producers.rules.telling import one_line


@click.command("diff")
@click.argument("thread")
@click.argument("earlier")
@click.argument("later", required=False)
@serde_option
@json_option
@log_option
def command(thread: str, earlier: str, later: str | None, serde: str | None, as_json: bool) -> None:
    """Compare THREAD at two moments, each a seq or a time as for --at. LATER defaults to the present."""
    log = open_log(serde=load_object(serde) if serde else None)
    with mistakes():
        diff = log.sync.diff(thread, earlier, later)
    if as_json:
        print_json(diff)
        return
    click.echo(f"From {diff['earlier']['moment']} to {diff['later']['moment'] if later else 'now'}")
    for change in diff["changes"]:
        before, after = (one_line(summary_of(change[side])) for side in ("before", "after"))
        sign, text = {"added": ("+", after), "removed": ("-", before)}.get(
            change["change"], ("~", f"{before} -> {after}")
        )
        click.echo(plain(f"{sign} {change['path']}: {text}"))
    click.echo("" if diff["changes"] else "No run, delivery, effect or state differs.\n")
    print_history(diff["history"])
