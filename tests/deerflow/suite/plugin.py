"""The pytest plugin that puts the stores in, and writes down how each test ended."""

import json
import sys
import tempfile
import uuid
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import pytest

from tests.deerflow.suite import stores
from tests.deerflow.suite.differences import difference_of


def pytest_addoption(parser):
    parser.addoption("--outcomes", required=True, help="The file for one line of JSON per test.")
    parser.addoption("--kafka", help="Keep the logs on this broker.")
    parser.addoption("--waive-receipts", action="store_true", help="Open them with require_receipt=False.")


def refuse_connections(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise OSError("these tests are run without a network")


def pytest_configure(config):
    if not config.option.kafka:
        sys.addaudithook(refuse_connections)
    config.pluginmanager.register(Recorder(config.option))


@contextmanager
def new_topic(broker):
    from kafka import KafkaAdminClient

    name = f"test-{uuid.uuid4().hex[:12]}"
    try:
        yield f"kafka://{broker}/{name}"
    finally:
        with closing(KafkaAdminClient(bootstrap_servers=broker.split(","))) as admin:
            if made := [found for found in admin.list_topics() if found.startswith(name)]:
                admin.delete_topics(made, raise_errors=False)


def name_of(item):
    return item.nodeid.removeprefix("tests/")


class Recorder:
    def __init__(self, options):
        self.options = options
        self.logs = stores.Logs(
            partial(new_topic, options.kafka) if options.kafka else tempfile.TemporaryDirectory
        )

    def pytest_collection(self):
        """After DeerFlow's conftest.py, which has to come before its modules are imported."""
        stores.rebind(stores.replacements(self.logs))
        self.logs.begin_test(require_receipt=not self.options.waive_receipts)

    def pytest_collection_modifyitems(self, items):
        for item in items:
            if (listed := difference_of(name_of(item))) and listed.evidence is None:
                item.add_marker(pytest.mark.skip(listed.reason))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item):
        self.outcome = {"test": name_of(item), "outcome": "passed", "report": ""}
        try:
            return (yield)
        finally:
            with Path(self.options.outcomes).open("a") as outcomes:
                print(json.dumps(self.outcome | {"called_a_store": self.logs.were_called}), file=outcomes)
            self.logs.begin_test(require_receipt=not self.options.waive_receipts)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self):
        report = yield
        if not report.passed and self.outcome["outcome"] == "passed":
            self.outcome |= {"outcome": report.outcome, "report": report.longreprtext + report.caplog}
        return report
