import asyncio
import json
import math
import subprocess
import sys

import pytest

from tests.support import admit, command_json, put, run_command, succeed


def test_the_demo_runs_and_its_log_can_be_inspected(address, tmp_path, monkeypatch):
    monkeypatch.setenv("THREADLOG_URL", address)
    command = [sys.executable, "-m", "threadlog", "demo", "--outputs", tmp_path / "out"]
    demo = subprocess.run(command, capture_output=True, text=True)
    assert (demo.returncode, demo.stderr) == (0, "")
    assert "Mails sent: 1." in demo.stdout
    assert demo.stdout.count("identical") == 6
    recovered, plain = command_json("runs")
    assert [(run["status"], run["takeovers"]) for run in (plain, recovered)] == [
        ("success", 0),
        ("success", 1),
    ]
    assert {(row["status"], *row["presented"]) for row in command_json("deliveries")} == {
        ("delivered", "report.md")
    }
    assert command_json("events")[-1]["event_type"] == "run.delivery"
    assert command_json("status")["runs"] == {"success": 2}
    assert command_json("rebuild")["threads"] == 2


async def test_filters_and_the_place_of_the_log_option(log, address):
    await succeed(log, "r1", user_id="ada")
    await admit(log, "r2", thread_id="t2")
    first, _ = await put(log, "hello"), await put(log, "bye", event_type="farewell")

    def column(name, *arguments):
        rows = command_json(*arguments, "--log", address)
        assert command_json("--log", address, *arguments) == rows
        return [row[name] for row in rows]

    assert column("run_id", "runs") == ["r2", "r1"]
    assert column("run_id", "runs", "--status", "pending") == column("run_id", "runs", "--limit", 1) == ["r2"]
    assert column("run_id", "runs", "--user", "ada", "--thread", "t1") == ["r1"]
    assert column("status", "deliveries", "--run", "r2") == ["pending"]
    assert column("content", "events", "t1", "--category", "message") == ["hello", "bye"]
    assert column("content", "events", "r1", "--after", first["seq"]) == ["bye"]
    assert column("content", "events", "--thread", "t1", "--type", "note") == ["hello"]
    assert column("n", "sql", "SELECT count(*) AS n FROM run_transitions") == [4]


async def test_an_agents_text_stays_text(log, address):
    await put(log, "\x1b[2Jwiped\nsecond [bold]line")
    await put(log, {"odd": math.nan})
    table = run_command("events", "t1", "--log", address, color=True).stdout
    assert len(table.splitlines()) == 4
    assert r"\x1b[2Jwiped\nsecond [bold]line" in table
    printed = run_command("events", "t1", "--json", "--log", address).stdout
    assert json.loads(printed, parse_constant=pytest.fail)[1]["content"] == {"odd": "NaN"}


@pytest.mark.parametrize(
    "arguments",
    [["runs"], ["events"], ["deliveries"], ["sql", "SELECT 1"], ["status"], ["rebuild"], ["effects"]],
)
def test_a_reading_command_never_creates_a_log(tmp_path, arguments):
    result = run_command(*arguments, "--log", tmp_path / "mistyped")
    assert (result.exit_code, result.stderr) == (1, f"Error: there is no log at {tmp_path / 'mistyped'}\n")
    assert not (tmp_path / "mistyped").exists()


async def test_an_ordinary_mistake_is_one_line(log, address):
    await succeed(log)
    for arguments, code, said in [
        (["sql", "SELECT * FROM rnus"], 1, "rnus"),
        (["sql", "SELEC 1"], 1, "SELEC"),
        (["sql", "DELETE FROM runs"], 1, "SELECT"),
        (["events", "nobody"], 1, "no thread or run nobody"),
        (["runs", "nobody"], 1, "no run nobody"),
        (["cancel", "r1"], 1, "already"),
        (["resolve", "nothing", "--done"], 1, "no effect nothing"),
        (["resolve", "nothing"], 2, "--done"),
        (["recover"], 2, "--dry-run"),
        (["worker", "no_such_module:graph"], 2, "no_such_module"),
    ]:
        result = await asyncio.to_thread(run_command, *arguments, "--log", address)
        assert (result.exit_code, result.stdout, len(result.stderr.splitlines())) == (code, "", 1)
        assert said in result.stderr
    assert "THREADLOG_URL" in run_command("runs").stderr
