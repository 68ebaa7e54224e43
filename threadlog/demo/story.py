"""The demo's three acts. Each checks what it claims."""

import asyncio
import os
import shlex
import sys
import uuid
from pathlib import Path
from typing import Any

import click

import threadlog
from threadlog.cli.output import print_rows, print_table
from threadlog.demo import doomed
from threadlog.demo.agent import build_agent, outbox_of
from threadlog.producers.rules.summaries import summary_of

_TABLES = ("runs", "run_transitions", "events", "checkpoints", "deliveries", "effects")


async def tell(address: str, outputs: Path) -> None:
    threads = [f"demo-{uuid.uuid4().hex[:6]}" for _ in range(2)]
    async with threadlog.open(address) as log:
        worker = log.worker(
            {"reporter": build_agent()}, outputs=outputs, grace_seconds=0, worker_id="survivor"
        )
        await _plain_run(log, worker, threads[0])
        await _killed_run(log, worker, address, outputs, threads[1])
        await _rebuild(log, threads)
        click.echo(f"\nThe files are in {outputs}. Look around:\n")
        for command in ("runs", f"events {threads[1]}", "sql 'SHOW TABLES'"):
            click.echo(f"  threadlog --log {shlex.quote(log.engine.log.address)} {command}")


async def _plain_run(log: threadlog.ThreadLog, worker: threadlog.Worker, thread_id: str) -> None:
    _heading("1. An agent writes a report, mails it and presents it")
    run = await worker.run("reporter", doomed.QUESTION, thread_id=thread_id)
    events = await log.events.list_events(thread_id, run.run_id)
    print_table(
        ("seq", "event", "content"),
        [(e["seq"], e["event_type"], summary_of(e["content"])[:70]) for e in events],
    )
    _require(run.status == "success", f"the run ended as {run.status}: {run.error}")
    click.echo("\nThe run became a success only after its receipt was in the log.")


async def _killed_run(
    log: threadlog.ThreadLog, worker: threadlog.Worker, address: str, outputs: Path, thread_id: str
) -> None:
    _heading("2. Another worker is killed just after sending the mail")
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", doomed.__name__, str(outputs), thread_id),
        env={**os.environ, "THREADLOG_URL": address},
        stdout=asyncio.subprocess.PIPE,
    )
    assert process.stdout is not None
    _require(bool(await process.stdout.readline()), "the second worker ended before it could be killed")
    process.kill()
    await process.wait()
    click.echo(f"Sent SIGKILL to process {process.pid}. Waiting for its lease to lapse...\n")
    [orphan] = await log.runs.list_by_thread(thread_id)
    run = await worker.wait(orphan["run_id"])
    transitions = "SELECT seq, kind, to_status AS status, owner_worker_id AS owner FROM run_transitions"
    print_rows(await log.sql(f"{transitions} WHERE run_id = ? ORDER BY seq", [run.run_id]), False)
    mails = len(outbox_of(outputs / thread_id).read_text().splitlines())
    _require((run.status, mails) == ("success", 1), f"the run ended as {run.status} with {mails} mails sent")
    click.echo(f"\nThe same run finished as a {run.status}. Mails sent: {mails}.")


async def _rebuild(log: threadlog.ThreadLog, threads: list[str]) -> None:
    _heading("3. The DuckDB file is deleted, and rebuilt from the log")

    async def tables() -> dict[str, list[dict[str, Any]]]:
        query = "FROM {} WHERE list_contains(?, thread_id) ORDER BY ALL"
        return {table: await log.sql(query.format(table), [threads]) for table in _TABLES}

    before = await tables()
    await log.rebuild()
    after = await tables()
    print_table(
        ("table", "rows", "after replay"),
        [(t, len(after[t]), "identical" if before[t] == after[t] else "DIFFERENT") for t in _TABLES],
    )
    _require(before == after, "replay gave other answers")
    click.echo()
    print_rows(after["deliveries"], False, ("thread_id", "run_status", "status", "produced", "presented"))


def _heading(text: str) -> None:
    click.secho(f"\n{text}\n", bold=True)


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise click.ClickException(otherwise)
