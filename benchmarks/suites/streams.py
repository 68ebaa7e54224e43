"""Live streams, beside DeerFlow's Redis bridge."""

import asyncio
import json
import sys
import time
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

import threadlog
from benchmarks.bench import Bench, unique
from benchmarks.contenders import redis_bridge
from benchmarks.tables import ms, print_table, ratio
from benchmarks.timing import Timings, side_by_side
from benchmarks.workload import admit, text

BURST = 400
TOKEN_FRAME = [
    {"content": "word ", "type": "AIMessageChunk", "id": "m1", "tool_calls": [], "additional_kwargs": {}},
    {f"field_{number}": text(24, number) for number in range(22)},
]
"""One token and its node's metadata: 1 KB."""


async def publish(bridge: Any, number: int) -> None:
    await bridge.publish("single", "messages", TOKEN_FRAME)


async def publish_stream(bridge: Any, number: int) -> None:
    for _ in range(BURST):
        await bridge.publish(f"whole{number}", "messages", TOKEN_FRAME)
    await bridge.publish_end(f"whole{number}")


async def delivery(bridge: Any, address: str, run_id: str) -> Timings:
    """To a subscriber in another process, at 100 frames a second."""
    await bridge.publish(run_id, "hello", 0)
    arguments = ("-m", __name__, address, run_id)
    child = await asyncio.create_subprocess_exec(sys.executable, *arguments, stdout=asyncio.subprocess.PIPE)
    await child.stdout.readline()
    for _ in range(300):
        await bridge.publish(run_id, "timed", [time.time(), TOKEN_FRAME])
        await asyncio.sleep(0.01)
    await bridge.publish_end(run_id)
    return Timings(json.loads((await child.communicate())[0]))


async def subscribe(address: str, run_id: str) -> None:
    delays = []
    async with AsyncExitStack() as stack:
        if address.startswith("redis://"):
            bridge = redis_bridge(address)
        else:
            bridge = (await stack.enter_async_context(threadlog.open(address))).stream
        async for frame in bridge.subscribe(run_id):
            if frame.event == "hello":
                print(flush=True)
            elif frame.event == "timed":
                delays.append(time.time() - frame.data[0])
    print(json.dumps(delays))


async def run(bench: Bench) -> None:
    run_id = unique("run")
    async with AsyncExitStack() as stack:
        addresses, bridges = bench.new_logs(), {}
        for name, address in addresses.items():
            log = await stack.enter_async_context(threadlog.open(address))
            await admit(log.runs, "t1", run_id)
            bridges[name] = log.stream
        if bench.has_deerflow and bench.redis:
            addresses["Redis"], bridges["Redis"] = bench.redis, redis_bridge(bench.redis)
            stack.push_async_callback(bridges["Redis"].close)
        results = {
            "One `publish` of 1 KB": await side_by_side(
                {name: partial(publish, bridge) for name, bridge in bridges.items()}, 5000
            ),
            f"{BURST} frames and the end, all stored, each": await side_by_side(
                {name: partial(publish_stream, bridge) for name, bridge in bridges.items()},
                20,
                operations=BURST,
            ),
            "Delivery to another process": {
                name: await delivery(bridge, addresses[name], run_id) for name, bridge in bridges.items()
            },
        }
    ours = [name for name in bridges if name != "Redis"] if "Redis" in bridges else []
    print_table(
        "Live streams",
        ["Median (p99)", *bridges, *(f"{name} vs Redis" for name in ours)],
        (
            [
                label,
                *(f"{ms(timings.median)} ({ms(timings.p99)})" for timings in row.values()),
                *(ratio(row["Redis"].median, row[name].median) for name in ours),
            ]
            for label, row in results.items()
        ),
    )


if __name__ == "__main__":
    asyncio.run(subscribe(*sys.argv[1:]))
