import asyncio
import json
import signal
import subprocess

import pytest

from tests.feeds.support import fill
from tests.support import command_json, put, run_command, succeed


@pytest.fixture
def handle(open_log, address, monkeypatch):
    monkeypatch.setenv("THREADLOG_URL", address)
    return open_log()


def test_tail_follows_from_the_end_and_stops_cleanly(handle, spawn):
    asyncio.run(put(handle, "old"))
    tail = spawn("-m", "threadlog", "tail", "--kind", "journal.*", stderr=subprocess.PIPE)
    assert tail.stderr.readline().startswith("Caught up")
    asyncio.run(succeed(handle))
    asyncio.run(put(handle, "new \x1b[2J\nline"))
    assert tail.stdout.readline().endswith("journal.entry       r1  note: new \\x1b[2J\\nline\n")
    tail.send_signal(signal.SIGINT)
    assert (*tail.communicate(timeout=30), tail.returncode) == ("", "", 0)


def test_tail_fetches_one_event_whole_by_its_thread_and_seq(handle):
    text = "\x9b\u202e" + "x" * 1_000_000
    _, wanted, _ = (asyncio.run(put(handle, content)) for content in ("before", text, "after"))
    printed = run_command("tail", "--thread=t1", "--start", wanted["seq"] - 1, "--limit=1", "--json").stdout
    assert printed.isascii()
    assert json.loads(json.loads(printed)["body"]["content"]) == text


def test_lag_shows_in_status_and_a_position_can_be_reset_and_deleted(handle):
    asyncio.run(fill(handle, 5, ["t1"]))
    assert len(run_command("tail", "--name=billing", "--limit=2").stdout.splitlines()) == 2
    assert run_command("status").stdout.splitlines()[-1].split()[:3] == ["billing", "0", "3"]
    assert run_command("subscriptions", "reset", "billing", "--to=beginning").exit_code == 0
    assert [(row["name"], row["lag"]) for row in command_json("subscriptions")] == [("billing", 5)]
    assert run_command("subscriptions", "delete", "billing").exit_code == 0
    missing = run_command("subscriptions", "reset", "billing", "--to=end")
    assert (missing.exit_code, missing.stderr) == (1, "Error: there is no subscription billing\n")
