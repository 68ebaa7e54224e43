"""The health check and the metrics say what is so."""

import asyncio
import re
import shutil
import time
from contextlib import closing

import pytest

import threadlog
from tests.audit.support import in_file, log_file, row_id
from tests.server.proxy import BrokerProxy
from tests.server.support import serving
from tests.support import admit, eventually, put, succeed
from threadlog.server import health

SAMPLE = re.compile(r'(threadlog_[a-z_]+)(\{(?:,?[a-z]+="(?:[^"\\\n]|\\[\\"n])*")+\})? ([0-9.e-]+)')


async def metrics_of(api):
    """Each sample by its name and labels, from text that must be well formed."""
    response = await api.get("/metrics")
    assert response.headers["content-type"].startswith("text/plain; version=0.0.4")
    samples, family = {}, None
    for line in response.text.splitlines():
        if line.startswith("#"):
            family = line.split()[2]
            continue
        name, labels, value = SAMPLE.fullmatch(line).groups("")
        assert name in (family, f"{family}_bucket", f"{family}_sum", f"{family}_count")
        key = name.removeprefix("threadlog_") + labels
        assert key not in samples
        samples[key] = float(value)
    return samples


async def states_of(api):
    response = await api.get("/health")
    body = response.json()
    assert (response.status_code, body["status"]) in [(200, "ok"), (503, "unhealthy")]
    return response.status_code, body["log"]["state"], body["projection"]["state"]


async def comes_to(api, *expected):
    async def has_come():
        return await states_of(api) == expected

    await eventually(has_come, 60)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(health, "PROBE_SECONDS", 0.5)


async def test_metrics_count_what_the_log_holds_and_what_was_asked(log, api):
    await succeed(log)
    await admit(log, "lapsed", thread_id="t2", lease=-60)
    await log.runs.start_run("lapsed")
    await log.runs.update_run_progress("lapsed", total_input_tokens=7, total_output_tokens=3)
    assert [fact async for fact in log.subscribe("billing", follow=False)]
    await put(log)
    for run_id in ("r1", "r1", "nobody"):
        await api.get(f"/api/runs/{run_id}")
    await comes_to(api, 200, "ok", "ok")
    route = 'route="/api/runs/{run_id}"'
    expected = {
        "log_up": 1,
        "projection_up": 1,
        "projection_lag_records": 0,
        "threads": 2,
        "lapsed_leases": 1,
        'runs{status="success"}': 1,
        'runs{status="error"}': 0,
        'deliveries{status="delivered"}': 1,
        'tokens{direction="input"}': 7,
        'subscription_lag{name="billing"}': 1,
        f'http_requests_total{{{route},status="200"}}': 2,
        f'http_requests_total{{{route},status="404"}}': 1,
        f'http_request_duration_seconds_bucket{{{route},le="+Inf"}}': 3,
    }
    samples = await metrics_of(api)
    assert {name: samples.get(name) for name in expected} == expected
    assert "nobody" not in str(samples)


async def test_a_stalled_projection_is_reported_however_many_requests_wait_for_it(log, open_log, impatient):
    served = open_log()
    async with serving(served) as api:
        await comes_to(api, 200, "ok", "ok")
        with served.engine.projector.lock:
            await succeed(log)
            waiting = [asyncio.create_task(api.column("run_id", "/api/runs")) for _ in range(40)]
            await comes_to(api, 503, "ok", "stalled")
            await comes_to(api, 503, "ok", "stalled")
            samples = await metrics_of(api)
        assert (samples["projection_up"], samples["projection_lag_records"]) == (0, 4)
        assert "events" not in samples
        assert await asyncio.gather(*waiting) == [["r1"]] * 40
        await comes_to(api, 200, "ok", "ok")


@pytest.mark.parametrize("address", ["embedded"], indirect=True)
async def test_a_slow_replay_is_catching_up_and_not_stalled(log, open_log, impatient, monkeypatch):
    served = open_log()
    read, is_slow = served.engine.log.read, True

    def read_slowly(partition, after, through):
        time.sleep(0.05 * is_slow)
        return read(partition, after, through)[:1]

    monkeypatch.setattr(served.engine.log, "read", read_slowly)
    await log.events.put_batch([{"thread_id": "t1", "run_id": "r1", "event_type": "note"}] * 1000)
    async with serving(served) as api:
        await comes_to(api, 503, "ok", "catching_up")
        is_slow = False
        await comes_to(api, 200, "ok", "ok")


@pytest.mark.parametrize("address", ["embedded"], indirect=True)
async def test_a_projection_that_meets_a_damaged_record_has_failed(log, open_log):
    seq = (await put(log))["seq"]
    await put(log)
    in_file(log_file(log), "UPDATE records SET crc = crc + 1 WHERE id = ?", row_id(log, seq))
    async with serving(open_log()) as api:
        await comes_to(api, 503, "ok", "failed")
        assert await api.refusal("/api/runs") == (503, "LogDamaged")


async def test_an_unreachable_broker_is_reported_and_nothing_stale_is_served(broker, topic, impatient):
    async with threadlog.open(f"kafka://{broker}/{topic}", partitions=2) as log:
        await admit(log)
        with (
            closing(BrokerProxy(broker)) as proxy,
            threadlog.open(f"kafka://{proxy.address}/{topic}", timeout_seconds=4) as served,
        ):
            async with serving(served) as api, api.follow("/api/runs/r1/events/stream") as stream:
                await comes_to(api, 200, "ok", "ok")
                proxy.cut()
                await log.runs.update_status("r1", "error")
                state, samples, listed, one, messages = await asyncio.gather(
                    *(states_of(api), metrics_of(api)),
                    *(api.refusal("/api/runs"), api.refusal("/api/runs/r1"), stream.until(None)),
                )
                assert (state[:2], samples["log_up"]) == ((503, "unreachable"), 0)
                assert listed == one == (503, "LogUnavailable")
                assert messages[-1].event == "unavailable"
                proxy.mend()
                await comes_to(api, 200, "ok", "ok")
                assert await api.column("status", "/api/runs") == ["error"]


async def test_a_log_whose_folder_is_gone_is_unreachable(tmp_path):
    async with threadlog.open(tmp_path / "log") as log, serving(log) as api:
        await comes_to(api, 200, "ok", "ok")
        shutil.rmtree(tmp_path / "log")
        assert (await states_of(api))[:2] == (503, "unreachable")
        assert "removed or replaced" in (await api.get("/health")).json()["log"]["detail"]
