"""Server-sent events: their framing, and a response that ends with its client or its server."""

import asyncio
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from threadlog.cli.output import json_text
from threadlog.schemas.errors import ThreadlogError
from threadlog.server.responses import problem

MAX_OPEN_STREAMS = 256
HEARTBEAT = ": heartbeat\n\n"

# Not only what the standard calls a line break: many clients split lines as `str.splitlines` does.
_LINE_BREAKS = re.compile("[\n-\r\x1c-\x1e\x85\u2028\u2029]")


def message(event: str, data: object = None, event_id: object = None) -> str:
    """Only what is stored has an id, so no control message can move a client's cursor."""
    id_line = "" if event_id is None else f"id: {event_id}\n"
    return f"{id_line}event: {_on_one_line(event)}\ndata: {_on_one_line(json_text(data))}\n\n"


def _on_one_line(text: str) -> str:
    return _LINE_BREAKS.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


class OpenStreams:
    def __init__(self) -> None:
        self.count = 0
        self.stopping = asyncio.Event()


class EventStream(Response):
    media_type = "text/event-stream"

    def __init__(self, content: AsyncGenerator[str], streams: OpenStreams, status_code: int = 200) -> None:
        self._messages, self._streams = content, streams
        self.status_code, self.background = status_code, None
        self.init_headers({"x-accel-buffering": "no"})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._streams.count >= MAX_OPEN_STREAMS:
            refusal = problem(503, "Busy", f"{MAX_OPEN_STREAMS} streams are open; try again later")
            return await refusal(scope, receive, send)
        self._streams.count += 1
        try:
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            await self._send_until_stopped(receive, send)
        finally:
            self._streams.count -= 1
        return await send({"type": "http.response.body", "body": b""})

    async def _send_until_stopped(self, receive: Receive, send: Send) -> None:
        async def until_disconnected() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        async with asyncio.TaskGroup() as group:
            waits = (self._pump(send), until_disconnected(), self._streams.stopping.wait())
            tasks = [group.create_task(wait) for wait in waits]
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in tasks:
                task.cancel()

    async def _pump(self, send: Send) -> None:
        async def write(text: str) -> None:
            await send({"type": "http.response.body", "body": text.encode(), "more_body": True})

        try:
            async with aclosing(self._messages) as messages:
                async for text in messages:
                    await write(text)
        except ThreadlogError as error:
            await write(message("unavailable", {"error": type(error).__name__, "message": str(error)}))
