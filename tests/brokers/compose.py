"""The broker that compose.yaml describes, and waiting for one to be ready."""

import socket
import time
from contextlib import ExitStack, closing
from pathlib import Path

import yaml
from kafka import KafkaAdminClient
from kafka.errors import KafkaError

from threadlog.log.kafka.network import network_client

SERVICE = yaml.safe_load((Path(__file__).parents[2] / "compose.yaml").read_text())["services"]["kafka"]
START_SECONDS = 120

# So that tests of compaction and of failover take seconds.
TEST_SETTINGS = {
    "log.cleaner.backoff.ms": "500",
    "log.cleaner.dedupe.buffer.size": "4194304",
    "log.index.size.max.bytes": "1048576",
    "log.initial.task.delay.ms": "1000",
    "log.retention.check.interval.ms": "1000",
    "group.min.session.timeout.ms": "1000",
}


def free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in sockets]


def admin_at(address, **settings):
    servers = address.split(",")
    return closing(KafkaAdminClient(bootstrap_servers=servers, kafka_client=network_client, **settings))


def wait_until_ready(address, brokers=1, check_alive=lambda: None):
    give_up_at = time.monotonic() + START_SECONDS
    while time.monotonic() < give_up_at:
        check_alive()
        try:
            with admin_at(address, bootstrap_timeout_ms=1000) as admin:
                if len(admin.describe_cluster()["brokers"]) >= brokers:
                    return
        except KafkaError:
            pass
        time.sleep(0.2)
    raise TimeoutError(f"Kafka at {address} did not start in {START_SECONDS} s")
