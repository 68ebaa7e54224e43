from contextlib import closing
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from threadlog.cli.options import json_option, load_object, log_option, required_address
from threadlog.cli.output import plain, print_json, print_table, progress_bar

if TYPE_CHECKING:
    from threadlog.importing.report import ImportReport


@click.command("import")
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
@click.option("--schema", help="The PostgreSQL schema that holds the tables.")
@click.option("--owner", metavar="USER_ID", help="The owner of events for which no source names one.")
@click.option("--serde", metavar="MODULE:NAME", help="The EncryptedSerializer that wrote the checkpoints.")
@json_option
@log_option
def command(
    sources: tuple[str, ...], schema: str | None, owner: str | None, serde: str | None, as_json: bool
) -> None:
    """Bring in the data of DeerFlow or of a LangGraph saver.

    A SOURCE is a SQLite file, a postgresql:// address, a .jsonl file or a .deer-flow folder. Sources are
    only read, and running the command again adds only what is missing. It ends by comparing the log with
    them, and exits with 1 if something differs or could not be imported.
    """
    import threadlog
    from threadlog.importing.report import MAX_PROBLEMS

    # Connects on first use, so that a mistyped source leaves no empty log behind.
    log = threadlog.open(required_address(), serde=load_object(serde) if serde else None)
    with closing(log), progress_bar("Importing and comparing") as progress:
        report: ImportReport = log.sync.import_from(*sources, schema=schema, owner=owner, progress=progress)
    if as_json:
        print_json({"ok": report.ok, **asdict(report)})
    else:
        _print_summary(report)
    for line in [*(f"Warning: {warning}" for warning in report.warnings), *report.problems]:
        click.echo(plain(line), err=True)
    if count := len(report.problems):
        more = " or more" if count == MAX_PROBLEMS else ""
        raise click.ClickException(f"the import has {count}{more} {'problem' if count == 1 else 'problems'}")


def _print_summary(report: "ImportReport") -> None:
    click.echo(plain(f"Read {', '.join(report.sources)}"))
    print_table(
        ("", "in source", "in log", "deleted in log", "added now"),
        (
            [kind, *(f"{count:,}" for count in asdict(tally).values())]
            for kind, tally in report.counts.items()
        ),
    )
    totals = {
        "Threads": report.threads,
        **{f"Threads left out, {why.replace('_', ' ')}": count for why, count in report.left_out.items()},
        "Latest states compared": report.states_compared,
        "Successes without a receipt, shown as unproven": report.unproven_runs,
        "Runs still active": report.active_runs,
    }
    for name, count in totals.items():
        if count:
            click.echo(f"{name}: {count:,}")
    if report.ok:
        click.echo("The log matches the source.")
