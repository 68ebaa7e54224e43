"""What one more worker costs: keeping up with the writes of all the others."""

import asyncio
import json
import sys
import time

import threadlog
from benchmarks import history
from benchmarks.bench import Bench
from benchmarks.processes import peak_memory
from benchmarks.suites.checkpoints import folder_bytes
from benchmarks.tables import figure, megabytes, print_table

EVENTS = 100_000
SHARES = {"all 16": range(16), "4 of 16": range(4), "1 of 16": range(1)}


async def follow(address: str, partitions: int) -> None:
    """Idle until told that the writer has finished, and report what following it took."""
    async with threadlog.open(address, follow=range(partitions)) as log:
        worker = log.worker({})
        await worker.recover()
        began = time.process_time()
        print(flush=True)
        await asyncio.to_thread(sys.stdin.readline)
        await worker.recover()
        seconds = time.process_time() - began
        print(json.dumps([seconds, peak_memory(), folder_bytes(str(log.engine.log.slot.path))]))


async def run(bench: Bench) -> None:
    rows, pipe = [], asyncio.subprocess.PIPE
    for share, partitions in SHARES.items():
        for name, address in bench.new_logs().items():
            async with threadlog.open(address) as log:
                command = (sys.executable, "-m", __name__, address, str(len(partitions)))
                child = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe)
                await child.stdout.readline()
                await history.write_threads(log, range(EVENTS // history.EVENTS_PER_THREAD))
                seconds, memory, disk = json.loads((await child.communicate(b"\n"))[0])
            per_event = seconds / EVENTS
            rows.append(
                [
                    name,
                    share,
                    f"{figure(per_event * 1e6)} µs",
                    figure(1 / per_event),
                    *map(megabytes, (memory, disk)),
                ]
            )
    header = [
        "Log",
        "Follows",
        "CPU for each event of the log",
        "Events a second that fill one core",
        "Memory",
        "Disk",
    ]
    print_table(
        f"One more worker, while another writes {EVENTS:,} messages", header, sorted(rows, key=lambda r: r[0])
    )


if __name__ == "__main__":
    asyncio.run(follow(sys.argv[1], int(sys.argv[2])))
