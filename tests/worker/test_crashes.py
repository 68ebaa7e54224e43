"""Each crash window, with a real process and SIGKILL."""

import asyncio
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import threadlog
from tests.support import all_tables, command_json, eventually, run_command
from tests.worker.app import QUESTION, trail_of, worker_for
from tests.worker.conftest import lapse
from threadlog.producers.stream import END_SENTINEL

WHOLE_JOB = ["plan", "charge-5", "charge-6", "upload", "act", "report"]


def steps(folder):
    return [word for word in trail_of(folder) if not word.startswith("key-")]


async def assert_finished_once(log, tokens=20):
    [run] = await log.sql("FROM runs JOIN deliveries USING (run_id)")
    assert (run["run_id"], run["run_status"], run["presented"]) == ("r1", "success", ["report.md"])
    assert (run["total_tokens"], run["llm_call_count"]) == (tokens, tokens // 10)
    kinds = [row["kind"] for row in await log.sql("SELECT kind FROM facts ORDER BY seq")]
    assert (kinds[-1], kinds.count("delivery.recorded"), kinds.count("run.status")) == ("run.status", 1, 2)
    assert len(await log.events.list_events("t1", "r1", event_types=["llm.human.input"])) == 1
    state = await log.checkpointer.aget({"configurable": {"thread_id": "t1"}})
    assert [message.content for message in state["channel_values"]["messages"]] == [
        *("go", "planned", "[{'charged': 5}, {'charged': 6}]", "reported")
    ]


WINDOWS = {
    "before-aput": ("start", WHOLE_JOB),
    "act": ("resume", [*WHOLE_JOB[:5], "act", "report"]),
    "before-finalize": ("resume", WHOLE_JOB),
    "before-write_receipt": ("close", WHOLE_JOB),
    "before-write_status": ("fill_status", WHOLE_JOB),
}


@pytest.mark.parametrize("point", WINDOWS)
async def test_the_same_run_is_finished_and_nothing_done_is_done_again(
    log, worker, crash, folder, address, point
):
    action, expected_steps = WINDOWS[point]
    await crash(point)
    before = await all_tables(log)
    [orphan] = command_json("recover", "--dry-run", "--grace-seconds", 0, "--log", address)
    assert (orphan["run_id"], orphan["action"], orphan["has_receipt"]) == (
        "r1",
        action,
        action == "fill_status",
    )
    assert await all_tables(log) == before
    [run] = await worker.recover()
    assert (run.run_id, run.status) == ("r1", "success")
    assert steps(folder) == expected_steps
    await assert_finished_once(log)
    assert await worker.recover() == []
    assert [item async for item in log.stream.subscribe("r1")][-1] is END_SENTINEL


async def test_after_the_final_status_nothing_happens(log, worker, crash):
    await crash("after-write_status")
    before = await all_tables(log)
    assert await worker.recover() == []
    assert await all_tables(log) == before
    await assert_finished_once(log)


async def test_the_status_comes_from_the_receipt_and_not_from_the_folder(worker, crash, folder):
    await crash("before-write_status")
    (folder / "t1" / "report.md").unlink()
    assert [run.status for run in await worker.recover()] == ["success"]


async def test_a_file_lost_before_the_receipt_is_no_success(worker, crash, folder):
    await crash("before-write_receipt")
    (folder / "t1" / "report.md").unlink()
    [run] = await worker.recover()
    assert (run.status, run.error) == (
        "error",
        "Delivery incomplete: presented but not in the output folder: report.md",
    )


def pause(process, address):
    """SIGSTOP, at a moment when the process does not hold the embedded log's write lock."""
    if address.startswith("kafka://"):
        return process.send_signal(signal.SIGSTOP)
    with closing(sqlite3.connect(Path(address) / "log.sqlite", isolation_level=None)) as database:
        database.execute("BEGIN IMMEDIATE")
        return process.send_signal(signal.SIGSTOP)


@pytest.mark.parametrize("point", ["plan", "before-write_receipt", "before-write_status"])
async def test_nothing_from_a_paused_owner_counts_after_a_takeover(
    log, worker, start_process, address, folder, point
):
    old = start_process(f"wait:{point}")
    await asyncio.to_thread(old.stdout.readline)
    pause(old, address)
    await lapse(log)
    assert [run.status for run in await worker.recover()] == ["success"]
    before, trail = await all_tables(log), trail_of(folder)
    old.send_signal(signal.SIGCONT)
    assert (await asyncio.to_thread(old.communicate, "\n"))[0] == "lost\n"
    assert await all_tables(log) | {"set_aside": []} == before | {"set_aside": []}
    assert trail_of(folder) == trail
    await assert_finished_once(log)


async def test_a_killed_recoverer_is_recovered_by_one_of_two_that_race(log, crash, start_process, folder):
    await crash("plan")
    await crash("act", "recover")
    racers = [start_process("nowhere", "recover") for _ in range(2)]
    assert sorted([(await asyncio.to_thread(racer.communicate))[0] for racer in racers]) == ["0\n", "1\n"]
    assert steps(folder) == ["plan", *WHOLE_JOB[:5], "act", "report"]
    await assert_finished_once(log)
    assert await log.sql("SELECT takeovers FROM runs") == [{"takeovers": 2}]


async def test_two_recoverers_at_the_same_instant(open_log, crash, folder):
    await crash("act")
    results = await asyncio.gather(*(worker_for(open_log(), folder).recover() for _ in range(3)))
    assert sorted(map(len, results)) == [0, 0, 1]
    assert steps(folder).count("report") == 1


async def test_a_run_that_keeps_killing_its_workers_ends_as_an_error(log, crash, folder):
    await crash("plan")
    await crash("plan", "recover")
    [run] = await worker_for(log, folder, max_attempts=2).recover()
    assert (run.status, run.stop_reason, steps(folder)) == ("error", "attempts_exhausted", ["plan", "plan"])


@pytest.mark.parametrize("happened", [True, False])
async def test_an_action_in_doubt_waits_for_a_person(log, worker, crash, folder, address, happened):
    await crash("charge-6")
    [held] = await worker.recover()
    assert (held.status, held.stop_reason) == ("running", "effect_unresolved")
    assert await worker.recover() == []
    with pytest.raises(threadlog.ThreadBusy):
        await worker.run("job", QUESTION, thread_id="t1")
    [effect] = command_json("effects", "--unresolved", "--log", address)
    assert (effect["name"], effect["arguments"]) == ("tests.worker.app.charge", {"amount": 6})
    assert effect["key"] in run_command("recover", "--dry-run", "--log", address).stdout
    verdict = ["--done", "--result", '{"charged": 6}'] if happened else ["--not-done"]
    assert run_command("resolve", effect["key"], *verdict, "--by", "ops", "--log", address).exit_code == 0
    assert run_command("resolve", effect["key"], *verdict, "--log", address).exit_code == 1
    assert [(run.status, run.stop_reason) for run in await worker.recover()] == [("success", None)]
    assert (steps(folder).count("charge-5"), steps(folder).count("charge-6")) == (1, 1 if happened else 2)
    await assert_finished_once(log)


async def test_an_action_that_is_safe_to_retry_is_retried_under_the_same_key(worker, crash, folder):
    await crash("upload")
    assert [run.status for run in await worker.recover()] == ["success"]
    first, second = (word for word in trail_of(folder) if word.startswith("key-"))
    assert first == second


async def test_another_process_rolls_a_dead_workers_run_back(log, worker, crash, folder, address):
    await crash("report")
    assert run_command("cancel", "r1", "--rollback", "--log", address).exit_code == 0
    await crash("refund-6", "recover")
    assert [run.stop_reason for run in await worker.recover()] == ["effect_unresolved"]
    [undo] = await log.effects.list(unresolved=True)
    await log.effects.resolve(undo["key"], happened=True)
    [run] = await worker.recover()
    assert (run.status, run.error) == (
        "error",
        "Rolled back by user; not undone: tests.worker.app.upload (no compensation)",
    )
    assert steps(folder) == [*WHOLE_JOB, "refund-6", "refund-5"]
    assert await log.sql("FROM checkpoints") == []


@pytest.mark.parametrize("graph", ["approval", "review", "questions"])
async def test_recovery_does_not_pass_a_pause(worker, crash, folder, graph):
    await crash("before-finalize", graph)
    [run] = await worker.recover()
    assert (run.status, run.stop_reason, steps(folder)) == ("interrupted", "awaiting_input", ["plan"])


@pytest.mark.parametrize("point", ["answered", "before-finalize"])
async def test_an_answer_is_used_once_across_a_crash(worker, crash, point):
    await worker.run("questions", QUESTION, thread_id="t1")
    await crash(point, "answer")
    [run] = await worker.recover()
    assert [question.value for question in run.interrupts] == ["second?"]
    assert (await worker.resume("questions", "B", thread_id="t1")).output["messages"][-1].content == "A B"


async def test_the_worker_command_sweeps_until_it_is_stopped(log, crash, spawn, address):
    sweeper = spawn(
        "-m",
        "threadlog",
        "worker",
        "tests.worker.app:GRAPHS",
        "--lease-seconds",
        3,
        "--grace-seconds",
        0,
        "--log",
        address,
    )
    await crash("act")

    async def has_succeeded():
        return (await log.runs.get("r1"))["status"] == "success"

    await eventually(has_succeeded)
    sweeper.terminate()
    assert ("r1 success" in (await asyncio.to_thread(sweeper.communicate))[0], sweeper.returncode) == (
        True,
        0,
    )
    await assert_finished_once(log)


async def test_the_recover_command_leaves_graphs_that_it_was_not_given(log, crash, address):
    await crash("act")
    options = ("--grace-seconds", 0, "--log", address)
    left = await asyncio.to_thread(run_command, "recover", "other=threadlog.demo.agent:build_agent", *options)
    assert (left.exit_code, "r1 of graph job" in left.stderr) == (1, True)
    [run] = await asyncio.to_thread(command_json, "recover", "tests.worker.app:GRAPHS", *options)
    assert run["status"] == "success"
