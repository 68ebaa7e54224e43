"""Real Kafka brokers for the tests and benchmarks."""

import os
from contextlib import contextmanager

from tests.brokers import containers, jars


class NoBroker(Exception):
    pass


@contextmanager
def some_broker():
    """The address of a broker: the one named, else one in Docker, else one from Apache's jars."""
    if named := os.environ.get("THREADLOG_TEST_KAFKA"):
        yield named.removeprefix("kafka://").rstrip("/")
    elif containers.docker_runs():
        with containers.broker() as address:
            yield address
    elif reason := jars.why_unavailable():
        raise NoBroker(f"no Kafka broker: THREADLOG_TEST_KAFKA is unset, Docker is not running, and {reason}")
    else:
        with jars.Cluster() as cluster:
            yield cluster.address
