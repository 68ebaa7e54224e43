"""What the suites share: a folder, and servers that start on loopback when first asked for."""

import shutil
import subprocess
import time
import uuid
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path

from tests.brokers import NoBroker, some_broker
from tests.brokers.compose import free_ports
from tests.postgres import NoPostgres, postgres_server


class Missing(Exception):
    pass


def unique(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex[:12]}"


class Bench:
    """A server that cannot be had is None, and its columns are left out."""

    def __init__(self, folder: Path, resources: ExitStack, events: int, without: Collection[str]) -> None:
        self.folder, self.events = folder, events
        self._resources, self._without = resources, without

    def _start(self, name: str, server: AbstractContextManager[str]) -> str | None:
        try:
            return None if name in self._without else self._resources.enter_context(server)
        except (Missing, NoBroker, NoPostgres) as reason:
            print(f"Without {name}: {reason}")
            return None

    @cached_property
    def kafka(self) -> str | None:
        return self._start("kafka", some_broker())

    @cached_property
    def postgres(self) -> str | None:
        return self._start("postgres", postgres_server())

    @cached_property
    def redis(self) -> str | None:
        return self._start("redis", _redis_server(self.folder))

    @cached_property
    def has_deerflow(self) -> bool:
        if find_spec("deerflow") is None:
            print("Without DeerFlow's stores: DEERFLOW_BACKEND is not set")
            return False
        return "deerflow" not in self._without

    def new_logs(self) -> dict[str, str]:
        """An unused address for each kind of log."""
        logs = {"embedded": str(self.folder / unique("log"))}
        if self.kafka:
            name = unique("bench")
            self._resources.callback(_delete_topics, self.kafka, name)
            logs["Kafka"] = f"kafka://{self.kafka}/{name}"
        return logs

    def new_database(self) -> str:
        import psycopg

        assert self.postgres
        name = unique("bench")
        with psycopg.connect(self.postgres, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{self.postgres.rpartition('/')[0]}/{name}"


def _delete_topics(broker: str, prefix: str) -> None:
    from kafka import KafkaAdminClient

    with closing(KafkaAdminClient(bootstrap_servers=broker.split(","))) as admin:
        if made := [name for name in admin.list_topics() if name.startswith(prefix)]:
            admin.delete_topics(made)


@contextmanager
def _redis_server(folder: Path) -> Iterator[str]:
    if not (program := shutil.which("redis-server")):
        raise Missing("no redis-server on PATH")
    [port] = free_ports(1)
    command = [program, "--bind", "127.0.0.1", "--port", str(port), "--dir", str(folder)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            time.sleep(0.5)
            yield f"redis://127.0.0.1:{port}"
        finally:
            server.kill()
