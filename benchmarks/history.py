"""Large logs for the suites, built once a run."""

import asyncio
from collections.abc import Iterator
from typing import Any

import threadlog
from benchmarks.bench import Bench
from benchmarks.workload import admit, message, put_receipt

EVENTS_PER_RUN, RUNS_PER_THREAD = 50, 4
EVENTS_PER_THREAD = EVENTS_PER_RUN * RUNS_PER_THREAD
_WRITERS = 50
_built: dict[tuple[str, int], str] = {}


def runs_of(thread: int) -> Iterator[tuple[str, list[dict[str, Any]]]]:
    for run in range(thread * RUNS_PER_THREAD, (thread + 1) * RUNS_PER_THREAD):
        numbers = range(run * EVENTS_PER_RUN, (run + 1) * EVENTS_PER_RUN)
        yield f"run{run}", [message(f"thread{thread}", f"run{run}", number) for number in numbers]


async def write_threads(log: Any, threads: range) -> None:
    async def write(some: range) -> None:
        for thread in some:
            for run_id, events in runs_of(thread):
                await admit(log.runs, f"thread{thread}", run_id)
                await log.runs.start_run(run_id)
                await log.events.put_batch(events)
                await put_receipt(log.events, f"thread{thread}", run_id)
                await log.runs.update_status(run_id, "success")

    await asyncio.gather(*(write(threads[writer::_WRITERS]) for writer in range(_WRITERS)))


async def log_of(bench: Bench, events: int, kind: str = "embedded") -> str:
    """The address of a log with that many messages, in finished runs."""
    if (kind, events) not in _built:
        _built[kind, events] = address = bench.new_logs()[kind]
        async with threadlog.open(address) as log:
            await write_threads(log, range(events // EVENTS_PER_THREAD))
    return _built[kind, events]
