"""Getting into a Gateway, or stopping it."""

import abc
from datetime import UTC, datetime, timedelta

import pytest

import threadlog
from tests.deerflow.conftest import table_rows
from tests.deerflow.stand_in import App
from tests.support import eventually, put, succeed
from threadlog.deerflow import install
from threadlog.deerflow.settings import read_settings
from threadlog.schemas.values import to_micros


@pytest.fixture
def config(tmp_path):
    return {"url": str(tmp_path / "log"), "partitions": 2}


async def test_the_stores_are_replaced_while_the_gateway_runs(deerflow, config):
    install(App(), config | {"url": "/an earlier app's log"})
    install(app := App(), config)
    subagent_events = deerflow["deerflow.runtime.runs.worker"]._SubagentEventBuffer

    async with app.running() as state:
        await state.run_store.put("r1", thread_id="t1", user_id="ann")
        assert isinstance(state.run_store, deerflow["deerflow.runtime.runs.store.base"].RunStore)
        assert subagent_events.FLUSH_THRESHOLD == 1

    assert deerflow["deerflow.runtime"].make_stream_bridge == "stock"
    async with threadlog.open(config["url"], create=False) as log:
        assert (await log.runs.get("r1"))["user_id"] == "ann"


async def test_the_table_is_filled_at_start_up_and_follows_other_writers(deerflow, config, sessions):
    install(app := App(sessions), config)
    async with threadlog.open(config["url"]) as other:
        await succeed(other, "r1")

        async with app.running():
            assert await table_rows(sessions, "run_id") == [("r1",)]
            await succeed(other, "r2")

            async def has_followed():
                return await table_rows(sessions, "status") == [("success",)] * 2

            await eventually(has_followed)


async def test_by_default_a_deleted_thread_is_erased_after_30_days(deerflow, config):
    async with threadlog.open(config["url"]) as log:

        async def write(thread_id, *, days_ago, is_deleted):
            log.engine.committer.clock = lambda: to_micros(datetime.now(UTC) - timedelta(days=days_ago))
            await put(log, thread_id=thread_id)
            if is_deleted:
                await log.events.delete_by_thread(thread_id)

        async def erased():
            return await log.sql("SELECT thread_id FROM facts WHERE kind = 'thread.erased'")

        await write("idle", days_ago=90, is_deleted=False)
        await write("due", days_ago=30.1, is_deleted=True)
        await write("not-yet", days_ago=29.9, is_deleted=True)
        install(app := App(), config)
        async with app.running():
            await eventually(erased)

        assert await erased() == [{"thread_id": "due"}]


def test_the_entry_names_the_log_before_the_environment_does(monkeypatch):
    monkeypatch.setenv("THREADLOG_URL", "from-environment")

    assert read_settings({}).url == "from-environment"
    assert read_settings({"url": "from-entry"}).url == "from-entry"


@pytest.mark.parametrize(
    ("given", "period"),
    [
        ({}, timedelta(days=30)),
        ({"erase_after_days": "0.5"}, timedelta(hours=12)),
        ({"erase_after_days": 0}, timedelta(0)),
        ({"erase_after_days": "never"}, None),
        ({"erase_after_days": None}, None),
    ],
)
def test_deleted_threads_are_kept_for_the_configured_time(given, period):
    assert read_settings({"url": "log", **given}).erase_after == period


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"url": None}, "no log is named.*THREADLOG_URL"),
        ({"erase_after": 3}, "config.erase_after: .*the settings are url, erase_after_days"),
        ({"erase_after_days": False}, "config.erase_after_days: .*days, or never"),
        ({"erase_after_days": -1}, "config.erase_after_days: .*greater than or equal to 0"),
        ({"erase_after_days": float("nan")}, "config.erase_after_days"),
        ({"kafka": "sasl_plain_password=hunter2"}, "config.kafka: Input should be a valid dictionary$"),
    ],
)
def test_a_bad_entry_stops_the_gateway(deerflow, config, change, cause):
    with pytest.raises(SystemExit, match=cause):
        install(App(), config | change)


async def test_a_log_that_cannot_be_opened_stops_the_gateway(deerflow, config):
    install(app := App(), config | {"url": "ftp://127.0.0.1/log"})

    with pytest.raises(SystemExit, match="threadlog cannot replace DeerFlow's stores"):
        async with app.running():
            pass


def test_each_name_that_has_moved_stops_the_gateway(deerflow, config, monkeypatch):
    names = [(module, name) for module in deerflow.values() for name in vars(module) if "__" not in name]
    assert len(names) > 20

    for module, name in names:
        with monkeypatch.context() as patch:
            patch.delattr(module, name)
            with pytest.raises(SystemExit, match=f"cannot find {module.__name__}.{name}.*hooks have moved"):
                install(App(), config)


async def test_a_new_abstract_method_stops_the_gateway(deerflow, config):
    class RunEventStore(abc.ABC):
        @abc.abstractmethod
        def summarize(self): ...

    deerflow["deerflow.runtime.events.store.base"].RunEventStore = RunEventStore
    install(app := App(), config)

    with pytest.raises(SystemExit, match="RunEventStore asks for summarize"):
        async with app.running():
            pass


@pytest.mark.parametrize("store", ["run_store", "run_event_store", "checkpointer", "stream_bridge"])
async def test_a_hook_that_is_no_longer_called_stops_the_gateway(deerflow, config, store):
    install(app := App(own=[store]), config)

    with pytest.raises(SystemExit, match=f"the Gateway made its own {store}"):
        async with app.running():
            pass


async def test_a_gateway_that_starts_another_way_is_stopped(deerflow, config):
    stock = deerflow["app.gateway.app"].langgraph_runtime
    install(app := App(), config)

    with pytest.raises(SystemExit, match="did not start through"):
        async with stock(app, None):
            pass
