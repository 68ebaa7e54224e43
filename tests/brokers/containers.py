"""The official image, through testcontainers. Its KafkaContainer can start only Confluent's."""

import shutil
import subprocess
from contextlib import contextmanager

from tests.brokers.compose import SERVICE, TEST_SETTINGS, free_ports, wait_until_ready


def docker_runs():
    return (
        bool(shutil.which("docker"))
        and subprocess.run(["docker", "info"], capture_output=True).returncode == 0
    )


@contextmanager
def broker():
    from testcontainers.core.container import DockerContainer

    [port] = free_ports(1)
    address = f"127.0.0.1:{port}"
    container = DockerContainer(SERVICE["image"], hostname="kafka").with_bind_ports(9092, ("127.0.0.1", port))
    for name, value in SERVICE["environment"].items():
        container.with_env(name, value.replace("127.0.0.1:9092", address))
    for name, value in TEST_SETTINGS.items():
        container.with_env(f"KAFKA_{name.upper().replace('.', '_')}", value)
    with container:
        wait_until_ready(address)
        yield address
