"""Ports that are no broker, and settings that are wrong. tests/faults tries real TLS and SASL."""

import logging
import socket
import threading

import pytest

import threadlog
from tests.support import eventually, put


@pytest.fixture
def silent():
    """Accepts connections and says nothing, like a broker that is paused."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"127.0.0.1:{server.getsockname()[1]}"


@pytest.mark.parametrize("account", ["", "ada:hunter2@"], ids=["plain", "TLS"])
async def test_a_silent_broker_is_a_bounded_wait_that_leaves_no_thread_or_password(silent, caplog, account):
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.DEBUG, "kafka")  # A command that ran in this process may have silenced it.
    before = set(threading.enumerate())
    with (
        pytest.raises(threadlog.LogUnavailable, match=r"no broker answered in 0\.5 s"),
        threadlog.open(f"kafka://{account}{silent}/runs", timeout_seconds=0.5),
    ):
        pass
    assert "ootstrap" in caplog.text and "hunter2" not in caplog.text
    await eventually(lambda: set(threading.enumerate()) <= before)


async def test_one_silent_broker_in_the_address_does_not_keep_a_log_from_opening(silent, broker, topic):
    async with threadlog.open(f"kafka://{silent},{broker}/{topic}", partitions=1, timeout_seconds=8) as log:
        assert (await put(log))["seq"] == 1


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("security_protocol=TLS", "security_protocol must be one of"),
        ("sasl_mechanism=hunter2", "sasl_mechanism must be one of"),
        ("sasl_plain_password=hunter2", "needs a user name and a password"),
        ("ssl_cafile=missing.pem", "cannot use ssl_cafile: No such file"),
        ("ssl_certfile=missing.pem&ssl_password=hunter2", "cannot use ssl_certfile"),
    ],
)
def test_a_wrong_setting_is_refused_by_name_and_not_quoted(silent, query, cause):
    with (
        pytest.raises(threadlog.InvalidInput, match=cause) as raised,
        threadlog.open(f"kafka://{silent}/runs?{query}"),
    ):
        pass
    assert "hunter2" not in str(raised.value)
