import os
from typing import Any

import click

from threadlog.cli.feeds import START_HELP, feed_options, run_until_stopped
from threadlog.cli.options import log_option, open_log
from threadlog.projections.feeds.flat import MAX_RELAYED_BODY_BYTES
from threadlog.projections.feeds.relay.formats import FORMATS, SCHEMA_TEXT


def _print_schema(ctx: click.Context, parameter: click.Parameter, is_wanted: bool) -> None:
    if is_wanted:
        click.echo(SCHEMA_TEXT, nl=False)
        ctx.exit()


@click.command("relay")
@click.argument("target", metavar="kafka://HOST:PORT/TOPIC")
@click.option("--format", type=click.Choice(FORMATS), help="Default: avro, or confluent given a registry.")
@click.option("--registry", metavar="URL", help="A schema registry. Default: THREADLOG_REGISTRY_URL.")
@click.option("--name", help="The subscription that keeps the relay's position. Default: relay.TOPIC.")
@click.option("--start", default="beginning", help=f"Where a new relay begins: {START_HELP}.")
@click.option(
    "--max-body-bytes",
    type=click.IntRange(0, MAX_RELAYED_BODY_BYTES),
    default=MAX_RELAYED_BODY_BYTES,
    show_default=True,
    help="An event with a larger body is published without it.",
)
@feed_options
@click.option(
    "--takeover-seconds",
    type=float,
    default=10,
    show_default=True,
    help="How long a Kafka log waits for a silent relay before another takes its partitions.",
)
@click.option(
    "--schema",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_schema,
    help="Print the Avro schema and exit.",
)
@log_option
def command(target: str, registry: str | None, **options: Any) -> None:
    """Publish the log's events to a plain topic, keyed by thread, until SIGTERM or Ctrl-C.

    Each is published at least once; (thread_id, seq) tells a repeat.
    """
    if options["format"] in (None, "confluent"):
        registry = registry or os.environ.get("THREADLOG_REGISTRY_URL") or None
    log = open_log()

    async def relay() -> None:
        click.echo(f"Published {await log.relay(target, registry=registry, **options):,} events.")

    run_until_stopped(relay())
