"""Apache Kafka from its own jars, on loopback, with the settings of compose.yaml."""

import os
import re
import shutil
import signal
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from tests.brokers.compose import SERVICE, TEST_SETTINGS, free_ports, wait_until_ready

VERSION = SERVICE["image"].partition(":")[2]
JARS = (
    Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "threadlog-tests" / f"kafka-{VERSION}"
)
COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy-dependencies"
# Without the optimising compiler, a broker starts sooner and runs slower.
QUICK_START = ("-XX:TieredStopAtLevel=1",)


@cache
def why_unavailable():
    """None once the jars are here and Java can run them."""
    if not shutil.which("java"):
        return "Java 17 is not installed"
    shown = subprocess.run(["java", "-version"], capture_output=True, text=True).stderr
    if not (version := re.search(r'version "(\d+)', shown)) or int(version[1]) < 17:
        return "Java is older than 17"
    if JARS.exists():
        return None
    if not shutil.which("mvn"):
        return "Maven is not installed"
    JARS.parent.mkdir(parents=True, exist_ok=True)
    partial = tempfile.mkdtemp(dir=JARS.parent)
    options = [f"-Dkafka.version={VERSION}", "-DincludeScope=runtime", f"-DoutputDirectory={partial}"]
    pom = Path(__file__).with_name("pom.xml")
    fetched = subprocess.run(
        ["mvn", "-q", "-B", "-f", pom, COPY_JARS, *options], capture_output=True, text=True
    )
    if fetched.returncode:
        return f"Maven could not fetch Kafka: {fetched.stdout[:300]}"
    if not JARS.exists():
        Path(partial).rename(JARS)
    return None


def java(*arguments, options=()):
    return [
        "java",
        *options,
        "-Xmx768m",
        "-XX:+UseSerialGC",
        "-Dlog4j2.level=WARN",
        "-cp",
        f"{JARS}/*",
        *map(str, arguments),
    ]


class Node:
    def __init__(self, number, folder, java_options):
        self._java_options = java_options
        self.number = number
        self.folder = folder
        self.data = folder / "data"
        self.ports = dict(zip(("9092", "19092", "9093"), free_ports(3), strict=True))
        self.address = f"127.0.0.1:{self.ports['9092']}"
        self.process = None

    def compose_settings(self):
        """The image turns each KAFKA_ variable into a property. Here every host is loopback."""
        return {
            name.removeprefix("KAFKA_").lower().replace("_", "."): re.sub(
                r"(?<=[/@])[\w.]*:(\d+)", lambda match: f"127.0.0.1:{self.ports[match[1]]}", value
            )
            for name, value in SERVICE["environment"].items()
            if name.startswith("KAFKA_")
        } | {"node.id": self.number, "log.dirs": self.data}

    def format(self, settings):
        self.folder.mkdir()
        properties = self.folder / "server.properties"
        properties.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        cluster_id = SERVICE["environment"]["CLUSTER_ID"]
        command = java(
            "kafka.tools.StorageTool", "format", "-t", cluster_id, "-c", properties, options=QUICK_START
        )
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    def start(self):
        with (self.folder / "output").open("a") as output:
            command = java("kafka.Kafka", self.folder / "server.properties", options=self._java_options)
            self.process = subprocess.Popen(command, stdout=output, stderr=output)

    def check_alive(self):
        assert self.process.poll() is None, (self.folder / "output").read_text()[-3000:]

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)  # Until its last thread stops, it may still answer.

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def kill(self):
        if self.process is not None:
            self.process.kill()
            self.process.wait()


class Cluster:
    """`settings` maps a node and its settings so far to further ones."""

    def __init__(self, size=1, settings=lambda node, so_far: {}, *, java_options=()):
        self._folder = tempfile.TemporaryDirectory(prefix="threadlog-kafka-")
        self.nodes = [
            Node(number, Path(self._folder.name) / str(number), java_options) for number in range(1, size + 1)
        ]
        self.address = ",".join(node.address for node in self.nodes)
        self._settings = settings

    def __enter__(self):
        assert why_unavailable() is None, why_unavailable()
        voters = ",".join(f"{node.number}@127.0.0.1:{node.ports['9093']}" for node in self.nodes)
        try:
            for node in self.nodes:
                settings = node.compose_settings() | TEST_SETTINGS | {"controller.quorum.voters": voters}
                node.format(settings | self._settings(node, settings))
            for node in self.nodes:
                node.start()
            self.wait_until_ready()
        except BaseException:
            self.__exit__()
            raise
        return self

    def wait_until_ready(self):
        wait_until_ready(self.address, len(self.nodes), lambda: [node.check_alive() for node in self.nodes])

    def __exit__(self, *exception):
        for node in self.nodes:
            node.kill()
        self._folder.cleanup()
