"""A scripted stand-in for an OpenAI chat model, on loopback. The user's last message is its script."""

import json
import re
import threading
import uuid
from collections import defaultdict
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_SCRIPT = re.compile(r"\[(\w+=[\w-]+(?: \w+=[\w-]+)*)\]")
_LONGEST_HOLD_SECONDS = 170
PROMPT_TOKENS = 100


def script(say="ok", *, words=3, write=None, present=None, hold=None):
    """A message that has the model write and present outputs, then answer `say0 say1 ...` word by word.

    With `hold`, it stops before its last word until the test calls `release` with that name.
    """
    steps = {"say": say, "words": words, "write": write, "present": present, "hold": hold}
    return f"[{' '.join(f'{name}={value}' for name, value in steps.items() if value is not None)}]"


def answer(say="ok", words=3):
    return "".join(f"{say}{number} " for number in range(words))


def turns(*names):
    """The texts of a conversation of plain scripts and their answers."""
    return [text for name in names for text in (script(name), answer(name))]


def output_path(name):
    return f"/mnt/user-data/outputs/{name}.md"


def _next_turn(messages):
    """The script, and the tool call that is due, if one is."""
    tool_results = 0
    for message in reversed(messages):
        tool_results += message["role"] == "tool"
        if message["role"] == "user" and (found := _SCRIPT.search(json.dumps(message["content"]))):
            steps = dict(pair.split("=") for pair in found[1].split())
            break
    else:
        return {"say": "ok", "words": 3}, None
    calls = []
    if name := steps.get("write"):
        calls.append(("write_file", {"description": "d", "path": output_path(name), "content": f"# {name}"}))
    if name := steps.get("present"):
        calls.append(("present_files", {"filepaths": [output_path(name)]}))
    return steps, calls[tool_results] if tool_results < len(calls) else None


class _Chat(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if not request.get("stream"):
            return self.send_error(400, "the scripted model only streams")
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.completion_id = uuid.uuid4().hex
        with suppress(ConnectionError):  # The run was cancelled, or its Gateway killed.
            return self._reply(*_next_turn(request["messages"]))

    def _reply(self, steps, call):
        words = [] if call else re.findall(r"\S+ ", answer(steps["say"], int(steps["words"])))
        if call:
            function = {"name": call[0], "arguments": json.dumps(call[1])}
            self._delta(tool_calls=[{"index": 0, "id": f"call-{self.completion_id}", "function": function}])
        for number, word in enumerate(words, 1):
            if number == len(words) and "hold" in steps:
                self.server.hold(steps["hold"])
            self._delta(content=word)
        self._send(choices=[{"index": 0, "delta": {}, "finish_reason": "tool_calls" if call else "stop"}])
        used = {"prompt_tokens": PROMPT_TOKENS, "completion_tokens": len(words)}
        self._send(choices=[], usage={**used, "total_tokens": sum(used.values())})
        self.wfile.write(b"data: [DONE]\n\n")

    def _delta(self, **delta):
        self._send(choices=[{"index": 0, "delta": {"role": "assistant", **delta}}])

    def _send(self, **fields):
        chunk = {"id": self.completion_id, "object": "chat.completion.chunk", "model": "scripted", **fields}
        self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())

    def log_message(self, *arguments):
        pass


class Model(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Chat)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self._lock = threading.Lock()
        self._holds = defaultdict(lambda: (threading.Event(), threading.Event()))

    def _signals(self, name):
        with self._lock:
            return self._holds[name]

    def hold(self, name):
        reached, released = self._signals(name)
        reached.set()
        released.wait(_LONGEST_HOLD_SECONDS)

    def wait_until_held(self, name):
        assert self._signals(name)[0].wait(90), f"no run reached the hold {name}"

    def release(self, name):
        self._signals(name)[1].set()


@contextmanager
def scripted_model():
    with Model() as model:
        threading.Thread(target=model.serve_forever, daemon=True).start()
        try:
            yield model
        finally:
            model.shutdown()
