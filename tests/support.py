"""Small helpers that many tests share."""

import asyncio
import inspect
import json
import time
from datetime import UTC, datetime, timedelta

from click.testing import CliRunner

from threadlog.cli import cli

TABLES = ("runs", "run_transitions", "events", "checkpoints", "deliveries", "effects", "facts", "set_aside")


def run_command(*arguments, **options):
    """Run `threadlog ARGUMENTS` in this process. The result has exit_code, stdout and stderr."""
    return CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False, **options)


def command_json(*arguments):
    result = run_command(*arguments, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def from_now(seconds):
    return (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat()


async def eventually(check, seconds=30):
    """Wait for `check`, sync or async, to give something true, and return that."""
    give_up_at = time.monotonic() + seconds
    while True:
        result = check()
        if result := await result if inspect.isawaitable(result) else result:
            return result
        assert time.monotonic() < give_up_at, "the condition never came to hold"
        await asyncio.sleep(0.02)


async def all_tables(log):
    return {table: await log.sql(f"FROM {table} ORDER BY ALL") for table in TABLES}


async def put(
    log, content="", *, thread_id="t1", run_id="r1", event_type="note", category="message", **fields
):
    return await log.events.put(
        thread_id=thread_id,
        run_id=run_id,
        event_type=event_type,
        category=category,
        content=content,
        **fields,
    )


async def admit(log, run_id="r1", *, thread_id="t1", owner="w1", lease=60, **fields):
    """Admit a run whose lease ends `lease` seconds from now, and return its row."""
    row, _ = await log.runs.create_thread_operation_atomic(
        run_id,
        thread_id=thread_id,
        owner_worker_id=owner,
        lease_expires_at=None if lease is None else from_now(lease),
        **fields,
    )
    return row


async def put_receipt(log, run_id="r1", *, thread_id="t1", **content):
    return await log.events.put_if_absent(
        thread_id=thread_id,
        run_id=run_id,
        event_type="run.delivery",
        category="outputs",
        content={"presented": 0, "paths": [], "by_tool": {}, **content},
    )


async def succeed(log, run_id="r1", *, thread_id="t1", **fields):
    """Take a run from admission to success."""
    await admit(log, run_id, thread_id=thread_id, **fields)
    assert await log.runs.start_run(run_id)
    await put_receipt(log, run_id, thread_id=thread_id)
    assert await log.runs.update_status(run_id, "success")
