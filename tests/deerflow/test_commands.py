"""threadlog's commands and server, and DeerFlow's embedded client, on the log of a running Gateway."""

import json
import subprocess
import sys

import httpx
import pytest
from playwright.async_api import expect

from tests.deerflow.api import soon
from tests.deerflow.conftest import shared_address
from tests.deerflow.gateway import Gateway, deerflow_python, needs_deerflow
from tests.deerflow.model import answer, output_path, script, turns
from tests.server.browser import chromium, visiting
from tests.support import TABLES, command_json, run_command

pytestmark = [needs_deerflow, pytest.mark.timeout(400)]

GRAPH = "threadlog.demo.agent:build_agent"
ERASE_AFTER_SECONDS = 8

EMBEDDED_CLIENT = """
import sys
import threadlog
from deerflow.client import DeerFlowClient

address, thread_id, message = sys.argv[1:]
with threadlog.open(address) as log:
    client = DeerFlowClient(checkpointer=log.checkpointer)
    print(client.chat(message, thread_id=thread_id))
    print(thread_id in [thread["thread_id"] for thread in client.list_threads()["thread_list"]])
"""


@pytest.fixture(scope="module", params=["embedded-full", "embedded-delta", "kafka-full", "kafka-delta"])
def gateway(request, tmp_path_factory, model):
    kind, mode = request.param.split("-")
    folder, plugin = tmp_path_factory.mktemp("gateway"), {"erase_after_days": ERASE_AFTER_SECONDS / 86_400}
    with (
        shared_address(request, kind, folder) as log,
        Gateway(folder, model, log=log, mode=mode, plugin=plugin) as started,
    ):
        yield started


@pytest.fixture
def api(gateway, own_environment, monkeypatch):
    monkeypatch.setenv("THREADLOG_URL", gateway.log)
    return gateway.api


@pytest.fixture
def thread(api):
    return api.new_thread()


@pytest.fixture
def run(api, thread):
    return api.run(thread, script("done", write="report", present="report"))[0]


def column(name, *command):
    return [row[name] for row in command_json(*command)]


def kinds_of(thread):
    return column("kind", "sql", f"SELECT kind FROM facts WHERE thread_id = '{thread}'")


def test_the_reading_commands(api, thread, run, tmp_path):
    assert column("status", "runs", run) == ["success"]
    assert column("presented", "deliveries", "--run", run) == [[output_path("report")]]
    assert column("seq", "events", thread) == [event["seq"] for event in api.events(thread, run)]
    assert "tool write_file: OK" in column("summary", "history", run)
    assert (
        command_json("state", thread)["values"]["title"]
        == api.get(f"threads/{thread}/state")["values"]["title"]
    )
    assert answer("done") in json.dumps(command_json("state", thread))
    admitted = column("seq", "history", run)[0]
    changes = {
        change["path"]: change["after"] for change in command_json("diff", thread, admitted)["changes"]
    }
    assert changes[f"runs.{run}.status"] == "success"
    assert command_json("status")["runs"]["success"] >= 1
    tokens = column(
        "tokens", "sql", f"SELECT sum(total_tokens) AS tokens FROM model_calls WHERE run_id = '{run}'"
    )
    assert tokens == [api.get(f"threads/{thread}/token-usage")["total_tokens"]]
    assert column("state", "project", "threadlog.examples:presented") == ["ready"]
    assert command_json("export", f"FROM runs WHERE run_id = '{run}'", tmp_path / "run.parquet")["rows"] == 1

    tailed = run_command("tail", "--no-follow", "--json", "--thread", thread, "--name", "reader").stdout
    assert sorted(json.loads(line)["kind"] for line in tailed.splitlines()) == sorted(kinds_of(thread))
    assert column("name", "subscriptions") == ["reader"]

    # DeerFlow's tools record no effects.
    assert command_json("effects", "--run", run) == []
    assert "there is no effect" in run_command("resolve", "some-key", "--done").stderr


def test_the_log_is_sealed_verified_rebuilt_and_copied(gateway, api, thread, run, tmp_path):
    (seal := tmp_path / "seal.json").write_text(run_command("seal").stdout)
    api.run(thread, script("later"))

    def rows(*options):
        queries = (f"FROM {table} WHERE thread_id = '{thread}' ORDER BY ALL" for table in TABLES)
        return [command_json("sql", query, *options) for query in queries]

    before = rows()
    assert command_json("verify", "--seal", seal)["findings"] == []
    command_json("rebuild")
    command_json("copy", gateway.log, tmp_path / "copy")
    assert rows() == rows("--log", tmp_path / "copy") == before


def test_a_threads_events_are_relayed(thread, run, kafka_address, broker, topic):
    from kafka import KafkaConsumer

    assert (
        run_command("relay", kafka_address, "--format=json", "--thread", thread, "--no-follow").exit_code == 0
    )

    consumer = KafkaConsumer(topic, bootstrap_servers=broker.split(","), auto_offset_reset="earliest")
    try:
        relayed = [json.loads(next(consumer).value)["kind"] for _ in kinds_of(thread)]
    finally:
        consumer.close()
    assert sorted(relayed) == sorted(kinds_of(thread))


def test_workers_leave_a_gateways_live_run_alone(api, model, thread, hold, spawn, tmp_path):
    """With no heartbeat the run has no lease, which must not pass for one that has lapsed."""
    run = api.start(thread, script(hold=hold))
    model.wait_until_held(hold)

    worker = spawn("-m", "threadlog", "worker", GRAPH, "--grace-seconds=0")
    assert "is sweeping" in worker.stdout.readline()
    assert command_json("recover", "--dry-run") == command_json("recover", GRAPH, "--grace-seconds=0") == []
    worker.terminate()
    assert worker.wait() == 0
    demo = [sys.executable, "-m", "threadlog", "demo", "--outputs", tmp_path / "outputs"]
    assert subprocess.run(demo, capture_output=True).returncode == 0

    model.release(hold)
    soon(lambda: api.status(thread, run) == "success")


@pytest.fixture
def server(api, spawn):
    url = spawn("-m", "threadlog", "serve", "--port=0").stdout.readline().split()[-1]
    with httpx.Client(base_url=url, trust_env=False, timeout=90) as client:
        yield client


def test_the_server_gives_a_gateways_run_and_its_stream(api, thread, run, server):
    assert server.get(f"/api/runs/{run}").json()["status"] == "success"
    events = server.get(f"/api/runs/{run}/events").json()["items"]
    assert [event["seq"] for event in events] == [event["seq"] for event in api.events(thread, run)]
    stream = server.get(f"/api/runs/{run}/stream").text
    assert all(f"id: {frame.id}\n" in stream for frame in api.join(thread, run)[:-1])


async def test_the_web_page_tells_a_gateways_run(run, server):
    async with chromium() as browser, visiting(browser, server) as page:
        await page.locator(f"tbody a.id[href*='{run}']").click()

        for text in ("write_file", output_path("report"), answer("done").strip()):
            await expect(page.locator(".timeline")).to_contain_text(text)


def test_the_erase_command_reaches_the_gateway(api, thread, run):
    assert column("run_ids", "erase", thread, "--yes") == [[run]]

    assert api.get(f"threads/{thread}/runs") == api.feed_texts(thread) == []
    soon(lambda: run not in [row["run_id"] for row in api.get("console/runs")["runs"]])


def test_a_deleted_thread_is_erased_when_its_time_is_up(gateway, api, thread):
    def files_with(word):
        folders = [folder for name in ("log", "cache") if (folder := gateway.folder / name).exists()]
        return subprocess.run(["grep", "-rlF", word, *folders], capture_output=True).stdout.split()

    api.run(kept := api.new_thread(), script("kept"))
    api.run(thread, script("zqprivate"))
    assert files_with("zqprivate")

    api.call("DELETE", f"threads/{thread}")

    soon(lambda: kinds_of(thread) == ["thread.erased"])
    soon(lambda: not files_with("zqprivate"))
    assert api.state_texts(kept) == api.feed_texts(kept) == turns("kept")


def test_the_embedded_client_continues_a_gateways_thread(gateway, api, thread):
    api.run(thread, script("gateway"))

    command = [deerflow_python(), "-c", EMBEDDED_CLIENT, gateway.log, thread, script("client")]
    client = subprocess.run(
        command, cwd=gateway.folder, env=gateway.environment, capture_output=True, text=True
    )

    assert client.stdout.splitlines() == [answer("client"), "True"], client.stderr
    assert api.state_texts(thread) == turns("gateway", "client")
