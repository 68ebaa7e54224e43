"""`list_changed`: one order over all threads."""

import time

from tests.support import admit, from_now
from threadlog.handle import ThreadLog
from threadlog.log.connect import connect


async def after(log, row=None, **options):
    cursor = {"after_change_seq": row["change_seq"], "after_run_id": row["run_id"]} if row else {}
    return await log.runs.list_changed(**cursor, **options)


def ids(rows):
    return [row["run_id"] for row in rows]


async def test_a_cursor_gets_each_change_but_no_renewal_progress_or_delete(log):
    assert await after(log) == []
    for run_id in "abc":
        await admit(log, run_id, thread_id=f"thread-{run_id}", user_id=run_id)
    await admit(log, "reservation", operation_kind="delete")
    await log.runs.start_run("a")
    page = await after(log, limit=2)
    rest = await after(log, page[-1])
    assert (ids(page), ids(rest), ids(await after(log, user_id="c"))) == (["b", "c"], ["a"], ["c"])
    await log.runs.update_lease("a", owner_worker_id="w1", lease_expires_at=from_now(99))
    await log.runs.update_run_progress("a", total_tokens=4)
    await log.runs.delete("c")
    assert await after(log, rest[-1]) == []
    await log.runs.update_status("b", "error")
    assert ids(await after(log, rest[-1])) == ["b"]


async def test_a_change_from_a_slow_clock_is_not_lost_behind_the_cursor(log, address):
    await admit(log, "early", thread_id="a")
    [cursor] = await after(log)
    an_hour_behind = ThreadLog(
        lambda: connect(address, create_as=None), clock=lambda: int(time.time() - 3600) * 10**6
    )
    async with an_hour_behind as slow:
        await admit(slow, "late", thread_id="b")
    await admit(log, "next", thread_id="c")
    changes = await after(log, cursor)
    assert ids(changes) == ["late", "next"]
    assert await after(log, cursor, limit=1) == changes[:1]
    assert await after(log, changes[0]) == changes[1:]
    await log.rebuild()
    assert await after(log) == [cursor, *changes]
