"""The run and event stores, beside DeerFlow's."""

import asyncio
from functools import partial

from benchmarks.bench import Bench
from benchmarks.contenders import Stores, contenders
from benchmarks.tables import print_comparison
from benchmarks.timing import side_by_side
from benchmarks.workload import admit, lease, message, put_receipt

MESSAGES = [message("", "r1", number) for number in range(4000)]


def on(thread_id: str, number: int) -> dict[str, object]:
    return MESSAGES[number % len(MESSAGES)] | {"thread_id": thread_id}


async def put(stores: Stores, number: int) -> None:
    await stores.events.put(**on("one", number))


async def put_on_48_threads(stores: Stores, number: int) -> None:
    await asyncio.gather(*(stores.events.put(**on(f"many{n}", number * 48 + n)) for n in range(48)))


async def put_batch(stores: Stores, number: int, thread_id: str = "batches") -> None:
    await stores.events.put_batch([on(thread_id, number * 20 + n) for n in range(20)])


async def page(cursors: list[int], stores: Stores, number: int) -> None:
    before_seq = cursors[50 + number * 131 % (len(cursors) - 50)]
    assert len(await stores.events.list_messages("long", before_seq=before_seq, user_id=None)) == 50


async def lifecycle(stores: Stores, number: int) -> None:
    runs, thread_id, run_id = stores.runs, f"life{number // 10}", f"run{number}"
    await admit(runs, thread_id, run_id)
    await runs.start_run(run_id)
    await runs.renew_lease(run_id, owner_worker_id="w1", lease_expires_at=lease())
    await put_receipt(stores.events, thread_id, run_id)
    await runs.finalize_if_not_cancelled(run_id, status="success")
    assert await runs.update_run_completion(run_id, status="success", total_tokens=900, message_count=4)


async def get_run(stores: Stores, number: int) -> None:
    assert await stores.runs.get(f"run{number % 200}", user_id=None)


async def run(bench: Bench) -> None:
    async with contenders(bench) as everyone:

        def each(call: object) -> dict[str, partial]:
            return {name: partial(call, stores) for name, stores in everyone.items()}

        results = {
            "One `put`": await side_by_side(each(put), 2000),
            "`put` on 48 threads at once, each": await side_by_side(
                each(put_on_48_threads), 100, operations=48
            ),
            "`put_batch` of 20": await side_by_side(each(put_batch), 300),
        }
        pages = {}
        for name, stores in everyone.items():
            for number in range(100):
                await put_batch(stores, number, "long")
            rows = await stores.events.list_messages("long", limit=2000, user_id=None)
            pages[name] = partial(page, [row["seq"] for row in rows], stores)
        results["A page of 50 out of 2,000 messages"] = await side_by_side(pages, 1000)
        results["Admit, start, renew, receipt, finalize, complete"] = await side_by_side(each(lifecycle), 300)
        results["`runs.get`"] = await side_by_side(each(get_run), 2000)
    print_comparison("Run and event stores", results)
