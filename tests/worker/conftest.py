import asyncio

import pytest

from tests.support import eventually
from tests.worker.app import worker_for


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "outputs"


@pytest.fixture
def worker(log, folder):
    return worker_for(log, folder, worker_id="survivor")


@pytest.fixture
def start_process(spawn, address, folder, log):
    return lambda point, action="job": spawn("-m", "tests.worker.app", address, folder, point, action)


@pytest.fixture
def crash(start_process, log):
    """Runs a real worker process until it sends itself SIGKILL at `point`, then waits out its lease."""

    async def crash_at(point, action="job"):
        process = start_process(point, action)
        assert (await asyncio.to_thread(process.wait), process.stdout.read()) == (-9, f"{point}\n")
        await lapse(log)

    return crash_at


async def lapse(log):
    async def has_lapsed():
        return await log.runs.list_inflight() == await log.runs.list_inflight_with_expired_lease(
            grace_seconds=0
        )

    await eventually(has_lapsed)
