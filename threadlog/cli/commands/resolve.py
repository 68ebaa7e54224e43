import click

from threadlog.cli.options import Mistake, load_object, log_option, open_log
from threadlog.schemas.values import load_json


@click.command("resolve")
@click.argument("key")
@click.option("--done/--not-done", "happened", default=None, help="Whether the action took place.")
@click.option("--result", metavar="JSON", help="What the action returned, for the run to go on with.")
@click.option("--by", help="Who found out. Default: your user name.")
@click.option("--serde", metavar="MODULE:NAME", help="The workers' serializer, if they have their own.")
@log_option
def command(key: str, happened: bool | None, result: str | None, by: str | None, serde: str | None) -> None:
    """Settle the effect KEY, whose worker died in mid-action. The next sweep then resumes its run."""
    if happened is None or (result is not None and not happened):
        raise Mistake("say --done, with or without --result, or --not-done")
    try:
        value = None if result is None else load_json(result)
    except ValueError as error:
        raise Mistake(f"--result must be JSON, so text needs its own quotes: {error}") from None
    log = open_log(serde=load_object(serde) if serde else None)
    log.sync.effects.resolve(key, happened=happened, result=value, by=by)
    click.echo(f"Effect {key} is recorded as {'done' if happened else 'not done, and will be tried again'}.")
