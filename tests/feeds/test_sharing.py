import asyncio
from contextlib import asynccontextmanager

from tests.conftest import PARTITIONS
from tests.feeds.support import drain, fill, in_thread_order, keys, status_of
from tests.support import eventually
from threadlog.projections.feeds.feed import SAVE_INTERVAL_SECONDS


@asynccontextmanager
async def member(log, journal):
    """Consumes in the background, into its own list and into the journal that all members share."""
    own = []

    async def consume():
        async with log.subscribe("billing") as subscription:
            async for fact in subscription:
                own.append(fact)
                journal.append(fact)
                await asyncio.sleep(0.002)
                if stopping.is_set():
                    subscription.acknowledge()
                    return

    stopping, task = asyncio.Event(), asyncio.create_task(consume())
    try:
        yield own
    finally:
        stopping.set()
        await asyncio.wait([task], timeout=0.1)
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled() or task.result() is None


async def test_members_share_the_partitions_and_hand_them_over_without_a_repeat(log, open_log):
    written, journal = await fill(log, 30), []

    def partitions_of(facts):
        return {log.engine.reads.partition_of(fact.thread_id) for fact in facts}

    async def write_a_round():
        written.update(await fill(log))
        await eventually(lambda: len(journal) >= len(written))

    async with member(open_log(), journal) as first:
        await eventually(lambda: first)
        async with member(open_log(), journal) as second:
            while len(partitions_of(second)) < PARTITIONS // 2:
                await write_a_round()
            await write_a_round()
            first.clear(), second.clear()
            await write_a_round()
            assert len(partitions_of(first)) == len(partitions_of(second)) == PARTITIONS // 2
            assert not partitions_of(first) & partitions_of(second)
            assert (await status_of(log, "billing"))["members"] == 2
        await write_a_round()
    assert sorted(keys(journal)) == sorted(written)
    assert in_thread_order(keys(journal))


async def test_another_process_takes_over_from_a_killed_one_with_the_event_it_had_in_hand(
    log, address, spawn
):
    written, handled = await fill(log, 3), []
    doomed = spawn("-m", "tests.feeds.consumer", address)
    for number in range(5):
        thread_id, seq = doomed.stdout.readline().split()
        handled.append((thread_id, int(seq)))
        if number == 3:
            await asyncio.sleep(2 * SAVE_INTERVAL_SECONDS)
        if number < 4:
            print(file=doomed.stdin, flush=True)
    heir = asyncio.ensure_future(drain(log, "billing"))

    async def has_joined():
        return (await status_of(log, "billing"))["members"] == 2

    await eventually(has_joined)
    doomed.kill()
    assert sorted(keys(await heir)) == sorted(written - set(handled[:4]))
