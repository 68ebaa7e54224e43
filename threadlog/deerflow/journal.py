"""What the plugin changes in DeerFlow's RunJournal: when it writes, and how much `run.end` holds."""

import asyncio
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from threadlog.schemas.values import dump_json

if TYPE_CHECKING:
    RunJournal = Any
else:
    RunJournal = object

MAX_FINAL_CHANNEL_CHARS = 2048


class PromptJournal(RunJournal):  # type: ignore[misc]
    """Writes each event as it happens, so that a crash loses at most those of the write under way."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **{"flush_threshold": 1, **options})
        self._loop = _running_loop()
        self._last_write_failed = False
        self._is_draining = False

    def _put(self, *, event_type: str, **event: Any) -> None:
        if event_type == "run.end" and isinstance(event.get("content"), Mapping):
            event["content"], shortened = brief_state(event["content"])
            if shortened:
                event["metadata"] = {**(event.get("metadata") or {}), "shortened_channels": shortened}
        put = partial(super()._put, event_type=event_type, **event)
        if self._loop is None or self._loop is _running_loop() or self._loop.is_closed():
            put()
        else:
            # A sync tool reports from its own thread, where the journal cannot start a write.
            self._loop.call_soon_threadsafe(put)

    async def _flush_async(self, batch: list[dict[str, Any]]) -> None:
        await super()._flush_async(batch)
        self._last_write_failed = bool(self._buffer) and self._buffer[0] is batch[0]

    def _on_flush_done(self, task: asyncio.Task[None]) -> None:
        """Events that came during a write would wait for the next event, which may be minutes away."""
        super()._on_flush_done(task)
        if not (self._last_write_failed or self._is_draining or task.cancelled()):
            self._flush_sync()

    async def flush(self) -> None:
        # It waits only for the writes that are under way when it begins.
        self._is_draining = True
        try:
            await super().flush()
        finally:
            self._is_draining = False


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def brief_state(state: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The last message and the small channels, and the names of those that were cut or left out.

    The whole state at the end of each run would grow with the square of the thread's length. It is in the
    run's last checkpoint, and nothing in DeerFlow reads it from the journal.
    """
    brief, shortened = {}, []
    for channel, value in state.items():
        if channel == "messages" and isinstance(value, list):
            brief[channel] = value[-1:]
            if len(value) > 1:
                shortened.append(channel)
        elif len(dump_json(value)) <= MAX_FINAL_CHANNEL_CHARS:
            brief[channel] = value
        else:
            shortened.append(channel)
    return brief, shortened
