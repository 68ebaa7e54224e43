"""TLS, SASL and ACLs against a real broker."""

import logging
import subprocess
import sys
import traceback
import uuid
from base64 import b64encode
from urllib.parse import quote

import pytest

import threadlog
from tests.faults.secured import KEY_PASSWORD, PASSWORD, Secured
from tests.feeds.support import contents, drain
from tests.streams.support import publish, received
from tests.support import put

WRONG = "tr0ub4dor"
SECRETS = (PASSWORD, quote(PASSWORD, safe=""), KEY_PASSWORD, WRONG, b64encode(PASSWORD.encode()).decode())
ADA = f"ada:{quote(PASSWORD, safe='')}@"
TRUST = "ssl_cafile={folder}/authority.pem"
CERTIFICATE = "ssl_certfile={folder}/ada.pem&ssl_keyfile={folder}/ada.key&ssl_password="

# The account, the listener and the query of an address.
RIGHT = {
    "PLAIN over TLS": (ADA, "SASLTLS", TRUST),
    "SCRAM-SHA-256": (ADA, "SASLTLS", f"{TRUST}&sasl_mechanism=SCRAM-SHA-256"),
    "SCRAM-SHA-512": (ADA, "SASLTLS", f"{TRUST}&sasl_mechanism=SCRAM-SHA-512"),
    "PLAIN in the clear": (ADA, "SASLCLEAR", "security_protocol=SASL_PLAINTEXT"),
    "TLS alone": ("", "TLS", TRUST),
    "client certificate": ("", "MUTUAL", f"{TRUST}&{CERTIFICATE}{KEY_PASSWORD}"),
}
MISTAKES = {
    "wrong password": (f"ada:{WRONG}@", "SASLTLS", TRUST, "refused the user name or password"),
    "wrong SCRAM password": (
        *(f"ada:{WRONG}@", "SASLTLS", f"{TRUST}&sasl_mechanism=SCRAM-SHA-512"),
        "refused the user name or password",
    ),
    "other mechanism": (
        *(ADA, "SASLCLEAR", "security_protocol=SASL_PLAINTEXT&sasl_mechanism=SCRAM-SHA-256"),
        "does not offer this SASL mechanism",
    ),
    "SASL at a port without": (ADA, "TLS", TRUST, "does not offer this SASL mechanism"),
    "other authority": (ADA, "SASLTLS", "ssl_cafile={folder}/stranger.pem", "certificate is not trusted"),
    "no authority": (ADA, "SASLTLS", "", "certificate is not trusted"),
    "no account": ("", "SASLTLS", TRUST, "TLS or SASL settings"),
    "no TLS": ("", "TLS", "", "TLS or SASL settings"),
    "TLS at a port without": (ADA, "SASLCLEAR", TRUST, "TLS or SASL settings"),
    "no client certificate": ("", "MUTUAL", TRUST, "client certificate"),
    "wrong key password": ("", "MUTUAL", f"{TRUST}&{CERTIFICATE}{WRONG}", "cannot use ssl_certfile"),
}


@pytest.fixture(scope="module")
def secured(make_cluster, tmp_path_factory):
    secured = Secured(tmp_path_factory.mktemp("certificates"))
    with make_cluster(1, secured.settings):
        secured.add_scram_user("ada")
        # Those that docs/kafka.md lists, and no more.
        secured.allow("ada", "TOPIC", "log-", "CREATE", "READ", "WRITE", "DESCRIBE_CONFIGS")
        secured.allow("ada", "GROUP", "threadlog:log-", "READ", "DELETE")
        yield secured


@pytest.fixture
def name():
    return f"log-{uuid.uuid4().hex[:8]}"


@pytest.fixture
def url_of(secured, name):
    def build(account, listener, query, topic=name):
        return f"kafka://{account}{secured.servers[listener]}/{topic}?{query.format(folder=secured.folder)}"

    return build


@pytest.fixture
def assert_discreet(caplog, capfd, tmp_path):
    """Checks the texts given, all that was logged at any level or printed, and every file written."""
    caplog.set_level(logging.DEBUG)

    def check(*texts):
        files = [path.read_bytes().decode("latin-1") for path in tmp_path.rglob("*") if path.is_file()]
        lines = "\n".join([*texts, caplog.text, *capfd.readouterr(), *files]).splitlines()
        assert [line[:300] for line in lines if any(secret in line for secret in SECRETS)] == []

    return check


@pytest.mark.parametrize("way", RIGHT)
async def test_every_part_works_and_no_credential_is_shown(url_of, name, assert_discreet, way):
    async with threadlog.open(url_of(*RIGHT[way]), partitions=2) as log:
        await put(log, "hello")
        await publish(log.stream, "frame", end=True)
        assert await received(log.stream) == ["frame", "end"]
        assert contents(await drain(log, "billing")) == ["hello"]
        assert await log.relay(url_of(*RIGHT[way], topic=f"{name}-out"), follow=False) == 1
        status = await log.status()
        await log.reset_subscription("billing")
        await log.delete_subscription("billing")
        await log.rebuild()
        assert [message["content"] for message in await log.events.list_messages("t1")] == ["hello"]
        await log.erase("t1")
        verdict = await log.verify()
        assert verdict["ok"]
    assert_discreet(str(status), str(verdict), repr(log))


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_named_without_the_credential(url_of, assert_discreet, mistake):
    *address, cause = MISTAKES[mistake]
    with (
        pytest.raises(threadlog.ThreadlogError, match=cause) as raised,
        threadlog.open(url_of(*address), timeout_seconds=3),
    ):
        pass
    assert_discreet(*traceback.format_exception(raised.value))


def test_a_certificate_for_another_host_is_refused(url_of):
    url = url_of(*RIGHT["PLAIN over TLS"]).replace("127.0.0.1", "localhost")
    with pytest.raises(threadlog.LogUnavailable, match="not trusted: Hostname mismatch"), threadlog.open(url):
        pass


async def test_a_relay_with_a_wrong_password_for_its_target_stops(url_of, tmp_path, assert_discreet):
    async with threadlog.open(tmp_path / "log") as log:
        with pytest.raises(threadlog.LogUnavailable, match="refused the user name or password") as raised:
            await log.relay(url_of(*MISTAKES["wrong password"][:3]))
    assert_discreet(*traceback.format_exception(raised.value))


def test_the_command_takes_credentials_from_the_environment(secured, name, monkeypatch, assert_discreet):
    url = f"kafka://{secured.servers['SASLTLS']}/{name}"
    monkeypatch.setenv("THREADLOG_KAFKA_SSL_CAFILE", str(secured.folder / "authority.pem"))
    monkeypatch.setenv("THREADLOG_KAFKA_SASL_PLAIN_USERNAME", "ada")
    monkeypatch.setenv("THREADLOG_KAFKA_SASL_PLAIN_PASSWORD", PASSWORD)
    with threadlog.open(url, partitions=1):
        pass
    command = [sys.executable, "-m", "threadlog", "status", "--log", url]
    right = subprocess.run(command, capture_output=True, text=True)
    assert (right.returncode, right.stderr, url in right.stdout) == (0, "", True)
    monkeypatch.setenv("THREADLOG_KAFKA_SASL_PLAIN_PASSWORD", WRONG)
    wrong = subprocess.run(command, capture_output=True, text=True)
    assert wrong.returncode == 1
    assert wrong.stderr == f"Error: cannot use {url}: the broker refused the user name or password\n"
    assert_discreet(right.stdout, wrong.stdout)


async def test_each_missing_permission_is_named_and_nothing_is_written(secured, url_of, name):
    """Bob gains one permission at a time."""
    bob = url_of(ADA.replace("ada", "bob"), "SASLTLS", TRUST)
    async with threadlog.open(url_of(*RIGHT["PLAIN over TLS"]), partitions=1) as log:
        await put(log, "by ada")
        await drain(log, "billing")
    for granted, missing in [("DESCRIBE", "ACL"), ("DESCRIBE_CONFIGS", "DescribeConfigs"), ("READ", "ACL")]:
        with pytest.raises(threadlog.LogUnavailable, match=missing), threadlog.open(bob):
            pass
        secured.allow("bob", "TOPIC", name, granted)
    async with threadlog.open(bob) as log:
        assert (await log.verify())["ok"]
        assert contents(await drain(log)) == ["by ada"]
        with pytest.raises(threadlog.LogUnavailable, match="ACL"):
            await put(log, "by bob")
        with pytest.raises(threadlog.LogUnavailable, match="ACL"):
            await drain(log, "billing")
        secured.allow("bob", "TOPIC", name, "WRITE")
        await put(log, "allowed")
        assert [m["content"] for m in await log.events.list_messages("t1")] == ["by ada", "allowed"]
