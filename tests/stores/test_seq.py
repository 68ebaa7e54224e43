"""A thread's seq never repeats or regresses, whatever is deleted, rebuilt or restarted."""

import pytest

from tests.support import put


@pytest.mark.parametrize("deletion", ["by_run", "by_thread"])
@pytest.mark.parametrize("interlude", ["nothing", "restart", "rebuild"])
async def test_an_event_after_a_deletion_is_above_the_deleted_one(open_log, deletion, interlude):
    log = open_log()
    first, second = await put(log, run_id="r1"), await put(log, run_id="r2")
    if deletion == "by_run":
        assert await log.events.delete_by_run("t1", "r2") == 1
    else:
        assert await log.events.delete_by_thread("t1") == 2
    if interlude == "restart":
        log.close()
        log = open_log()
    elif interlude == "rebuild":
        await log.rebuild()
    third = await put(log, run_id="r3")
    assert third["seq"] > second["seq"] > first["seq"] == 1
    assert await log.events.list_messages("t1", after_seq=second["seq"]) == [third]
    assert await log.events.list_messages("t1") == ([first, third] if deletion == "by_run" else [third])
