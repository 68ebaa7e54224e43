"""Fixtures for every test. One that takes `address` or `log` runs on both logs."""

import os
import subprocess
import sys
import uuid
from contextlib import ExitStack, closing

import pytest
from hypothesis import HealthCheck, settings

import threadlog
from tests.brokers import NoBroker, jars, some_broker

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

PARTITIONS = 4


def skip_or_fail(reason):
    """A missing tool skips its tests on a laptop, and fails them under .ci/run."""
    (pytest.fail if os.environ.get("THREADLOG_TEST_STRICT") else pytest.skip)(reason)


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session):
    """With several test processes, one broker is started here and serves them all."""
    config = session.config
    if getattr(config.option, "numprocesses", None) and not hasattr(config, "workerinput"):
        stack = ExitStack()
        config.add_cleanup(stack.close)
        try:
            os.environ["THREADLOG_TEST_KAFKA"] = stack.enter_context(some_broker())
        except NoBroker:
            return  # Each test that needs one says why there is none.


@pytest.fixture(scope="session")
def broker():
    with ExitStack() as stack:
        try:
            servers = stack.enter_context(some_broker())
        except NoBroker as error:
            skip_or_fail(str(error))
        yield servers


@pytest.fixture
def own_cluster():
    """`jars.Cluster`, for a test that has to stop its broker or look at its files."""
    if reason := jars.why_unavailable():
        skip_or_fail(f"no broker of its own: {reason}")
    return jars.Cluster


@pytest.fixture(scope="session")
def kafka_admin(broker):
    from kafka import KafkaAdminClient

    with closing(KafkaAdminClient(bootstrap_servers=broker.split(","))) as admin:
        yield admin


@pytest.fixture
def topic(kafka_admin):
    """A new name. Every topic that starts with it is deleted afterwards."""
    name = f"test-{uuid.uuid4().hex[:12]}"
    yield name
    if made := [found for found in kafka_admin.list_topics() if found.startswith(name)]:
        kafka_admin.delete_topics(made, raise_errors=False)


@pytest.fixture
def kafka_address(broker, topic):
    return f"kafka://{broker}/{topic}"


@pytest.fixture(params=["embedded", "kafka"])
def address(request, tmp_path):
    return str(tmp_path / "log") if request.param == "embedded" else request.getfixturevalue("kafka_address")


@pytest.fixture(autouse=True)
def own_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("THREADLOG_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("THREADLOG_URL", raising=False)


@pytest.fixture
def open_log(address):
    """Opens one more handle on the test's log, as another process would."""
    with ExitStack() as handles:
        yield lambda **options: handles.enter_context(
            threadlog.open(address, **{"partitions": PARTITIONS, **options})
        )


@pytest.fixture
async def log(open_log):
    async with open_log() as handle:
        yield handle


@pytest.fixture
def spawn():
    """Starts `python ARGUMENTS` with text pipes, and kills it at the end of the test."""
    with ExitStack() as processes:

        def start(*arguments, **options):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            process = processes.enter_context(
                subprocess.Popen([sys.executable, *map(str, arguments)], **pipes | options)
            )
            processes.callback(process.kill)
            return process

        yield start
