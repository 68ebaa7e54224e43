"""A real server on loopback, and a client for its JSON and its event streams."""

import asyncio
import json
import threading
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

import httpx

from threadlog.server.access import Access
from threadlog.server.listening import Server

TOKEN = "a-token-for-the-tests"
LOOPBACK = Access()


class Message(NamedTuple):
    event: str
    data: Any
    id: str | None


def strict_json(text):
    """As a browser parses it: NaN and Infinity are errors."""

    def refuse(word):
        raise AssertionError(f"{word} is not JSON")

    return json.loads(text, parse_constant=refuse)


class Client(httpx.AsyncClient):
    async def json(self, path, **parameters):
        response = await self.get(path, params=parameters or None)
        assert response.status_code == 200, response.text
        return strict_json(response.text)

    async def column(self, name, path, **parameters):
        return [item[name] for item in (await self.json(path, **parameters))["items"]]

    async def refusal(self, path, **parameters):
        response = await self.get(path, params=parameters or None)
        return response.status_code, response.json().get("error")

    @asynccontextmanager
    async def follow(self, path, last_event_id=None, **parameters):
        headers = {} if last_event_id is None else {"Last-Event-ID": str(last_event_id)}
        async with self.stream("GET", path, params=parameters or None, headers=headers) as response:
            assert response.status_code == 200, await response.aread()
            assert response.headers["content-type"].startswith("text/event-stream")
            yield Stream(response)

    async def whole_stream(self, path, last_event_id=None, **parameters):
        async with self.follow(path, last_event_id, **parameters) as stream:
            return await stream.until(None)


class Stream:
    def __init__(self, response):
        self._lines = response.aiter_lines()  # It splits wherever `str.splitlines` does.

    async def until(self, event):
        """The messages up to the first of that name, or with None up to the end of the response."""
        messages, fields = [], {}
        async with asyncio.timeout(60):
            async for line in self._lines:
                if line:
                    name, _, value = line.partition(": ")
                    assert name in ("", "id", "event", "data"), line
                    fields[name] = value
                elif "event" in fields:
                    messages.append(Message(fields["event"], strict_json(fields["data"]), fields.get("id")))
                    if fields["event"] == event:
                        return messages
                    fields = {}
        assert event is None, f"the stream ended before {event}: {messages}"
        return messages


@asynccontextmanager
async def serving(log, access=LOOPBACK, port=0):
    server = Server(log, access, port)
    thread = threading.Thread(target=server.run, name="server")
    thread.start()
    try:
        async with Client(base_url=server.url, timeout=60, trust_env=False, verify=False) as client:
            yield client
    finally:
        server.should_exit = True
        await asyncio.to_thread(thread.join)
