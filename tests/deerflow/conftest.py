"""Gateways are slow to start, so tests share them where they can."""

import uuid
from contextlib import ExitStack, contextmanager

import pytest

from tests.conftest import skip_or_fail
from tests.deerflow.model import scripted_model
from tests.postgres import NoPostgres, postgres_server


@pytest.fixture(scope="session")
def model():
    with scripted_model() as server:
        yield server


@pytest.fixture
def hold(model):
    """A new name for the model to hold at. It is released at the end of the test."""
    name = uuid.uuid4().hex[:8]
    yield name
    model.release(name)


@pytest.fixture(scope="session")
def postgres():
    with ExitStack() as stack:
        try:
            dsn = stack.enter_context(postgres_server(fsync="off"))
        except NoPostgres as error:
            skip_or_fail(str(error))
        yield dsn


def new_database(postgres):
    import psycopg

    name = f"test_{uuid.uuid4().hex[:12]}"
    with psycopg.connect(postgres, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{postgres.rpartition('/')[0]}/{name}"


@contextmanager
def shared_address(request, kind, folder):
    """Like the `address` fixture, for a log that outlasts one test. `stock` gives None."""
    if kind != "kafka":
        yield None if kind == "stock" else str(folder / "log")
        return
    admin, name = request.getfixturevalue("kafka_admin"), f"test-{uuid.uuid4().hex[:12]}"
    try:
        yield f"kafka://{request.getfixturevalue('broker')}/{name}"
    finally:
        if made := [found for found in admin.list_topics() if found.startswith(name)]:
            admin.delete_topics(made, raise_errors=False)
