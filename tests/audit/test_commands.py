import json

from tests.audit.support import forge, partition
from tests.support import command_json, put, run_command, succeed
from threadlog.schemas.runs import RunStatusChanged


async def test_the_reading_commands_go_back_in_time(log, address, run_agent, monkeypatch):
    monkeypatch.setenv("THREADLOG_URL", address)
    run = await run_agent(log)
    story = command_json("history", run.run_id)
    assert story == await log.history("t1")
    middle = next(item for item in story if item["kind"] == "effect.intended")
    seq, time = middle["seq"], middle["at"]

    assert [row["status"] for row in command_json("runs", run.run_id, "--at", seq)] == ["running"]
    assert [row["status"] for row in command_json("deliveries", "--at", time)] == ["pending"]
    assert command_json("events", "t1", "--at", seq)[-1]["content"]["tool_calls"][0]["name"] == "send_mail"
    assert command_json("sql", "SELECT max(seq) AS n FROM facts", "--thread", "t1", "--at", seq) == [
        {"n": seq}
    ]
    assert command_json("history", "--at", time)[-1] == middle
    assert len(command_json("state", "t1", "--at", seq)["values"]["messages"]) == 4
    assert f"~ runs.{run.run_id}.status: running -> success" in run_command("diff", "t1", seq).stdout


async def test_says_how_a_moment_was_understood_or_why_not(embedded, monkeypatch):
    monkeypatch.setenv("THREADLOG_URL", embedded.engine.log.address)
    await succeed(embedded)

    early = run_command("history", "r1", "--at", "2020-01-02 14:05")
    assert (early.stdout, early.stderr) == ("Nothing happened.\n", "As of 2020-01-02 14:05:00 UTC.\n")
    for arguments, exit_code, reason in [
        (("runs", "--at", "01/02/2026"), 2, "day or the month"),
        (("runs", "--at", "3"), 2, "name the thread"),
        (("sql", "FROM runs", "--thread", "t1"), 2, "goes with --at"),
        (("diff", "t1", "3", "1"), 2, "comes after"),
        (("verify", "--seal", "absent.json"), 2, "cannot read the seal"),
        (("history", "nobody"), 1, "no thread or run nobody"),
        (("state", "t1"), 1, "has no checkpoint"),
    ]:
        result = run_command(*arguments)
        assert (result.exit_code, reason in result.stderr) == (exit_code, True), result.output


async def test_history_marks_deleted_items_and_keeps_text_as_text(embedded, monkeypatch):
    monkeypatch.setenv("THREADLOG_URL", embedded.engine.log.address)
    await put(embedded, "\x1b[2Jwiped")
    await embedded.events.delete_by_thread("t1")

    assert "wiped" not in run_command("history", "t1").stdout
    assert r"[deleted] note: \x1b[2Jwiped" in run_command("history", "t1", "--deleted").stdout


async def test_seal_then_verify(log, address, tmp_path, monkeypatch):
    monkeypatch.setenv("THREADLOG_URL", address)
    await succeed(log)
    seal = tmp_path / "seal.json"
    seal.write_text(run_command("seal").stdout)

    passed = run_command("verify", "--seal", seal)
    assert passed.exit_code == 0
    assert "sealed records: 4" in passed.stdout and json.loads(seal.read_text())["digest"] in passed.stdout

    seq = forge(log, RunStatusChanged(run_id="r1", status="running"))
    failed = run_command("verify")
    assert failed.exit_code == 1
    assert f"FAILED order: thread t1, run r1, partition {partition(log)}, offset {seq - 1}:" in failed.stdout
