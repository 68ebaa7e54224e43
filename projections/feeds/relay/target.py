"""The plain topic."""

from collections.abc import Mapping, Sequence
from typing import Any

from threadlog.log.kafka.address import KafkaAddress
from threadlog.log.kafka.clients import Sender
from threadlog.log.kafka.topics import MIN_MESSAGE_BYTES, Topic, Topics
from threadlog.log.partitioning import partition_of
from threadlog.schemas.errors import InvalidInput, UnsafeTopic

# The topic is a copy that no erasure reaches, so its events must not stay for ever.
_SETTINGS = {"cleanup.policy": "delete", "retention.ms": str(7 * 24 * 3600 * 1000)}
_OWN_SUFFIXES = ("", ".catalog", ".positions", ".frames")


def parse_target(url: str, settings: Mapping[str, Any] | None) -> KafkaAddress:
    try:
        return KafkaAddress.parse(url, settings)
    except InvalidInput as error:
        raise InvalidInput(f"the relay's target is written as a log's address is, and {error}") from None


class Target:
    """Creates the topic with `partitions` unless it exists. Blocks."""

    def __init__(self, address: KafkaAddress, partitions: int, timeout_seconds: float) -> None:
        self._topic = address.name
        with Topics.connect(address, timeout_seconds) as topics:
            for owner in (self._topic.removesuffix(s) for s in _OWN_SUFFIXES if self._topic.endswith(s)):
                if topics.find(f"{owner}.catalog"):
                    raise InvalidInput(f"topic {self._topic} belongs to the log {owner}; relay to another")
            topic = topics.ensure(self._topic, partitions, _SETTINGS)
        if fault := _fault_of(topic):
            raise UnsafeTopic(f"cannot relay to topic {self._topic}: {fault}")
        self._partitions = topic.partitions
        self._sender = Sender(address, timeout_seconds)

    def publish(self, messages: Sequence[tuple[str, bytes]]) -> None:
        """Return once the broker has acknowledged each (thread id, value)."""
        records = [(partition_of(key, self._partitions), key.encode(), value) for key, value in messages]
        self._sender.send(self._topic, records)

    def close(self) -> None:
        self._sender.close()


def _fault_of(topic: Topic) -> str | None:
    if "compact" in topic.settings["cleanup.policy"]:
        return "it is compacted, which would keep only the last event of each thread"
    if int(topic.settings["max.message.bytes"]) < MIN_MESSAGE_BYTES:
        return f"max.message.bytes must be at least {MIN_MESSAGE_BYTES}"
    return None
