"""Fixtures for the tests with a real Gateway, and for those with a stand-in."""

import sys
import uuid
from contextlib import ExitStack, contextmanager

import pytest
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine

from tests.conftest import skip_or_fail
from tests.deerflow import stand_in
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


@pytest.fixture
def deerflow(monkeypatch):
    """The stand-in's modules, importable under DeerFlow's names."""
    modules = stand_in.modules()
    for name, module in modules.items():
        monkeypatch.setitem(sys.modules, name, module)
    return modules


@pytest.fixture
async def sessions(request, tmp_path):
    """A database with an empty `runs` table: SQLite, unless the test gives the parameter `postgres`."""
    url = f"sqlite+aiosqlite:///{tmp_path / 'deerflow.db'}"
    if getattr(request, "param", None) == "postgres":
        url = new_database(request.getfixturevalue("postgres")).replace("://", "+psycopg://")
    database = create_async_engine(url)
    async with database.begin() as connection:
        await connection.run_sync(stand_in.RUNS.create)
    yield async_sessionmaker(database)
    await database.dispose()


async def table_rows(sessions, *columns):
    async with sessions() as session:
        rows = await session.execute(stand_in.RUNS.select().order_by("run_id"))
        return [tuple(row[name] for name in columns) for row in rows.mappings()]
