import asyncio

from threadlog.producers.stream import END_SENTINEL, HEARTBEAT_SENTINEL, StreamGap


def shown(item):
    """A frame as its data, the end as "end", a gap as "gap" and any other sentinel as its name."""
    if isinstance(item, StreamGap):
        return "gap"
    return item.data if item.id else "end" if item is END_SENTINEL else item.event.strip("_")


async def drain(items):
    async with asyncio.timeout(60):
        return [item async for item in items if item is not HEARTBEAT_SENTINEL]


async def received(stream, run_id="r1", **options):
    return [shown(item) for item in await drain(stream.subscribe(run_id, **options))]


async def take(items, count=1):
    taken = []
    async with asyncio.timeout(60):
        while len(taken) < count:
            if (item := await anext(items)) is not HEARTBEAT_SENTINEL:
                taken.append(item)
    return taken


async def publish(stream, *data, run_id="r1", end=False):
    for item in data:
        await stream.publish(run_id, "messages", item)
    await stream.publish_end(run_id) if end else await stream.flush()
