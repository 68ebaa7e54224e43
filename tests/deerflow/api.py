"""The Gateway's HTTP interface, as its web client uses it."""

import json
import time
from contextlib import contextmanager
from typing import NamedTuple

import httpx

STREAM_MODES = ["values", "messages-tuple"]


class Frame(NamedTuple):
    event: str
    data: object
    id: str | None


def soon(check, seconds=90):
    """Wait for `check` to give something true, and return that."""
    give_up_at = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < give_up_at, "the condition never came to hold"
        time.sleep(0.1)
    return result


def streamed_text(frames):
    chunks = (frame.data[0] for frame in frames if frame.event == "messages")
    return "".join(chunk["content"] for chunk in chunks if chunk["type"] == "AIMessageChunk")


def _text(message):
    content = message["content"]
    return content if isinstance(content, str) else "".join(block["text"] for block in content)


def _frames(lines):
    fields = {}
    for line in lines:
        if line:
            name, _, value = line.partition(": ")
            fields[name] = value
        elif "event" in fields:
            yield Frame(fields["event"], json.loads(fields["data"]), fields.get("id"))
            fields = {}


class Api:
    def __init__(self, url):
        self.client = httpx.Client(base_url=url, timeout=90, trust_env=False)

    def call(self, method, path, body=None, **parameters):
        response = self.client.request(method, f"/api/{path}", json=body, params=parameters)
        assert response.is_success, f"{method} {path}: {response.status_code} {response.text}"
        return response.json() if response.content else None

    def get(self, path, **parameters):
        return self.call("GET", path, **parameters)

    def post(self, path, body=None, **parameters):
        return self.call("POST", path, body, **parameters)

    def status_of(self, method, path, body=None):
        return self.client.request(method, f"/api/{path}", json=body).status_code

    def sign_up(self, email, route="register"):
        """Go on as a new user, and return their id."""
        user = self.post(f"v1/auth/{route}", {"email": email, "password": "Walrus-stapler-41!"})
        self.client.headers["X-CSRF-Token"] = self.client.cookies["csrf_token"]
        return user["id"]

    def new_thread(self, **body):
        return self.post("threads", body)["thread_id"]

    @contextmanager
    def stream(self, method, path, **request):
        with self.client.stream(method, f"/api/{path}", **request) as response:
            assert response.is_success, f"{method} {path}: {response.status_code} {response.read()}"
            yield _frames(response.iter_lines())

    def run(self, thread_id, text=None, **body):
        """Stream a run to its end. Returns its id and its frames."""
        with self.stream("POST", f"threads/{thread_id}/runs/stream", json=run_body(text, **body)) as frames:
            frames = list(frames)
        return frames[0].data["run_id"], frames

    def start(self, thread_id, text, **body):
        """Start a run in the background, and return its id."""
        body = run_body(text, on_disconnect="continue", **body)
        return self.post(f"threads/{thread_id}/runs", body)["run_id"]

    def joined(self, thread_id, run_id, after=None):
        headers = {"Last-Event-ID": after} if after else {}
        return self.stream("GET", f"threads/{thread_id}/runs/{run_id}/join", headers=headers)

    def join(self, thread_id, run_id, after=None):
        with self.joined(thread_id, run_id, after) as frames:
            return list(frames)

    def cancel(self, thread_id, run_id, action="interrupt"):
        self.post(f"threads/{thread_id}/runs/{run_id}/cancel", action=action, wait="true")

    def status(self, thread_id, run_id):
        return self.get(f"threads/{thread_id}/runs/{run_id}")["status"]

    def events(self, thread_id, run_id, event_type=None):
        events = self.get(f"threads/{thread_id}/runs/{run_id}/events")
        return [event for event in events if event_type in (None, event["event_type"])]

    def state_messages(self, thread_id):
        messages = self.get(f"threads/{thread_id}/state")["values"].get("messages", [])
        return [m for m in messages if not m.get("additional_kwargs", {}).get("hide_from_ui")]

    def state_texts(self, thread_id):
        return [_text(message) for message in self.state_messages(thread_id)]

    def feed_texts(self, thread_id):
        return [_text(row["content"]) for row in self.get(f"threads/{thread_id}/messages/page")["data"]]


def run_body(text, **body):
    message = {"input": {"messages": [{"role": "user", "content": text}]}} if text else {}
    return {"assistant_id": "lead_agent", "stream_mode": STREAM_MODES, **message, **body}
