import pytest

import threadlog
from tests.support import admit, from_now, put, put_receipt, succeed

ROW_KEYS = {
    *("run_id", "thread_id", "assistant_id", "user_id", "status", "operation_kind", "idempotency_key"),
    *("model_name", "multitask_strategy", "metadata", "kwargs", "error", "stop_reason", "message_count"),
    *("first_human_message", "last_ai_message", "total_input_tokens", "total_output_tokens", "total_tokens"),
    *("llm_call_count", "lead_agent_tokens", "subagent_tokens", "middleware_tokens", "token_usage_by_model"),
    *("follow_up_to_run_id", "owner_worker_id", "lease_expires_at", "cancel_action", "cancel_requested_at"),
    *("created_at", "updated_at", "change_seq"),
}


async def fields(log, *names, run_id="r1"):
    row = await log.runs.get(run_id)
    return tuple(row[name] for name in names)


def ids(rows):
    return [row["run_id"] for row in rows]


async def test_a_row_has_deerflows_keys_and_nothing_is_cut(log):
    row = await admit(
        log,
        model_name=f" {'m' * 200} ",
        metadata={
            "k": {
                1,
            }
        },
        created_at="2026-01-01T10:00:00",
    )
    assert set(row) == ROW_KEYS
    assert row == await log.runs.get("r1")
    assert (row["model_name"], row["metadata"], row["kwargs"]) == ("m" * 200, {"k": [1]}, {})
    assert (row["status"], row["created_at"], row["total_tokens"]) == (
        "pending",
        "2026-01-01T10:00:00+00:00",
        0,
    )
    assert await log.runs.update_run_completion(
        "r1", status="error", last_ai_message="a" * 5000, error="\ud83d"
    )
    assert await fields(log, "last_ai_message", "error") == ("a" * 5000, "\ufffd")


async def test_writes_to_an_unknown_run_do_nothing(log):
    runs = log.runs
    assert await runs.get("r1") is None
    assert await runs.start_run("r1") is await runs.update_status("r1", "error") is False
    assert await runs.update_run_completion("r1", status="error") is False
    assert await runs.update_lease("r1", owner_worker_id="w1", lease_expires_at=from_now(9)) is False
    assert await runs.claim_for_takeover("r1", grace_seconds=0, error="gone") is False
    assert await runs.finalize_if_not_cancelled("r1", status="error") == (False, None)
    assert await runs.request_cancel("r1", action="interrupt") is None
    await runs.update_run_progress("r1", total_tokens=1)
    await runs.update_model_name("r1", "m")
    await runs.delete("r1")
    assert (await log.status())["events"] == 0


async def test_which_status_changes_apply(log):
    applies = {
        ("pending", "running"): True,
        ("running", "timeout"): True,
        ("interrupted", "error"): True,
        ("interrupted", "running"): False,
        ("error", "running"): False,
        ("error", "interrupted"): False,
        ("timeout", "error"): False,
    }
    for (before, after), expected in applies.items():
        run_id = f"{before}-{after}"
        await log.runs.put(run_id, thread_id=run_id, status=before, error="kept")
        assert await log.runs.update_status(run_id, after, stop_reason="why") is expected
        assert await fields(log, "status", "error", "stop_reason", run_id=run_id) == (
            (after, "kept", "why") if expected else (before, "kept", None)
        )
    with pytest.raises(threadlog.InvalidInput, match="status"):
        await log.runs.update_status("pending-running", "sleeping")


async def test_only_a_pending_run_starts(log):
    await admit(log)
    assert [await log.runs.start_run("r1") for _ in range(2)] == [True, False]


async def test_put_replaces_fields_but_keeps_history_and_never_reopens(log):
    await log.runs.put(
        "r1", thread_id="t1", status="running", assistant_id="a", created_at="2026-01-01T00:00:00Z"
    )
    await log.runs.update_run_progress("r1", total_tokens=5)
    await log.runs.request_cancel("r1", action="rollback")
    await log.runs.put("r1", thread_id="t1", status="error", follow_up_to_run_id="r0")
    assert await fields(log, "status", "assistant_id", "follow_up_to_run_id") == ("error", None, "r0")
    assert await fields(log, "created_at", "total_tokens", "cancel_action") == (
        "2026-01-01T00:00:00+00:00",
        5,
        "rollback",
    )
    for status in ("running", "timeout"):
        with pytest.raises(threadlog.RunFinished):
            await log.runs.put("r1", thread_id="t1", status=status)
    with pytest.raises(threadlog.RunExists):
        await log.runs.put("r1", thread_id="t2")


SUCCEED = {
    "update_status": lambda runs: runs.update_status("r1", "success"),
    "finalize": lambda runs: runs.finalize_if_not_cancelled("r1", status="success"),
    "completion": lambda runs: runs.update_run_completion("r1", status="success"),
    "put": lambda runs: runs.put("r1", thread_id="t1", status="success", owner_worker_id="w1"),
}


@pytest.mark.parametrize("finish", SUCCEED.values(), ids=SUCCEED)
async def test_no_receipt_no_success(log, finish):
    await admit(log)
    with pytest.raises(threadlog.ReceiptMissing, match="not in the log"):
        await finish(log.runs)
    await put_receipt(log, produced_paths=["a.md"], satisfied=False)
    await put(log, {"satisfied": True}, event_type="run.delivery")
    with pytest.raises(threadlog.ReceiptMissing, match="not satisfied"):
        await finish(log.runs)
    assert await fields(log, "status") == ("pending",)
    await log.events.delete_by_run("t1", "r1")
    await put_receipt(log)
    await finish(log.runs)
    assert await fields(log, "status") == ("success",)


async def test_the_receipt_rule_can_be_lifted_and_the_run_is_then_unproven(open_log):
    log = open_log(require_receipt=False)
    await admit(log)
    assert await log.runs.update_status("r1", "success")
    assert await open_log().sql("SELECT run_status, status FROM deliveries") == [
        {"run_status": "success", "status": "unproven"}
    ]


async def test_completion_replaces_totals_and_progress_only_what_is_given(log):
    await admit(log)
    await log.runs.update_run_progress("r1", total_tokens=1)
    assert await fields(log, "total_tokens") == (0,)
    await log.runs.start_run("r1")
    await log.runs.update_run_progress("r1", total_tokens=7, llm_call_count=2, first_human_message="hi")
    await log.runs.update_run_progress("r1", total_tokens=9, token_usage_by_model={"m": {"total_tokens": 9}})
    assert await fields(log, "total_tokens", "llm_call_count") == (9, 2)
    assert await log.runs.update_status("r1", "interrupted")
    assert not await log.runs.update_run_completion("r1", status="timeout")
    assert await log.runs.update_run_completion("r1", status="error", total_tokens=11, error="why")
    assert await log.runs.update_run_completion("r1", status="error", total_tokens=12)
    names = (
        "status",
        "total_tokens",
        "llm_call_count",
        "token_usage_by_model",
        "first_human_message",
        "error",
    )
    assert await fields(log, *names) == ("error", 12, 0, {}, "hi", "why")
    for bad in ({"total_tokens": 2**64}, {"total_tokens": float("nan")}, {"token_usage_by_model": {"m": 3}}):
        with pytest.raises(threadlog.InvalidInput):
            await log.runs.update_run_completion("r1", status="error", **bad)


async def test_the_first_cancel_sticks_and_beats_the_final_status(log):
    await admit(log)
    await put_receipt(log)
    assert await log.runs.request_cancel("r1", action="rollback") == "rollback"
    asked = await fields(log, "cancel_requested_at")
    assert await log.runs.request_cancel("r1", action="interrupt") == "rollback"
    assert await fields(log, "cancel_requested_at") == asked != (None,)
    renewal = await log.runs.renew_lease("r1", owner_worker_id="w1", lease_expires_at=from_now(9))
    assert (renewal.renewed, renewal.cancel_action) == (True, "rollback")
    result = await log.runs.finalize_if_not_cancelled("r1", status="success")
    assert (result.finalized, result.cancel_action) == (False, "rollback")
    await log.runs.update_status("r1", "interrupted")
    assert await log.runs.request_cancel("r1", action="interrupt") is None
    with pytest.raises(ValueError, match="action"):
        await log.runs.request_cancel("r1", action="explode")


async def test_a_user_sees_and_deletes_only_their_own_runs(log):
    await log.runs.put("r1", thread_id="t1", status="error", user_id="ada")
    await log.runs.put("r2", thread_id="t1", status="error", user_id="bob")
    await log.runs.put("r3", thread_id="t1", status="error")
    await admit(log, "guard", operation_kind="delete", user_id="bob")
    assert await log.runs.get("r1", user_id="bob") is await log.runs.get("r3", user_id="bob") is None
    assert ids(await log.runs.list_by_thread("t1", user_id="ada")) == ["r1"]
    assert list(await log.runs.get_many_by_thread("t1", {"r1", "r2", "guard"}, user_id="bob")) == ["r2"]
    await log.runs.delete("r1", user_id="bob")
    assert await log.runs.delete_by_thread("t1", user_id="bob") == 1
    assert ids(await log.runs.list_by_thread("t1")) == ["r3", "r1"]
    assert await log.runs.delete_by_thread("t1") == 2
    await log.runs.delete_thread_operation("guard", user_id="ada")
    assert ids(await log.sql("FROM runs")) == ["guard"]
    await log.runs.delete_thread_operation("guard", user_id="bob")
    assert (await admit(log, "r4"))["status"] == "pending"


async def test_runs_page_newest_first_through_equal_times(log):
    for run_id, day in [("a", 1), ("c", 2), ("b", 2), ("d", 3)]:
        await log.runs.put(run_id, thread_id="t1", status="error", created_at=f"2026-01-0{day}T00:00:00Z")
    first = await log.runs.list_by_thread("t1", limit=2)
    rest = await log.runs.list_by_thread("t1", before_created_at=first[-1]["created_at"], before_run_id="c")
    assert (ids(first), ids(rest)) == (["d", "c"], ["b", "a"])


async def test_regenerated_runs(log):
    await succeed(log, "r1", metadata={"regenerate_from_run_id": "old"})
    await succeed(log, "r2", metadata={"regenerate_from_run_id": "", "replay_kind": "edit"})
    await admit(log, "r3", metadata={"regenerate_from_run_id": "r1", "replay_kind": "edit"})
    assert await log.runs.list_successful_regenerate_sources("t1") == {"old"}
    assert ids(await log.runs.list_edit_regenerate_runs("t1")) == ["r3"]
    assert await log.runs.list_edit_regenerate_runs("t1", user_id="bob") == []


async def test_active_runs_are_listed_across_threads_oldest_first(log):
    await admit(log, "live", thread_id="a", created_at="2026-01-03T00:00:00Z")
    await admit(log, "lapsed", thread_id="b", lease=-60, created_at="2026-01-02T00:00:00Z")
    await admit(log, "in grace", thread_id="c", lease=-1, created_at="2026-01-04T00:00:00Z")
    await admit(
        log, "reserved", thread_id="d", lease=None, operation_kind="delete", created_at="2026-01-01T00:00:00Z"
    )
    await admit(log, "future", thread_id="e", created_at=from_now(600))
    await succeed(log, "done", thread_id="f")
    await log.runs.start_run("live")
    assert ids(await log.runs.list_pending()) == ["lapsed", "in grace"]
    assert ids(await log.runs.list_inflight()) == ["reserved", "lapsed", "live", "in grace"]
    assert ids(await log.runs.list_inflight(before="2026-01-02T00:00:00Z")) == ["reserved", "lapsed"]
    assert ids(await log.runs.list_inflight_with_expired_lease(grace_seconds=30)) == ["reserved", "lapsed"]


async def test_tokens_add_up_by_model_and_caller(log):
    await succeed(log, "r1", model_name="big")
    by_model = {"big": {"total_tokens": 7}, "small": {"total_tokens": 3}}
    await log.runs.update_run_completion(
        "r1",
        status="success",
        total_tokens=10,
        total_input_tokens=6,
        subagent_tokens=3,
        token_usage_by_model=by_model,
    )
    await admit(log, "r2", model_name="big")
    await log.runs.update_run_completion("r2", status="error", total_tokens=5, lead_agent_tokens=5)
    await log.runs.put("r3", thread_id="t1", status="running")
    await log.runs.update_run_progress("r3", total_tokens=100)
    assert await log.runs.aggregate_tokens_by_thread("t1") == {
        "total_tokens": 15,
        "total_input_tokens": 6,
        "total_output_tokens": 0,
        "total_runs": 2,
        "by_model": {"big": {"tokens": 12, "runs": 2}, "small": {"tokens": 3, "runs": 1}},
        "by_caller": {"lead_agent": 5, "subagent": 3, "middleware": 0},
    }
    with_active = await log.runs.aggregate_tokens_by_thread("t1", include_active=True)
    assert with_active["by_model"]["unknown"] == {"tokens": 100, "runs": 1}


async def test_credentials_never_reach_the_log(log, tmp_path):
    metadata = {"auth_token": "s3cret", "nested": [{"Api-Key": "s3cret"}], "max_tokens": 5}
    kwargs = {
        "input": {"password": "the user's own words"},
        "config": {"configurable": {"password": "s3cret"}},
    }
    row = await admit(log, metadata=metadata, kwargs=kwargs)
    await put(log, event_type="run.start", metadata=metadata)
    assert row["metadata"] == {
        "auth_token": "[redacted]",
        "nested": [{"Api-Key": "[redacted]"}],
        "max_tokens": 5,
    }
    assert row["kwargs"]["input"] == kwargs["input"]
    await log.sql("FROM events")
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert b"max_tokens" in stored
    assert b"s3cret" not in stored
