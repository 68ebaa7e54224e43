"""Real faults, outside the quick suite: `python -m pytest tests/faults`."""

from functools import partial
from pathlib import Path

import pytest

from tests.brokers import jars
from tests.conftest import skip_or_fail

TEST_SECONDS = 600
FIGURES = pytest.StashKey[list]()


def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.timeout(TEST_SECONDS))


@pytest.fixture
def report(request):
    """Takes a line of figures for the end of the output."""
    return request.config.stash.setdefault(FIGURES, []).append


def pytest_terminal_summary(terminalreporter, config):
    if lines := config.stash.get(FIGURES, []):
        terminalreporter.section("figures")
        for line in lines:
            terminalreporter.line(line)


@pytest.fixture(scope="session")
def make_cluster():
    if reason := jars.why_unavailable():
        skip_or_fail(f"no broker of its own: {reason}")
    return partial(jars.Cluster, java_options=jars.QUICK_START)
