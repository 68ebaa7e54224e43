"""Several handles and processes on one log."""

import asyncio
import json

from tests.support import admit, put, put_receipt

ECHO = """
import json, sys, threadlog
with threadlog.open(sys.argv[1]) as log:
    for line in sys.stdin:
        seen = [message["content"] for message in log.sync.events.list_messages("t1", limit=1)]
        log.sync.events.put(thread_id="t1", run_id="r0", event_type="e", category="message", content="echo")
        print(json.dumps([seen, log.sync.runs.get(line.strip())["status"]]), flush=True)
"""


async def test_two_processes_see_each_others_writes_at_once(log, address, spawn):
    other = spawn("-c", ECHO, address)
    for turn in range(25):
        await put(log, turn)
        await admit(log, f"run-{turn}", thread_id=f"thread-{turn}")
        print(f"run-{turn}", file=other.stdin, flush=True)
        assert json.loads(other.stdout.readline()) == [[turn], "pending"]
        assert [message["content"] for message in await log.events.list_messages("t1", limit=2)] == [
            turn,
            "echo",
        ]


async def test_racing_writers_keep_their_order_and_a_cursor_misses_nothing(open_log):
    logs, reader = [open_log() for _ in range(3)], open_log()
    await admit(reader)

    async def write(number):
        rows = []
        for count in range(12):
            items = [{"thread_id": "t1", "run_id": "x", "event_type": "e", "category": "message"}] * (
                count % 3 + 1
            )
            rows += await logs[number].events.put_batch(items)
            await logs[number].runs.update_model_name("r1", f"{number}-{count}")
        return rows

    writers, followed = asyncio.gather(*map(write, range(3))), []
    while not writers.done() or len(followed) < 72:
        followed += await reader.events.list_messages("t1", after_seq=followed[-1]["seq"] if followed else 0)
        await asyncio.sleep(0.002)
    written = await writers
    assert all(rows == sorted(rows, key=lambda row: row["seq"]) for rows in written)
    assert followed == sorted((row for rows in written for row in rows), key=lambda row: row["seq"])


async def test_one_of_several_put_if_absent_creates(open_log):
    logs = [open_log() for _ in range(3)]
    for run_id in map(str, range(8)):
        results = await asyncio.gather(
            *(put_receipt(log, run_id, by=number) for number, log in enumerate(logs))
        )
        assert sorted(created for _, created in results) == [False, False, True]
        assert [row for row, _ in results] == await logs[0].events.list_events("t1", run_id) * 3


async def test_a_busy_writer_starves_neither_a_cancel_nor_a_delete(open_log):
    busy, other = open_log(), open_log()
    await admit(busy)
    await put(busy, run_id="doomed")

    async def flood():
        while True:
            await put(busy)

    flooding = [asyncio.create_task(flood()) for _ in range(4)]
    assert await other.runs.request_cancel("r1", action="interrupt") == "interrupt"
    assert await other.events.delete_by_run("t1", "doomed") == 1
    assert (await put_receipt(other))[1]
    assert not any(task.done() for task in flooding)
    for task in flooding:
        task.cancel()


async def test_concurrent_writes_of_one_handle_land_in_the_order_made(log):
    rows = await asyncio.gather(*(put(log, number, thread_id=f"t{number % 3}") for number in range(600)))
    for thread in range(3):
        assert await log.events.list_messages(f"t{thread}", limit=600) == rows[thread::3]
