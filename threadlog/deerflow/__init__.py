"""DeerFlow's Gateway on a log. List `threadlog.deerflow:install` under `plugins:` in its config."""

from collections.abc import Mapping
from typing import Any


def install(registry: Any, config: Mapping[str, Any]) -> None:
    """Replace the Gateway's run store, event store, checkpointer and stream bridge, or stop it.

    DeerFlow skips a plugin that raises an `Exception` unless its entry says `required: true`, and would
    then write to its own stores. `SystemExit` gets past that, and the imports are inside for the same reason.
    """
    try:
        from threadlog.deerflow.host import Host
        from threadlog.deerflow.plugin import Plugin
        from threadlog.deerflow.settings import read_settings

        Plugin(read_settings(config), Host()).attach(registry)
    except Exception as error:
        raise refusal(error) from None


def refusal(error: Exception) -> SystemExit:
    return SystemExit(f"threadlog cannot replace DeerFlow's stores: {error}")
