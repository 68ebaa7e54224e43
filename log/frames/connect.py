"""From an open log to its frames."""

from collections.abc import Collection
from contextlib import closing
from typing import cast

from threadlog.log.embedded import EmbeddedLog
from threadlog.log.frames.file import FrameFile
from threadlog.log.frames.store import FrameStore, Retention
from threadlog.log.interface import Log

FRAMES_FILE = "frames.sqlite"


def connect_frames(log: Log, retention: Retention) -> FrameStore:
    if isinstance(log, EmbeddedLog):
        return FrameFile(log.file.path.with_name(FRAMES_FILE), retention, log.timeout_seconds)
    from threadlog.log.frames.topic import FrameTopic  # Slow to import.
    from threadlog.log.kafka.log import KafkaLog

    return FrameTopic(cast(KafkaLog, log), retention)


def erase_frames(log: Log, run_ids: Collection[str]) -> None:
    """Remove the runs' frames for every reader. Blocks.

    On the embedded log their bytes are gone on return. On Kafka every process drops its copy when it next
    reads the partition, and the broker's copy goes when the frame topic's retention runs out.
    """
    if run_ids:
        with closing(connect_frames(log, Retention())) as frames:
            frames.erase(run_ids)
