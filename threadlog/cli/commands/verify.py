from collections.abc import Mapping, Sequence
from typing import Any

import click

from threadlog.cli.options import json_option, log_option, mistakes, open_log
from threadlog.cli.output import plain, print_json, progress_bar

_NOTES_SHOWN = 10


@click.command("verify")
@click.option("--seal", metavar="FILE", help="What `threadlog seal` printed earlier.")
@click.option(
    "--outputs", metavar="FOLDER", help="The workers' output folder, to check files against receipts."
)
@json_option
@log_option
def command(seal: str | None, outputs: str | None, as_json: bool) -> None:
    """Replay the log and check its promises and projections. Exits with 1 on any finding."""
    log = open_log()
    with mistakes(), progress_bar("Replaying") as progress:
        report = log.sync.verify(seal=seal, outputs=outputs, progress=progress)
    if as_json:
        print_json(report)
    else:
        _print("Note", report["notes"], report["note_counts"], _NOTES_SHOWN)
        _print("FAILED", report["findings"], report["finding_counts"], None)
        checked = ", ".join(
            f"{name.replace('_', ' ')}: {count:,}" for name, count in report["checked"].items()
        )
        click.echo(f"Checked {checked}.")
        if seal:
            click.echo(f"The seal's digest is {report['seal_digest']}.")
        click.echo(
            "No findings." if report["ok"] else f"Findings: {sum(report['finding_counts'].values()):,}."
        )
    if not report["ok"]:
        raise click.exceptions.Exit(1)


def _print(
    label: str, items: Sequence[Mapping[str, Any]], counts: Mapping[str, int], most: int | None
) -> None:
    for check, count in counts.items():
        shown = [item for item in items if item["check"] == check][:most]
        for item in shown:
            names = {"thread_id": "thread", "run_id": "run", "partition": "partition", "offset": "offset"}
            place = ", ".join(f"{name} {item[key]}" for key, name in names.items() if item[key] is not None)
            click.echo(plain(": ".join(filter(None, [f"{label} {check}", place, item["message"]]))))
        if count > len(shown):
            click.echo(f"{label} {check}: and {count - len(shown):,} more")
