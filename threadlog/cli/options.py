"""What the subcommands share: the log's address, `--json`, `--at` and loading a user's module."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from threadlog.schemas.errors import InvalidInput

if TYPE_CHECKING:
    from threadlog.handle import ThreadLog
    from threadlog.handle.past import Past

_ADDRESS = "threadlog.address"


def _keep_address(ctx: click.Context, parameter: click.Parameter, address: str | None) -> None:
    if address is not None:
        ctx.meta[_ADDRESS] = address


log_option = click.option(
    "--log",
    metavar="ADDRESS",
    expose_value=False,
    callback=_keep_address,
    help="A folder or kafka://host:9092/name. Default: THREADLOG_URL.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
at_option = click.option(
    "--at",
    metavar="WHEN",
    help='As of a seq, or a time such as "14:05" or "2h ago". A time is UTC unless it names a zone.',
)
serde_option = click.option(
    "--serde", metavar="MODULE:NAME", help="The EncryptedSerializer, if the checkpoints are encrypted."
)


def given_address() -> str | None:
    """`--log` may stand before or after the subcommand."""
    return click.get_current_context().meta.get(_ADDRESS) or os.environ.get("THREADLOG_URL") or None


def required_address() -> str:
    if (address := given_address()) is None:
        raise Mistake("name the log with --log or THREADLOG_URL")
    return address


def open_log(**options: Any) -> "ThreadLog":
    """The named log, closed when the command ends. It is never created unless `options` say so."""
    import threadlog

    log = threadlog.open(required_address(), **{"create": False, **options})
    return click.get_current_context().with_resource(log)


def as_of(log: "ThreadLog", at: str | None, thread_id: str | None = None) -> "ThreadLog | Past":
    """The log itself, or with `--at` its past. Standard error says how the moment was understood."""
    from threadlog.projections.audit.moments import in_words

    if at is None:
        return log
    with mistakes():
        past = click.get_current_context().with_resource(log.at(at, thread_id=thread_id))
    click.echo(f"As of {in_words(past.moment)}.", err=True)
    return past


@contextmanager
def mistakes() -> Iterator[None]:
    """Around a library call whose only input is the command's arguments."""
    try:
        yield
    except InvalidInput as error:
        raise Mistake(str(error)) from error


class Mistake(click.ClickException):
    """A wrong argument, told in one line."""

    exit_code = 2


def load_object(reference: str) -> Any:
    """What `module:name` refers to. The module may be in the working folder."""
    module_name, _, name = reference.partition(":")
    if not module_name or not name:
        raise Mistake(f"{reference!r} must look like module:name")
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
    try:
        module = import_module(module_name.removesuffix(".py").replace("/", "."))
    except ModuleNotFoundError as error:
        raise Mistake(f"cannot import {module_name}: {error}") from error
    if not hasattr(module, name):
        raise Mistake(f"module {module_name} has no {name}")
    return getattr(module, name)
