"""A small file system that really fills up, under the embedded log or a Kafka log's cache folder."""

import os
import subprocess
from contextlib import suppress

import pytest

import threadlog
from tests.feeds.support import drain
from tests.streams.support import publish
from tests.support import eventually, put


@pytest.fixture
def disk(tmp_path):
    folder = tmp_path / "disk"
    folder.mkdir()
    command = ["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", folder]
    if subprocess.run(command, capture_output=True).returncode:
        pytest.skip("this user may not mount a tmpfs")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def fill(disk, leaving):
    ballast = disk / "ballast"
    with suppress(OSError), ballast.open("ab", buffering=0) as file:
        while True:
            file.write(bytes(2**16))
    os.truncate(ballast, ballast.stat().st_size - leaving)


async def texts(log):
    return [message["content"] for message in await log.events.list_messages("t1", limit=1000)]


@pytest.mark.parametrize("kind", ["embedded", "kafka"])
@pytest.mark.parametrize("room", [0, 150_000, 1_000_000])
async def test_a_full_disk_loses_nothing_acknowledged(request, disk, report, kind, room):
    address = disk / "log" if kind == "embedded" else request.getfixturevalue("kafka_address")
    options = {"partitions": 2, "cache_dir": disk / "cache", "timeout_seconds": 5}
    acknowledged, unknown, errors = ["first"], [], []
    async with threadlog.open(address, **options) as log:
        await put(log, "first")
        fill(disk, room)
        while len(errors) < 2:
            text = f"{len(acknowledged)} {len(errors)} " + "x" * 40_000
            try:
                await put(log, text)
                acknowledged.append(text)
            except (
                threadlog.LogUnavailable,
                threadlog.ProjectionFailed,
                threadlog.WriteOutcomeUnknown,
            ) as error:
                errors.append(str(error))
                unknown += [text] * isinstance(error, threadlog.WriteOutcomeUnknown)
        assert all("full" in error or "No space" in error for error in errors), errors

        async def open_another():
            async with threadlog.open(address, **options) as another:
                await texts(another)

        fill(disk, 0)
        calls = [texts(log), log.sql("FROM events"), log.status(), log.verify(), log.rebuild()]
        for call in [*calls, drain(log, "billing"), publish(log.stream, "frame"), open_another()]:
            with suppress(threadlog.LogUnavailable, threadlog.ProjectionFailed):  # And no other error.
                await call

        (disk / "ballast").unlink()
        await put(log, "last")
        await eventually(log.stream.flush)
        seen = await texts(log)
        assert [text for text in seen if text not in unknown] == [*acknowledged, "last"]
        fill(disk, 0)  # For the close.
    (disk / "ballast").unlink()
    async with threadlog.open(address, **options) as log:
        assert await texts(log) == seen
        assert (await log.verify())["ok"]
    report(
        f"full disk, {kind}, {room:,} bytes free: {len(acknowledged)} writes acknowledged and kept, "
        f"{len(errors) - len(unknown)} refused, {len(unknown)} unknown"
    )
