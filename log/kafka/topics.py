"""Creating topics that keep everything, and refusing ones that do not."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from typing import Any, NamedTuple

from kafka import KafkaAdminClient
from kafka.admin import ConfigResource, ConfigResourceType
from kafka.errors import (
    RetriableError,
    TopicAlreadyExistsError,
    TopicAuthorizationFailedError,
    UnknownTopicOrPartitionError,
    for_code,
)

from threadlog.log.kafka.address import KafkaAddress
from threadlog.log.kafka.failures import explained
from threadlog.schemas.errors import UnsafeTopic

MAX_REPLICAS = 3
MIN_MESSAGE_BYTES = 1_000_000
KEEP_EVERYTHING = {"retention.ms": "-1", "retention.bytes": "-1", "unclean.leader.election.enable": "false"}

# Each record has a key of its own, so compaction removes only what an erasure has tombstoned.
RECORD_SETTINGS = {"cleanup.policy": "compact", "max.compaction.lag.ms": str(7 * 24 * 3600 * 1000)}


class Topic(NamedTuple):
    topic_id: str
    partitions: int
    replicas: int
    settings: Mapping[str, str]
    operations: Collection[str] = ()
    """What the ACLs let this account do. Empty if the broker does not say."""

    def forbids(self, operation: str) -> bool:
        return bool(self.operations) and operation not in self.operations


def faults_of(topic: Topic) -> list[str]:
    """Each setting under which the topic could lose an acknowledged record."""
    settings = topic.settings
    faults = [
        f"{name} is {settings[name]} and must be {wanted}"
        for name, wanted in KEEP_EVERYTHING.items()
        if settings[name] != wanted
    ]
    if topic.replicas == 1 and settings["flush.messages"] != "1":
        faults.append(f"flush.messages is {settings['flush.messages']} and must be 1 with one replica")
    if topic.replicas > 1 and int(settings["min.insync.replicas"]) < 2:
        faults.append("min.insync.replicas is 1 and must be 2 or more with several replicas")
    if int(settings["max.message.bytes"]) < MIN_MESSAGE_BYTES:
        faults.append(f"max.message.bytes must be at least {MIN_MESSAGE_BYTES}")
    return faults


def require_safe(name: str, topic: Topic) -> None:
    if faults := faults_of(topic):
        raise UnsafeTopic(f"topic {name} could lose records: {'; '.join(faults)}")


class Topics:
    def __init__(self, admin: Any, timeout_seconds: float) -> None:
        self.admin = admin
        self._timeout_seconds = timeout_seconds

    @classmethod
    @contextmanager
    def connect(cls, address: KafkaAddress, timeout_seconds: float) -> Iterator["Topics"]:
        settings = address.client_settings(timeout_seconds)
        with explained(address), closing(KafkaAdminClient(**settings)) as admin:
            yield cls(admin, timeout_seconds)

    def ask(self, question: Callable[[Any], Any]) -> Any:
        """The admin client tries one broker once, though it may be down or a coordinator not yet elected."""
        give_up_at = time.monotonic() + self._timeout_seconds
        while True:
            try:
                return question(self.admin)
            except RetriableError:
                # It would otherwise go on asking the same ones.
                self.admin._controller_id = None
                self.admin._manager.cluster._coordinators.clear()
                if time.monotonic() > give_up_at:
                    raise
                time.sleep(0.1)

    def find(self, name: str) -> Topic | None:
        topic: Topic | None = self.ask(lambda _: self._describe(name))
        return topic

    def _describe(self, name: str) -> Topic | None:
        [found] = self.admin.describe_topics([name])
        if found["error_code"] == UnknownTopicOrPartitionError.errno:
            return None
        if found["error_code"]:
            raise for_code(found["error_code"])(name)
        resource = ConfigResource(ConfigResourceType.TOPIC, name)
        settings = self.admin.describe_configs([resource], config_filter="all")["topic"][name]
        topic = Topic(
            str(found["topic_id"]),
            len(found["partitions"]),
            min(len(partition["replica_nodes"]) for partition in found["partitions"]),
            {setting: entry["value"] for setting, entry in settings.items()},
            found.get("authorized_operations") or (),
        )
        if not settings and topic.forbids("DESCRIBE_CONFIGS"):
            raise TopicAuthorizationFailedError(f"DescribeConfigs on {name}")
        return topic if settings else None  # Else the broker that answered has not heard of a topic this new.

    def ensure(
        self, name: str, partitions: int, settings: Mapping[str, str], *, durable: bool = True
    ) -> Topic:
        """Create the topic unless it exists. `durable` adds what makes an acknowledgement last."""
        if topic := self.find(name):
            return topic
        replicas = min(MAX_REPLICAS, len(self.ask(lambda admin: admin.describe_cluster())["brokers"]))
        durability = {"flush.messages": "1"} if replicas == 1 else {"min.insync.replicas": "2"}
        configs = {**KEEP_EVERYTHING, **durability, **settings} if durable else settings
        wanted = {"num_partitions": partitions, "replication_factor": replicas, "configs": configs}
        with suppress(TopicAlreadyExistsError):
            self.ask(lambda admin: admin.create_topics({name: wanted}))
        give_up_at = time.monotonic() + self._timeout_seconds
        while (topic := self.find(name)) is None:
            if time.monotonic() > give_up_at:
                raise UnknownTopicOrPartitionError(name)
            time.sleep(0.02)
        return topic
