import uuid
from contextlib import ExitStack

import pytest

import threadlog
from tests.conftest import PARTITIONS, skip_or_fail
from tests.postgres import NoPostgres, postgres_server


@pytest.fixture(scope="session")
def postgres():
    with ExitStack() as stack:
        try:
            dsn = stack.enter_context(postgres_server(fsync="off"))
        except NoPostgres as error:
            skip_or_fail(str(error))
        yield dsn


@pytest.fixture
def schema(postgres):
    """A new schema's name, and a connection that works in it."""
    import psycopg

    name = f"s{uuid.uuid4().hex}"
    with psycopg.connect(postgres, autocommit=True, row_factory=psycopg.rows.dict_row) as connection:
        connection.execute(f"CREATE SCHEMA {name}; SET search_path = {name}")
        yield name, connection


@pytest.fixture
def embedded(tmp_path):
    """For tests of reading a source, in which the kind of log plays no part."""
    with threadlog.open(tmp_path / "log", partitions=PARTITIONS) as log:
        yield log
