"""Who is answered, and the command that starts the server. Nothing here listens beyond loopback."""

import signal
import socket
import subprocess

import pytest

import threadlog
from tests.server.support import TOKEN, Client, serving
from tests.support import admit, run_command
from threadlog.server.access import Access

pytestmark = pytest.mark.parametrize("address", ["embedded"], indirect=True)
BEARER = {"Authorization": f"Bearer {TOKEN}"}


@pytest.fixture(autouse=True)
def no_token(monkeypatch):
    monkeypatch.delenv("THREADLOG_SERVE_TOKEN", raising=False)


async def status_for(api, path="/api/runs", **headers):
    return (await api.get(path, headers=headers)).status_code


async def test_only_loopback_names_are_accepted_as_the_host(api):
    for host in ("localhost", "LOCALHOST:9000", "127.0.0.1:1", "[::1]:8642"):
        assert await status_for(api, Host=host) == 200
    for host in ("other.example", "localhost.other.example", "127.0.0.1.example", "a@localhost", ""):
        for path in ("/api/runs", "/", "/static/main.js", "/health", "/metrics"):
            response = await api.get(path, headers={"Host": host, "X-Forwarded-Host": "localhost"})
            assert (response.status_code, response.json()["error"]) == (400, "UnknownHost")


async def test_another_sites_page_may_link_to_this_one_and_no_more(api):
    cross_site = {"Sec-Fetch-Site": "cross-site", "Origin": "https://other.example"}
    assert await status_for(api, **cross_site) == 403
    page = await api.get("/", headers=cross_site)
    assert page.status_code == 200
    assert "default-src 'none'" in page.headers["content-security-policy"]
    assert "access-control-allow-origin" not in page.headers


async def test_with_a_token_no_route_answers_without_it(log):
    await admit(log)
    async with serving(log, Access(token=TOKEN, allowed_hosts=("Runs.example",))) as api:
        description = (await api.get("/openapi.json", headers=BEARER)).json()
        assert description["security"] == [{"token": []}]
        for path in [*description["paths"], "/openapi.json"]:
            path = path.format(run_id="r1", thread_id="t1")
            for given in (
                "",
                TOKEN,
                f"Basic {TOKEN}",
                f"Bearer {TOKEN}x",
                f"Bearer {TOKEN[:-1]}",
                b"Bearer \xe9",
            ):
                response = await api.get(path, headers={"Authorization": given})
                assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer")
        assert await status_for(api, "/static/..%2Fapi/runs") == 404
        assert await status_for(api, Host="runs.example:443", **BEARER) == 200
        assert await status_for(api, Host="other.example", **BEARER) == 400


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--host", "0.0.0.0"], "serving on 0.0.0.0 needs a token"),
        (["--host", "::"], "needs a token"),
        (["--host", ""], "serving on every address needs a token"),
        (["--host", "localhost.example"], "needs a token"),
        (["--allow-host", "runs.example"], "serving on runs.example needs a token"),
        (["--allow-host", "https://runs.example"], "an allowed host is a name or address"),
        (["--token-file", "-"], "the token must be 16 or more"),
    ],
)
def test_an_unsafe_setting_is_refused_before_the_log_is_opened(address, arguments, words):
    # There is no log at the address, so not even a broken rule could get as far as listening.
    result = run_command("serve", "--log", address, *arguments, input="short\n")
    assert result.exit_code == 2
    assert words in result.stderr


def test_with_a_token_any_address_is_allowed_and_allowed_hosts_narrow_its_names(address):
    assert Access("0.0.0.0", TOKEN).accepts_host("any.example")
    assert not Access("0.0.0.0", TOKEN, ("runs.example",)).accepts_host("any.example")
    assert TOKEN not in repr(Access(token=TOKEN))
    with pytest.raises(threadlog.InvalidInput, match="the token must be"):
        Access("0.0.0.0", "")


def test_a_port_in_use_is_explained(open_log, address):
    open_log()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = run_command("serve", "--log", address, "--port", taken.getsockname()[1])
    assert result.exit_code != 0
    assert "cannot listen on 127.0.0.1" in result.stderr


async def test_the_command_serves_loopback_and_stops_cleanly_with_a_stream_open(
    log, address, spawn, monkeypatch
):
    await admit(log)
    monkeypatch.setenv("THREADLOG_SERVE_TOKEN", TOKEN)
    process = spawn("-m", "threadlog", "serve", "--log", address, "--port", 0, stderr=subprocess.PIPE)
    url = process.stdout.readline().split()[-1]
    assert url.startswith("http://127.0.0.1:")
    async with Client(base_url=url, timeout=60, trust_env=False) as api:
        assert await status_for(api) == 401
        api.headers.update(BEARER)
        async with api.follow("/api/runs/r1/events/stream") as stream:
            await stream.until("caught_up")
            process.send_signal(signal.SIGTERM)
            assert await stream.until(None) == []
    assert (process.communicate(timeout=60), process.returncode) == (("", ""), 0)
